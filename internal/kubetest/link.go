package kubetest

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// pageSize is small, so that faults fall between pages.
const pageSize = 3

// ErrDown is what a link that is down gives.
var ErrDown = errors.New("the link is down")

// Faults are what is wrong with a link. The zero value is a healthy one.
type Faults struct {
	Down bool
	// DownAfter, unless it is zero, is the number of events that pass before the link goes down.
	DownAfter int
	// Starting is a kcp that isn't ready, and finds nothing in any workspace.
	Starting bool
	// Deaf watches are accepted, and send nothing.
	Deaf bool
	// Stalled makes the watches that are open at the time deaf, and keeps back their ends too.
	Stalled bool
	// NoBookmarks is a server without a watch cache.
	NoBookmarks bool
	// HideExpiry has a watch from an expired version end with nothing, in place of 410.
	HideExpiry bool
	// HoldHeaders keeps back the headers of a watch until its first event or its end.
	HoldHeaders bool
	// IdleLimit, unless it is zero, cuts a watch that has been quiet for so long.
	IdleLimit time.Duration
	// Lose is the version whose event is lost.
	Lose uint64
	// IgnoreVersion has each watch begin with the present state, whatever version it names.
	IgnoreVersion bool
	// Answer, unless it is nil, sees each request first. It returns nil to leave the request to the cluster.
	Answer func(Request) *http.Response
}

// Request is one that a link has been sent.
type Request struct {
	// Verb is "watch", "list", "probe" for a list of one item, "page" for the rest of a list, or "get" for any other path.
	Verb  string
	Path  string
	Query url.Values
	Time  time.Time
}

// Refuse answers the requests with these verbs, or all, with a status.
func Refuse(code int, verbs ...string) func(Request) *http.Response {
	return func(r Request) *http.Response {
		if len(verbs) > 0 && !slices.Contains(verbs, r.Verb) {
			return nil
		}
		return Response(code, "")
	}
}

// Response is an answer in JSON.
func Response(code int, body string) *http.Response {
	header := http.Header{"Content-Type": {string(wire.JSON)}}
	return &http.Response{StatusCode: code, Header: header, Body: io.NopCloser(strings.NewReader(body))}
}

// Link is one party's way to the cluster, as an http.RoundTripper.
type Link struct {
	cluster *Cluster

	// The cluster's lock guards the rest.
	faults Faults
	// cuts counts the times that the open watches were cut.
	cuts     int
	requests []Request
}

// NewLink returns a healthy link.
func (c *Cluster) NewLink() *Link { return &Link{cluster: c} }

// Set replaces the link's faults.
func (l *Link) Set(faults Faults) { l.Change(func(f *Faults) { *f = faults }) }

// Change edits the link's faults.
func (l *Link) Change(edit func(*Faults)) { l.cluster.update(func() { edit(&l.faults) }) }

// Cut fails the open watches.
func (l *Link) Cut() { l.cluster.update(func() { l.cuts++ }) }

// Requests returns those with one of the verbs, or all, whether they were answered or not.
func (l *Link) Requests(verbs ...string) []Request {
	l.cluster.mu.Lock()
	defer l.cluster.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.requests), func(r Request) bool {
		return len(verbs) > 0 && !slices.Contains(verbs, r.Verb)
	})
}

// Count is the number of Requests.
func (l *Link) Count(verbs ...string) int { return len(l.Requests(verbs...)) }

func describe(r *http.Request) Request {
	described := Request{Verb: "list", Path: r.URL.Path, Query: r.URL.Query(), Time: time.Now()}
	switch _, isResource := apipath.Parse(r.URL.Path); {
	case !isResource:
		described.Verb = "get"
	case described.Query.Has("watch"):
		described.Verb = "watch"
	case described.Query.Get("continue") != "":
		described.Verb = "page"
	case described.Query.Get("limit") == "1":
		described.Verb = "probe"
	}
	return described
}

func (l *Link) note(r Request) Faults {
	l.cluster.mu.Lock()
	defer l.cluster.mu.Unlock()
	l.requests = append(l.requests, r)
	return l.faults
}

// RoundTrip answers at once, unless the link's Answer waits.
func (l *Link) RoundTrip(request *http.Request) (*http.Response, error) {
	r := describe(request)
	faults := l.note(r)
	if faults.Down {
		return nil, ErrDown
	}
	if faults.Answer != nil {
		if response := faults.Answer(r); response != nil {
			return response, nil
		}
	}

	response := l.answer(request, r, faults)
	if faults.HoldHeaders && r.Verb == "watch" {
		body := bufio.NewReader(response.Body)
		if _, err := body.Peek(1); err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		response.Body = io.NopCloser(body)
	}
	return response, nil
}

func (l *Link) answer(request *http.Request, r Request, faults Faults) *http.Response {
	c := l.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case r.Path == "/readyz" && faults.Starting:
		return Response(http.StatusInternalServerError, "")
	case r.Verb == "get":
		const resources = `{"resources":[{"name":%q,"kind":"Pod","namespaced":true,"verbs":["list","watch"]}]}`
		return Response(http.StatusOK, fmt.Sprintf(resources, c.Resource))
	}
	selection, known := selectionOf(r)
	if !known {
		return Response(http.StatusBadRequest, "field label not supported")
	}
	if faults.Starting {
		selection.Colour = "none"
	}
	response, e := Response(http.StatusOK, ""), encoder(wire.JSON)
	if strings.HasPrefix(request.Header.Get("Accept"), string(wire.Protobuf)) {
		e = encoder(wire.Protobuf)
		response.Header.Set("Content-Type", string(e))
	}
	if r.Verb == "watch" {
		response.Body = io.NopCloser(l.openWatchLocked(request.Context(), r.Query, selection, e))
		return response
	}
	list := c.listLocked(r.Query, selection, e)
	if list == nil {
		return Response(http.StatusGone, statusGone)
	}
	response.Body = io.NopCloser(bytes.NewReader(list))
	return response
}

// selectionOf knows only "=", and reports false for a field that the resource doesn't have.
func selectionOf(r Request) (selection Selection, known bool) {
	target, _ := apipath.Parse(r.Path)
	selection.Namespace = target.Namespace
	selectors := r.Query.Get("labelSelector") + "," + r.Query.Get("fieldSelector")
	for term := range strings.FieldsFuncSeq(selectors, func(r rune) bool { return r == ',' }) {
		switch key, value, _ := strings.Cut(term, "="); key {
		case "colour", "spec.nodeName":
			selection.Colour = value
		case "metadata.name":
			selection.Name = value
		default:
			return selection, false
		}
	}
	return selection, true
}

type continueToken struct {
	Format  string `json:"v"`
	Version uint64 `json:"rv"`
	Start   string `json:"start"`
}

// listLocked returns nil for a version that the cluster doesn't have.
func (c *Cluster) listLocked(query url.Values, selection Selection, e encoder) []byte {
	token := continueToken{Format: "meta.k8s.io/v1", Version: c.version}
	if raw, _ := base64.RawURLEncoding.DecodeString(query.Get("continue")); len(raw) > 0 {
		_ = json.Unmarshal(raw, &token)
	} else if query.Get("resourceVersionMatch") == "Exact" {
		token.Version, _ = strconv.ParseUint(query.Get("resourceVersion"), 10, 64)
	}
	if token.Version < c.compacted || token.Version > c.version {
		return nil
	}
	state := c.stateLocked(token.Version, selection)
	var items []Item
	for _, key := range slices.Sorted(maps.Keys(state)) {
		// A token's key lacks the part that the path fixes.
		relative := strings.TrimPrefix(key, selection.Namespace+"/")
		if relative < token.Start {
			continue
		}
		if len(items) == pageSize && query.Has("limit") {
			token.Start = relative
			raw, _ := json.Marshal(token)
			return e.list(token.Version, base64.RawURLEncoding.EncodeToString(raw), items)
		}
		items = append(items, state[key])
	}
	return e.list(token.Version, "", items)
}
