// Package settings holds what a user can set, and the defaults.
// The command binds flags and config keys to these fields.
//
// A wholly zero struct means the defaults. To change some settings, edit what DefaultProxy or DefaultCluster
// returns: a single zero means "never" where its field says so, and is otherwise invalid.
package settings

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/status"
)

// Proxy is what holds for the whole process.
type Proxy struct {
	// AnonymousAuth forwards requests that carry no credential.
	AnonymousAuth bool
	// AcceptClusterCertificates serves a consumer that presents the very client certificate that the proxy holds for
	// a cluster on that credential. The server's TLS configuration must ask for one, as by tls.RequestClientCert.
	AcceptClusterCertificates bool
	// CORSAllowedOrigins are regular expressions for the origins that browsers may call from.
	CORSAllowedOrigins []string
	// AccessLog logs every request.
	AccessLog bool
	// LogCachedReads logs the reads that the cluster never sees, and so can't audit.
	LogCachedReads bool

	MaxWatches            int
	MaxWatchesPerIdentity int
	MaxStreams            int
	MaxSelectorBytes      int64
	// MaxCacheBytes bounds what is held for all clusters together: objects, history, lists and documents.
	MaxCacheBytes int64
	// StalledConsumerTimeout is how long a write to a consumer may block.
	StalledConsumerTimeout time.Duration
	// WebSocketPingInterval is how often a WebSocket watch is pinged.
	WebSocketPingInterval time.Duration
}

// DefaultProxy returns the defaults.
func DefaultProxy() Proxy {
	return Proxy{
		LogCachedReads:         true,
		MaxWatches:             100_000,
		MaxWatchesPerIdentity:  20_000,
		MaxStreams:             10_000,
		MaxSelectorBytes:       64 << 10,
		MaxCacheBytes:          2 << 30,
		StalledConsumerTimeout: time.Minute,
		WebSocketPingInterval:  30 * time.Second,
	}
}

// Mode says whether a cluster's reads may be shared.
type Mode string

// The modes.
const (
	ModeCache   Mode = "cache"
	ModeForward Mode = "forward"
)

// WriteLoop is what a runaway writer gets.
type WriteLoop string

// The answers to a write loop.
const (
	WriteLoopReport WriteLoop = "report"
	WriteLoopBrake  WriteLoop = "brake"
	WriteLoopOff    WriteLoop = "off"
)

// Cluster is what can differ from cluster to cluster.
type Cluster struct {
	Mode Mode
	// Assume names premises that are taken as true unchecked; see Assumable.
	Assume []string
	// NoCache names resources that are never held in memory, beside Secrets.
	NoCache Resources
	// CacheSecrets lets Secrets be held in memory, unless NoCache names them.
	CacheSecrets bool
	// Poll names resources that are watched by listing them every PollInterval.
	Poll         Resources
	PollInterval time.Duration
	// SessionReads names resources whose GETs and lists with no version come from a live stream. They hold
	// the writes that went through this proxy, and may lack those of others.
	SessionReads Resources

	// ShareAtOnce gives no consumer a stream of its own. Each read is then reviewed, and RBAC followed, from the first.
	ShareAtOnce bool
	// AuthorizationTTL is the longest that an access decision serves new reads, and that an open watch
	// goes without the cluster accepting its credential.
	AuthorizationTTL time.Duration
	// ReadTTL is the longest that a new read goes without the cluster accepting its credential,
	// and its right too unless the proxy follows the RBAC objects that gave it.
	ReadTTL time.Duration
	// RBACDecisionTTL is the longest that an open watch keeps a decision that RBAC made, while the proxy follows
	// RBAC and so sees a lost right at once.
	RBACDecisionTTL time.Duration

	WriteLoop WriteLoop
	// WriteLoopResourceLimit and WriteLoopObjectLimit are writes a minute by one consumer. Zero is no limit.
	WriteLoopResourceLimit int
	WriteLoopObjectLimit   int

	Streams Streams
	Shim    Shim
}

// NeverCaches reports whether a resource is kept out of memory: by NoCache, or as Secrets are by default.
func (c Cluster) NeverCaches(gr schema.GroupResource) bool {
	return gr.Resource == "secrets" && !c.CacheSecrets || c.NoCache.Match(gr)
}

// Assumable returns the names that Cluster.Assume accepts.
func Assumable() []string { return []string{string(status.SameAnswers), string(status.RBACOnly)} }

// Streams tunes the upstream watches of a cluster.
type Streams struct {
	// MaxStaleness ends watches that have been out of contact this long. Zero never does.
	MaxStaleness time.Duration
	// SilenceTimeout is how long an upstream watch or list may send nothing before it is given up.
	SilenceTimeout time.Duration
	// IdleTimeout is how long a stream outlives its last use.
	IdleTimeout time.Duration
	// NotFoundTimeout is how long a new 401, 403 or 404 is put down to a server that is starting.
	NotFoundTimeout time.Duration
	// DriftCheckInterval is how often a stream is compared with a list. Zero never does.
	DriftCheckInterval time.Duration
	// MaxBackoff caps the wait between retries.
	MaxBackoff time.Duration
	// HistoryAge and HistoryBytes bound the events that one stream keeps for resumes.
	HistoryAge   time.Duration
	HistoryBytes int64
	// MaxConcurrentLists is how many streams may list at once.
	MaxConcurrentLists int
	// MergeNamespaces is the number of watched namespaces at which a resource
	// moves to one cluster-wide stream. Zero never merges.
	MergeNamespaces int
	// MergeSelectors is the number of distinct selectors at which a resource moves to
	// one stream with no selector. Until then the cluster evaluates each. Zero never merges.
	MergeSelectors int
	// BookmarkWaitBytes is the size above which a lone most-recent read waits for the stream to catch up.
	// The cluster answers a smaller one.
	BookmarkWaitBytes int64
}

// Shim says what is filled in and filtered for a cluster.
type Shim struct {
	// Disabled names endpoints that are never filled in; see ShimEndpoints.
	Disabled []string
	// ServerVersion is served as /version, whatever the cluster says.
	ServerVersion string
	// APIGroups are GROUP/VERSION pairs for a missing root /apis.
	APIGroups []string
	// Hide names resources to leave out of discovery.
	Hide Resources
	// HideUnlistable also leaves out resources that could not be listed for UnlistableAfter.
	HideUnlistable  bool
	UnlistableAfter time.Duration
}

// ShimEndpoints returns the names that Shim.Disabled accepts.
func ShimEndpoints() []string { return []string{"version", "health", "discovery", "openapi"} }

// DefaultCluster returns the defaults.
func DefaultCluster() Cluster {
	return Cluster{
		Mode:                   ModeCache,
		PollInterval:           15 * time.Second,
		AuthorizationTTL:       maxAuthorizationTTL,
		ReadTTL:                10 * time.Second, // as long as the API server remembers a token
		RBACDecisionTTL:        10 * time.Minute, // as long as client-go's direct watch can outlive its right
		WriteLoop:              WriteLoopReport,
		WriteLoopResourceLimit: 1000,
		WriteLoopObjectLimit:   120,
		Streams: Streams{
			MaxStaleness:       5 * time.Minute,
			SilenceTimeout:     75 * time.Second,
			IdleTimeout:        15 * time.Minute, // outlasts the ten minutes between Argo CD's lists
			NotFoundTimeout:    15 * time.Second,
			DriftCheckInterval: time.Hour,
			MaxBackoff:         4 * time.Second,
			HistoryAge:         10 * time.Minute,
			HistoryBytes:       32 << 20,
			MaxConcurrentLists: 4,
			MergeNamespaces:    5,
			MergeSelectors:     5,
			BookmarkWaitBytes:  64 << 20,
		},
		Shim: Shim{UnlistableAfter: time.Minute},
	}
}
