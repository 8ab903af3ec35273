package shim

import (
	"cmp"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/shim/internal/discovery"
	"github.com/watchproxy/watchproxy/shim/internal/openapi"
	"github.com/watchproxy/watchproxy/shim/internal/reply"
)

var (
	errMayBeStarting = errors.New("the cluster has served it before and now answers 404, as a server that is starting does")
	errHasStarted    = errors.New("the cluster refused it and then served it, as a server that is starting does")
)

func (x *exchange) isMissing(resp *http.Response) bool {
	// For a group version that it has no v3 document of, a bare API server answers 200 with no body.
	if x.name == openAPIV3 && x.nested && resp.StatusCode == http.StatusOK && resp.ContentLength == 0 {
		return true
	}
	return resp.StatusCode == http.StatusNotFound || resp.StatusCode == http.StatusForbidden
}

// fillIn returns no document where the cluster's 404 or 403 should stand.
func (x *exchange) fillIn(code int) (*reply.Document, error) {
	if code == http.StatusNotFound && !x.nested && x.shim.sightings.doubts(x.at(x.name)) {
		return nil, errMayBeStarting
	}
	if accepted, err := x.isAccepted(); !accepted {
		return nil, err
	}
	if code == http.StatusForbidden {
		// A server refuses everybody until it has read its RBAC rules, which it may have done only since.
		_, path := apipath.SplitPrefix(x.req.URL.EscapedPath())
		if served, err := x.Consumer.Serves(x.ctx(), path); served || err != nil {
			return nil, cmp.Or(err, errHasStarted)
		}
	}
	doc, err := x.fill(x)
	if errors.Is(err, discovery.ErrNoGroups) || errors.Is(err, openapi.ErrNoVersion) {
		return nil, nil
	}
	return doc, err
}

// isAccepted reports whether the cluster gives this consumer some discovery under this prefix.
// That rules out a bad token behind a gateway's 404, a refused impersonation,
// a made-up prefix, and a server that answers 404 to everything.
func (x *exchange) isAccepted() (bool, error) {
	witnesses := []string{"/apis", "/api", discovery.Path(discovery.CRDResource.GroupVersion())}
	for _, gv := range x.Configured {
		witnesses = append(witnesses, discovery.Path(gv))
	}
	for _, path := range witnesses {
		if served, err := x.Consumer.Serves(x.ctx(), path); served || err != nil {
			return served, err
		}
	}
	return false, nil
}

// sightings are the endpoints that the cluster has served, each with the time of its first 404 since.
type sightings struct {
	patience time.Duration

	mu           sync.Mutex
	missingSince *simplelru.LRU[place, time.Time]
}

func newSightings(patience time.Duration) *sightings {
	missingSince, _ := simplelru.NewLRU[place, time.Time](maxPlaces, nil) // fails only without a size
	return &sightings{patience: patience, missingSince: missingSince}
}

func (s *sightings) served(at place) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.missingSince.Add(at, time.Time{})
}

// doubts takes note of a 404, and reports whether it is too early to believe it.
func (s *sightings) doubts(at place) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	since, seen := s.missingSince.Get(at)
	if seen && since.IsZero() {
		since = time.Now()
		s.missingSince.Add(at, since)
	}
	return seen && time.Since(since) < s.patience
}
