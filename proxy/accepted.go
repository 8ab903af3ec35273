package proxy

import (
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/watchproxy/watchproxy/proxy/internal/identity"
)

// maxAccepted bounds the credentials that are remembered. One that is forgotten is told less of a fault.
const maxAccepted = 10_000

// acceptedCredentials are those for which a cluster has served a resource.
type acceptedCredentials struct{ keys *lru.Cache[string, struct{}] }

func newAcceptedCredentials() *acceptedCredentials {
	keys, _ := lru.New[string, struct{}](maxAccepted) // fails only for a size below 1
	return &acceptedCredentials{keys}
}

func (a *acceptedCredentials) add(c *identity.Consumer) {
	if c.HasBearer() {
		a.keys.Add(c.Key, struct{}{})
	}
}

func (a *acceptedCredentials) has(c *identity.Consumer) bool {
	return c.Issued || c.IsProxy || a.keys.Contains(c.Key)
}
