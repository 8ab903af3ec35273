package status

// PassedThrough says why CONNECT relays a cluster's connections unread, so that they get no cache and no shim.
type PassedThrough struct {
	Reason PassReason `json:"reason"`
	// Detail is the reason in words, and its cure.
	Detail string `json:"detail"`
	// Connections is how many are being relayed.
	Connections int `json:"connections"`
}

// PassReason is a PassedThrough in a word.
type PassReason string

// The reasons.
const (
	// PassDetached is the only one that was asked for.
	PassDetached PassReason = "detached"
	// PassNotAttached is for a Secret that lacks the proxy's CA, and PassOwnerUndoes for one that keeps losing it.
	PassNotAttached PassReason = "not-attached"
	PassOwnerUndoes PassReason = "owner-undoes"
	// PassNoCA is for a Secret that trusts a CA whose key the proxy lacks.
	PassNoCA        PassReason = "no-ca"
	PassSystemRoots PassReason = "system-roots"
	PassCredential  PassReason = "credential"
	PassOwnProxy    PassReason = "own-proxy"
	// PassSharedAddress is for a cluster whose clients can't be told from those of one that is not attached alike.
	PassSharedAddress PassReason = "shared-address"
	// PassClient is for an attached cluster, a client of which could not be served.
	PassClient PassReason = "client"
)
