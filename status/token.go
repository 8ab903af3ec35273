package status

import "time"

// Token is an issued token that has a request open, or has had one in the last hour.
type Token struct {
	// ID is what the deny list takes. It gives nothing of the token away.
	ID string `json:"id"`
	// User is empty for a token that acts as the proxy.
	User    string    `json:"user,omitempty"`
	Groups  []string  `json:"groups,omitempty"`
	Expires time.Time `json:"expires"`
	// Expiring is set for the last quarter of its life, or the last 14 days if that is shorter, and afterwards.
	Expiring bool `json:"expiring"`
	// Revoked is set once it is on the deny list, or its signing key is gone.
	Revoked  bool      `json:"revoked,omitempty"`
	LastUsed time.Time `json:"lastUsed"`
	// LastError is set if the cluster has just refused to let the proxy act as the user: the token's own or, for a
	// token that acts as the proxy, one that a request named.
	LastError *Fault `json:"lastError,omitempty"`
}
