// Package status is the shape of /status. Its JSON field names are a public interface.
package status

import "time"

// Report is the state of a running proxy.
type Report struct {
	Version       string    `json:"version"`
	Started       time.Time `json:"started"`
	Time          time.Time `json:"time"`
	CacheBytes    int64     `json:"cacheBytes"`
	MaxCacheBytes int64     `json:"maxCacheBytes"`
	Clusters      []Cluster `json:"clusters"`

	// MemoryBytes is all that Go holds, the cache included, and MaxMemoryBytes is Go's limit, or zero if it has none.
	MemoryBytes    int64 `json:"memoryBytes"`
	MaxMemoryBytes int64 `json:"maxMemoryBytes"`

	ReloadErrors []ReloadError `json:"reloadErrors,omitempty"`

	// HasPeers is set for a proxy that knows itself to be one replica of several.
	HasPeers bool `json:"hasPeers,omitempty"`
	// Replicas is set in a report that adds up several, as `watchproxy status --namespace` makes it.
	Replicas []Replica `json:"replicas,omitempty"`
	// Summary says whether the proxy is healthy, and whether it helps. Its words may change in any release.
	Summary []Finding `json:"summary,omitempty"`
}

// Replica is one proxy of several. It has either a report, or the reason why it gave none.
type Replica struct {
	Name   string  `json:"name"`
	Report *Report `json:"report,omitempty"`
	Error  string  `json:"error,omitempty"`
}

// Finding is one line of a summary.
type Finding struct {
	Topic string `json:"topic"`
	Text  string `json:"text"`
	// Warning is set for a problem or a loss.
	Warning bool `json:"warning,omitempty"`
}

// ReloadError is a fault of the proxy's own files or settings, such as a change that is not in effect.
type ReloadError struct {
	Subject string `json:"subject"`
	Message string `json:"message"`
}

// ClusterState says whether a cluster can be used.
type ClusterState string

// The states of a cluster.
const (
	// ClusterLoading has not answered or failed yet.
	ClusterLoading ClusterState = "loading"
	ClusterReady   ClusterState = "ready"
	// ClusterDegraded answers, but fails its /readyz, refuses the proxy's own credential or fails some stream.
	ClusterDegraded ClusterState = "degraded"
	// ClusterDown can't be reached, or its kubeconfig entry can't be used.
	ClusterDown ClusterState = "down"
)

// Cluster is one upstream.
type Cluster struct {
	Name   string       `json:"name"`
	Server string       `json:"server"`
	Mode   string       `json:"mode"`
	State  ClusterState `json:"state"`
	// LastError stays after the cluster heals; State says whether it still holds.
	LastError      *Fault      `json:"lastError,omitempty"`
	LastErrorTime  time.Time   `json:"lastErrorTime,omitzero"`
	EventsReceived uint64      `json:"eventsReceived"`
	EventsSent     uint64      `json:"eventsSent"`
	Streams        []Stream    `json:"streams"`
	Consumers      []Consumer  `json:"consumers"`
	Unshared       []Unshared  `json:"unshared"`
	Shims          []Shim      `json:"shims"`
	WriteLoops     []WriteLoop `json:"writeLoops"`
	Balance        Balance     `json:"balance"`
	// Top has the heaviest consumers of the last minute first.
	Top    []Usage `json:"top"`
	Tokens []Token `json:"tokens"`
	// RBACFollowed is whether the proxy is watching roles and bindings. It begins to at the first cached read.
	RBACFollowed bool      `json:"rbacFollowed"`
	Reviews      []Reviews `json:"reviews"`

	// FailedChecks names the checks that the server's /readyz fails, such as "etcd", or is "no-answer".
	FailedChecks []string    `json:"failedChecks,omitempty"`
	Endpoints    []Endpoint  `json:"endpoints,omitempty"`
	Queues       []Queue     `json:"queues"`
	Premises     []Premise   `json:"premises"`
	LiveReads    []LiveReads `json:"liveReads"`
	Incidents    []Incident  `json:"incidents"`

	PassedThrough *PassedThrough `json:"passedThrough,omitempty"`
}

// IsUp reports whether the cluster answers, and does not fail its /readyz.
func (c Cluster) IsUp() bool {
	return (c.State == ClusterReady || c.State == ClusterDegraded) && len(c.FailedChecks) == 0
}

// Work is a kind of costly work, for which consumers take turns.
type Work string

// The kinds of costly work.
const (
	// WorkList is writing a large list from the cache, and WorkInitialState a watch's large initial state.
	WorkList         Work = "list"
	WorkInitialState Work = "initial-state"
	// WorkUpstreamList is a list that the cache makes for one consumer's watch.
	WorkUpstreamList Work = "upstream-list"
	// WorkDedicatedWatch is opening a watch on a consumer's own credential, with its first list.
	WorkDedicatedWatch Work = "dedicated-watch"
)

// Queue describes one kind of costly work for a cluster's consumers.
type Queue struct {
	Work    Work `json:"work"`
	Running int  `json:"running"`
	Waiting int  `json:"waiting"`
	// BusiestUser has the most requests waiting.
	BusiestUser string `json:"busiestUser,omitempty"`
	// Refused counts the requests that got no turn, and so a 429.
	Refused         uint64 `json:"refused"`
	LastRefusedUser string `json:"lastRefusedUser,omitempty"`
}

// Reviews counts the requests that access checks have sent to a cluster, for one cause.
type Reviews struct {
	Cause string `json:"cause"`
	// Detail is the cause in words.
	Detail string `json:"detail"`
	// PerMinute is the count over the last minute.
	PerMinute int    `json:"perMinute"`
	Total     uint64 `json:"total"`
}

// StreamState says how current a stream is.
type StreamState string

// The states of a stream.
const (
	StreamLoading      StreamState = "loading"
	StreamLive         StreamState = "live"
	StreamReconnecting StreamState = "reconnecting"
	// StreamStale has been out of contact for longer than --max-staleness.
	StreamStale StreamState = "stale"
	// StreamRefused is one that the cluster won't give to the proxy's own credential.
	// Its consumers have dedicated watches.
	StreamRefused StreamState = "refused"
)

// Stream is one shared upstream list-and-watch.
type Stream struct {
	// Resource is RESOURCE[.GROUP].
	Resource   string `json:"resource"`
	APIVersion string `json:"apiVersion"`
	Prefix     string `json:"prefix,omitempty"`
	Namespace  string `json:"namespace,omitempty"`
	// LabelSelector and FieldSelector are set for a stream that holds only what they select.
	LabelSelector string `json:"labelSelector,omitempty"`
	FieldSelector string `json:"fieldSelector,omitempty"`
	Format        string `json:"format"`
	// Owned is set if it serves one consumer alone, on that consumer's credential.
	Owned           bool        `json:"owned,omitempty"`
	State           StreamState `json:"state"`
	ResourceVersion string      `json:"resourceVersion"`
	Objects         int         `json:"objects"`
	Bytes           int64       `json:"bytes"`
	HistoryBytes    int64       `json:"historyBytes"`
	Consumers       int         `json:"consumers"`
	// LastContact is when upstream last sent an event or accepted the watch.
	LastContact time.Time `json:"lastContact,omitzero"`
	Reconnects  uint64    `json:"reconnects"`
	Lists       uint64    `json:"lists"`
	Events      uint64    `json:"events"`
	LastError   *Fault    `json:"lastError,omitempty"`
}

// Consumer is one open watch.
type Consumer struct {
	User      string `json:"user"`
	UserAgent string `json:"userAgent,omitempty"`
	Resource  string `json:"resource"`
	Prefix    string `json:"prefix,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	// Selector is the watch's label and field selectors, cut short if they are long.
	Selector string `json:"selector,omitempty"`
	// Client is the address that the watch came from.
	Client string `json:"client,omitempty"`
	// Source is "cache", "dedicated" or "forward", and Reason says why.
	Source string    `json:"source"`
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
	// LagEvents and LagSeconds are how far the consumer is behind its stream. For a dedicated watch they are
	// the events that it is not taking, and for how long: what waits behind those in the cluster is not known.
	// LagSeconds is also how long the consumer has left its connection unread, when no event is known to wait.
	LagEvents  int     `json:"lagEvents"`
	LagSeconds float64 `json:"lagSeconds"`
}

// Unshared counts the lists and watches of one resource that the cache did not serve, for one reason.
type Unshared struct {
	Resource string `json:"resource"`
	Reason   string `json:"reason"`
	// Detail is the reason in words.
	Detail   string    `json:"detail"`
	Requests uint64    `json:"requests"`
	Last     time.Time `json:"last"`
}

// LiveReads counts the GETs and lists of one resource that asked for the most recent state,
// and that --session-reads would have kept from the cluster.
type LiveReads struct {
	Resource string `json:"resource"`
	Requests uint64 `json:"requests"`
}

// Shim is one endpoint that the proxy fills in or filters.
type Shim struct {
	Endpoint string `json:"endpoint"`
	Prefix   string `json:"prefix,omitempty"`
	// Detail says why, in words.
	Detail  string    `json:"detail"`
	Answers uint64    `json:"answers"`
	Last    time.Time `json:"last,omitzero"`
}

// WriteLoop is one consumer that writes too fast.
type WriteLoop struct {
	User       string   `json:"user"`
	Resource   string   `json:"resource"`
	Namespaces []string `json:"namespaces"`
	// Object is set when the limit for one object was passed.
	Object          string    `json:"object,omitempty"`
	WritesPerMinute int       `json:"writesPerMinute"`
	Braked          bool      `json:"braked"`
	Since           time.Time `json:"since"`
}
