package source

// Miss is the error for a request that the cluster should answer itself.
type Miss Reason

func (m Miss) Error() string { return Reason(m).Detail() }
