package status

import "time"

// IncidentKind says what the proxy did to a consumer's request.
type IncidentKind string

// The kinds of incident. All but OverLimit cut off an answer that had begun.
const (
	// IncidentStalled is a consumer that had stopped reading.
	IncidentStalled IncidentKind = "stalled"
	// IncidentBehind is a watch that was read so slowly that it fell out of its stream's history, and got 410.
	IncidentBehind IncidentKind = "behind"
	// IncidentMemory is a request that was ended to make room.
	IncidentMemory IncidentKind = "memory"
	// IncidentOverLimit is a request that got 429 from the proxy.
	IncidentOverLimit IncidentKind = "over-limit"
)

// Incident counts the requests of one user that were cut off or refused in one way. It goes 15 minutes after the last.
type Incident struct {
	Kind     IncidentKind `json:"kind"`
	User     string       `json:"user"`
	Requests uint64       `json:"requests"`
	// The rest is of the last request. Detail has the cause and the cure.
	Last      time.Time `json:"last"`
	UserAgent string    `json:"userAgent,omitempty"`
	Client    string    `json:"client,omitempty"`
	Resource  string    `json:"resource,omitempty"`
	Detail    string    `json:"detail"`
}
