package source

// Reason says why a request was answered as it was. The set is closed, so it can be a metric's label.
type Reason string

// Why the cache answered.
const (
	Shared Reason = "shared"
	// OldData is a read that accepts old data, served while the cluster is out of contact.
	OldData Reason = "old-data"
	// Session is a read with no version that --session-reads lets the cache answer unasked.
	Session Reason = "session"
	// Revalidated is a kept document that the cluster has just confirmed to the consumer.
	Revalidated Reason = "revalidated"
)

// Why a request went to the cluster, as its kind or its parameters decide.
const (
	Write            Reason = "write"
	NonResource      Reason = "non-resource"
	SingleObject     Reason = "single-object"
	Upgrade          Reason = "upgrade"
	UnusualPath      Reason = "unusual-path"
	UnknownParameter Reason = "unknown-parameter"
	InvalidQuery     Reason = "invalid-query"
	UnknownFormat    Reason = "unknown-format"
	ForwardMode      Reason = "forward-mode"
	NoCache          Reason = "no-cache"
	Polled           Reason = "polled"
	FieldSelector    Reason = "field-selector"
	OpaqueVersion    Reason = "opaque-version"
	ExactVersion     Reason = "exact-version"
	TableList        Reason = "table-list"
	NoCredential     Reason = "no-proxy-credential"
	Gateway          Reason = "gateway"
)

// Why a request that might have been shared went to the cluster.
const (
	NotAllowed      Reason = "not-allowed"
	AccessUnknown   Reason = "access-unknown"
	UnknownResource Reason = "unknown-resource"
	Unwatchable     Reason = "unwatchable"
	Aggregated      Reason = "aggregated-api"
	ProxyNotAllowed Reason = "proxy-not-allowed"
	CacheFull       Reason = "cache-full"
	TooManyStreams  Reason = "too-many-streams"
	StreamDown      Reason = "stream-down"
	NotCurrent      Reason = "not-current"
	NotHeld         Reason = "not-held"
	BehindSession   Reason = "behind-session"
	ForeignPage     Reason = "foreign-page"
	BeforeHistory   Reason = "before-history"
	Contradictory   Reason = "contradictory-upstream"
)

// Why the proxy answered with an error of its own.
const (
	Unauthenticated Reason = "unauthenticated"
	Forbidden       Reason = "forbidden"
	BadRequest      Reason = "bad-request"
	UnknownCluster  Reason = "unknown-cluster"
	OtherCluster    Reason = "other-cluster"
	UnknownView     Reason = "unknown-view"
	ViewChanged     Reason = "view-changed"
	ViewReview      Reason = "view-review"
	Unavailable     Reason = "unavailable"
	CutOff          Reason = "cut-off"
	OverLimit       Reason = "over-limit"
	WriteLoop       Reason = "write-loop"
	Loop            Reason = "loop"
	Panic           Reason = "panic"
	Preflight       Reason = "preflight"
)

// Fleet is an answer that the proxy has put together from those of several clusters.
const Fleet Reason = "fleet"

var details = map[Reason]string{
	Upgrade:          "it asks for a protocol other than a WebSocket watch",
	UnusualPath:      "the path has escapes or dot segments, or is a rare kind of the old /watch/ form",
	UnknownParameter: "it has a parameter that the proxy doesn't know",
	InvalidQuery:     "a parameter is malformed or repeated",
	UnknownFormat:    "the format is not one that is shared for this resource",
	ForwardMode:      "the cluster's mode is forward",
	NoCache:          "--no-cache names the resource",
	Polled:           "--poll names the resource",
	FieldSelector:    "the proxy doesn't know a label of the field selector, or the cluster refuses it",
	OpaqueVersion:    "the versions are not numbers",
	ExactVersion:     "it asks for the state at one exact version",
	TableList:        "cells such as Age would be stale",
	NoCredential:     "the proxy has no credential of its own for this cluster",
	Gateway:          "the server may be a gateway, which can answer each caller differently; see --assume same-answers",
	NotAllowed:       "the access check refused the consumer",
	AccessUnknown:    "the access check failed, or an open watch's decision could not be renewed",
	UnknownResource:  "discovery doesn't list the resource at this scope",
	Unwatchable:      "the resource can't be both listed and watched",
	Aggregated: "an aggregated API may answer each caller differently; " +
		"if this is none, let the proxy list apiservices",
	ProxyNotAllowed: "the cluster refuses the proxy's own credential; run watchproxy doctor",
	CacheFull:       "it doesn't fit in --max-cache-bytes",
	TooManyStreams:  "--max-streams is reached",
	StreamDown:      "the shared stream is loading, or out of contact",
	NotCurrent:      "asking the cluster was quicker than proving the cache current",
	NotHeld:         "the stream doesn't hold the object",
	BehindSession:   "the stream has yet to reach a write or a read that this replica has answered",
	ForeignPage:     "this replica holds no snapshot for the page",
	Contradictory:   "the cluster's watches keep contradicting its lists",
	BeforeHistory:   "no stream has the version in its history; the watch joins one once it can",
}

// Detail says in words why a list or watch was not shared.
func (r Reason) Detail() string { return details[r] }
