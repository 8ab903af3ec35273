package cluster

import (
	"context"
	"crypto/x509"
	"maps"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
)

// maxServers is above the number of certificates behind one balancer.
const maxServers = 32

var errServerChanged = &diagnosis.Problem{
	Kind:  diagnosis.Connection,
	Cause: "another server now answers at the cluster's address, and this request was not sent to it",
	Cure:  "Try again. `watchproxy status premises` says what has changed.",
}

// serverSet knows which server answers at each of a cluster's addresses. It sees every handshake, so a gateway
// that takes an API server's place is examined before it gets a request.
type serverSet struct {
	cluster *Cluster
	// current is by host. It is replaced, and never changed.
	current atomic.Pointer[map[string]*server]
	// contact makes a connection, for a request that comes before any.
	contact *check
	// own has the checks that go through the servers, and so start again with a new one.
	own atomic.Pointer[ownChecks]

	mu  sync.Mutex
	met *lru.Cache[string, *server]
	// kind ends when an API server has become a gateway, or a gateway an API server.
	kind    context.Context
	endKind context.CancelFunc
}

func newServerSet(c *Cluster) *serverSet {
	set := &serverSet{cluster: c}
	set.met, _ = lru.New[string, *server](maxServers) // fails only for a size below 1
	set.kind, set.endKind = context.WithCancel(context.Background())
	set.contact = newCheck(c.life, set.connect)
	set.own.Store(newOwnChecks(c))
	current := map[string]*server{}
	if c.endpoint.url.Scheme == "http" {
		current[c.endpoint.url.Host] = newServer(c, &c.endpoint, nil)
	}
	set.current.Store(&current)
	return set
}

func (set *serverSet) connect(ctx context.Context) (evidence, error) {
	response, err := set.cluster.noCredential.RoundTrip(kube.NewGet(ctx, probePath, nil, "*/*"))
	if err == nil {
		_ = response.Body.Close()
	}
	return evidence{}, err
}

// inUse returns the server that gets the requests, or nil if none has been met there.
func (set *serverSet) inUse() *server {
	host := set.cluster.endpoint.url.Host
	if chooser := set.cluster.chooser; chooser != nil {
		host = chooser.current.Load().host
	}
	return (*set.current.Load())[host]
}

// await is inUse for a request, which may have to make the first connection.
func (set *serverSet) await(ctx context.Context) (*server, error) {
	if s := set.inUse(); s != nil {
		return s, nil
	}
	q := set.contact.begin(true)
	select {
	case <-q.done:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if s := set.inUse(); s != nil {
		return s, nil
	}
	if q.err != nil {
		return nil, q.err
	}
	return nil, errServerChanged
}

// doubt returns evidence against a premise at any address, or nil. Requests may move to another at any time.
func (set *serverSet) doubt(of func(*server) *check) *evidence {
	for _, s := range *set.current.Load() {
		if last := of(s).last.Load(); last != nil && !last.holds {
			return of(s).refresh(set.cluster.life.Context())
		}
	}
	return nil
}

// meet is the last step of a handshake. It fails the handshake if a premise held at that address and is not shown
// for this server, or if this is another cluster: the request that waits for the connection was admitted on that.
func (set *serverSet) meet(e *endpoint, certificate *x509.Certificate) error {
	old, s := (*set.current.Load())[e.url.Host], set.serverWith(e, certificate)
	if s == old {
		return nil
	}
	if old == nil {
		s.checksTokens.begin(false)
		set.replace(old, s, false)
		return nil
	}
	ctx, cancel := context.WithTimeout(set.cluster.life.Context(), set.cluster.credentials.dialer.connectTime()/2)
	defer cancel()
	// A check that fails leaves its premise unshown.
	_, _ = s.isAPIServer.require(ctx)
	_, _ = s.checksTokens.require(ctx)
	isOtherCluster := set.isOtherCluster(ctx, s)
	set.replace(old, s, isOtherCluster)
	if isOtherCluster || old.isAPIServer.holds() && !s.isAPIServer.holds() || old.checksTokens.holds() && !s.checksTokens.holds() {
		return errServerChanged
	}
	return nil
}

// isOtherCluster asks nothing unless a mark has been compared with the cluster's UID.
func (set *serverSet) isOtherCluster(ctx context.Context, s *server) bool {
	known := set.own.Load().uid.last.Load()
	if known == nil || !known.holds {
		return false
	}
	found, err := s.uid.require(ctx)
	return err == nil && found.holds && found.detail != known.detail
}

func (set *serverSet) serverWith(e *endpoint, certificate *x509.Certificate) *server {
	set.mu.Lock()
	defer set.mu.Unlock()
	key := e.url.Host + " " + string(certificate.Raw)
	s, isKnown := set.met.Get(key)
	if !isKnown {
		s = newServer(set.cluster, e, certificate)
		s.isAPIServer.changed = set.changeKind
		set.met.Add(key, s)
	}
	return s
}

func (set *serverSet) replace(old, s *server, isOtherCluster bool) {
	set.mu.Lock()
	current := maps.Clone(*set.current.Load())
	isNews := current[s.endpoint.url.Host] != s
	current[s.endpoint.url.Host] = s
	set.current.Store(&current)
	isFirstUse := !s.wasCurrent
	s.wasCurrent = true
	set.mu.Unlock()

	if !isNews || old == nil {
		return
	}
	changesKind := old.isAPIServer.holds() != s.isAPIServer.holds()
	if changesKind || isOtherCluster || old.checksTokens.holds() != s.checksTokens.holds() {
		set.cluster.credentials.reconnect() // what is shown for this server is not for connections to the old one
	}
	if isFirstUse || changesKind || isOtherCluster {
		next := newOwnChecks(set.cluster)
		if former := set.own.Swap(next); former.rbacOnly.last.Load() != nil && s.isAPIServer.holds() {
			next.rbacOnly.begin(false) // or the status would lack it until a read rests on it
		}
	}
	if changesKind {
		set.changeKind()
	}
}

func (set *serverSet) changeKind() {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.endKind()
	set.kind, set.endKind = context.WithCancel(context.Background())
}
