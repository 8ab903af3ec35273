package source

import "slices"

// Miss is the error for a request that the cluster should answer itself.
type Miss Reason

func (m Miss) Error() string { return Reason(m).Detail() }

// IsBrief reports whether a watch that misses so will join a stream by itself.
func (m Miss) IsBrief() bool { return m == Miss(BeforeHistory) || m == Miss(StreamDown) }

// IsPermanent reports whether no stream will ever serve the request.
func (m Miss) IsPermanent() bool {
	return slices.Contains([]Reason{Aggregated, Unwatchable, FieldSelector, UnknownFormat}, Reason(m))
}
