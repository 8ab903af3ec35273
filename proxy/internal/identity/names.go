package identity

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/task"
)

const (
	maxNames = 10_000
	// lookupTimeout is short, because a line of the access log may be waiting.
	lookupTimeout = 2 * time.Second
	// retryInterval is how long a consumer goes without a name after a lookup has failed.
	retryInterval = time.Minute
)

// Names knows whom a cluster takes its consumers' credentials for. No read waits for a name, which is only for logs
// and the status. Until its name is known, a consumer is called "token:" and the start of its key.
type Names struct {
	known *lru.Cache[string, knownName]
	// counted is told the outcome of each request.
	counted func(error)

	// lookups end with Run. Each outlives the request that began it.
	lookups *task.Group

	mu sync.Mutex
	// waiting has an entry for each consumer whose lookup is under way.
	waiting map[string][]func(name string)
}

// knownName is that of a credential alone: whom it impersonates is the consumer's own text, of any length.
type knownName struct {
	name   string
	groups []string
	// retryAt is zero unless the lookup failed, and the name is only a stand-in.
	retryAt time.Time
	said    Said
}

// Said is the cluster's word on a credential. The zero value is none.
type Said struct {
	authenticationv1.UserInfo
	// At is when it was asked for.
	At time.Time
}

// NewNames returns the names of one cluster. It tells counted the outcome of each request that it makes.
func NewNames(counted func(error)) *Names {
	known, _ := lru.New[string, knownName](maxNames) // fails only for a size below 1
	return &Names{known: known, counted: counted, lookups: task.NewGroup(nil), waiting: map[string][]func(string){}}
}

// Run waits until ctx ends, and then stops the lookups and waits for them.
func (n *Names) Run(ctx context.Context) {
	<-ctx.Done()
	n.lookups.Close()
}

// Known returns the best name that takes no request to find.
func (n *Names) Known(c *Consumer) string {
	name, _ := n.withoutAsking(c)
	return name
}

// Vouched is Known, but reports false for a credential that the cluster has not accepted, whose name anybody can vary.
func (n *Names) Vouched(c *Consumer) (name string, ok bool) {
	name, final := n.withoutAsking(c)
	return name, final || n.known.Contains(c.Key)
}

func (n *Names) withoutAsking(c *Consumer) (name string, final bool) {
	if known, ok := n.known.Get(c.Key); ok {
		return c.nameFor(known.name), known.retryAt.IsZero() || time.Now().Before(known.retryAt)
	}
	user := c.impersonation.Get(impersonateUser)
	switch {
	case c.Issued && user != "":
		return user, true
	case c.Anonymous && user == "":
		return "system:anonymous", true
	default:
		return c.nameFor(c.standIn()), false
	}
}

// Resolve finds the name of a consumer whose credential the cluster has just accepted, and never blocks.
// It gives the name to found: at once if that takes no request, and otherwise later, on another goroutine.
func (n *Names) Resolve(c *Consumer, prefix string, found func(name string)) {
	name, final := n.withoutAsking(c)
	if final {
		found(name)
		return
	}
	// The cluster has checked the token's signature, and a service account's name is its token's subject.
	claims := c.claims()
	if claims.isServiceAccount() {
		n.known.Add(c.Key, knownName{name: claims.Subject, groups: serviceAccountGroups(claims.Subject)})
		found(n.Known(c))
		return
	}
	waits := n.await(c, prefix, found)
	if !waits {
		found(name)
	}
}

// Said returns the cluster's last word on a credential. It asks nothing, but waits for a lookup that is under way.
func (n *Names) Said(ctx context.Context, c *Consumer) Said {
	found := make(chan struct{})
	n.mu.Lock()
	if n.waiting[c.Key] == nil {
		close(found)
	} else {
		n.waiting[c.Key] = append(n.waiting[c.Key], func(string) { close(found) })
	}
	n.mu.Unlock()
	select {
	case <-found:
	case <-ctx.Done():
	}
	known, _ := n.known.Peek(c.Key)
	return known.said
}

// Note takes in what the cluster has said of a credential.
func (n *Names) Note(c *Consumer, said Said) {
	n.known.Add(c.Key, knownName{name: said.Username, groups: said.Groups, said: said})
}

// await joins the consumer's lookup, or begins one. It reports false once Run has ended.
func (n *Names) await(c *Consumer, prefix string, found func(string)) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.waiting[c.Key] == nil && !n.lookups.TryGo(func() { n.lookUp(c, prefix) }) {
		return false
	}
	n.waiting[c.Key] = append(n.waiting[c.Key], found)
	return true
}

func (n *Names) lookUp(c *Consumer, prefix string) {
	ctx, cancel := context.WithTimeout(n.lookups.Context(), lookupTimeout)
	defer cancel()
	asked := time.Now()
	user, err := c.Whoami(ctx, prefix)
	n.counted(err)
	known := knownName{name: user.Username, groups: user.Groups}
	switch code := kube.Code(err); {
	case err == nil && prefix == "":
		known.said = Said{user, asked}
	case err == nil:
	case code == http.StatusNotFound, code == http.StatusForbidden:
		// Servers before 1.28 can't say. They have accepted the token, so what it says of itself will do.
		known.name = cmp.Or(c.claims().Subject, c.standIn())
	default:
		known = knownName{name: c.standIn(), retryAt: time.Now().Add(retryInterval)}
	}
	n.known.Add(c.Key, known)

	n.mu.Lock()
	waiting := n.waiting[c.Key]
	delete(n.waiting, c.Key)
	n.mu.Unlock()
	for _, found := range waiting {
		found(c.nameFor(known.name))
	}
}

func (c *Consumer) standIn() string { return "token:" + c.Key[:8] }

// nameFor adds whom the consumer acts as to the name of its credential.
func (c *Consumer) nameFor(credential string) string {
	if user := c.impersonation.Get(impersonateUser); user != "" {
		return user + " (impersonated by " + credential + ")"
	}
	return credential
}
