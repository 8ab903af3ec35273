package cluster

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// credentials keeps a cluster's link current, as its files change, its plugin issues a new credential,
// or its Spec is updated. Whatever turns out to be unusable leaves the last good link in place.
type credentials struct {
	clusterName    string
	dialer         *dialer
	execTimeout    time.Duration
	reloadInterval time.Duration
	// fileFault holds while a file is unusable and its last good content stands in.
	fileFault *diagnosis.Latch
	// unsavedTokens holds while refreshed tokens are in memory alone.
	unsavedTokens *diagnosis.Latch

	// mu orders changes of the link; requests only load it.
	mu   sync.Mutex
	link atomic.Pointer[link]
	// filesRead is when the files were last read, as time since created.
	filesRead atomic.Int64
	created   time.Time
}

// setProfile reads the profile's files and puts it in force. A plugin that is unchanged keeps its credential.
func (c *credentials) setProfile(p *profile) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.link.Load()
	if old != nil && reflect.DeepEqual(p, old.profile) {
		return nil
	}
	m, err := p.read(material{})
	if err != nil {
		return err
	}
	if old != nil && reflect.DeepEqual(p.exec, old.profile.exec) && reflect.DeepEqual(p.oidc, old.profile.oidc) {
		c.installLocked(p, old.plugin, m)
	} else {
		c.installLocked(p, c.newPlugin(p), m)
	}
	c.fileFault.Heal()
	return nil
}

// newPlugin returns nil for a profile whose credential is written down.
func (c *credentials) newPlugin(p *profile) *plugin {
	var source issuer
	switch {
	case p.exec != nil:
		source = p.exec
	case p.oidc != nil:
		source = &oidcLogin{
			persister: p.oidc.persister, config: p.oidc.config, unsaved: c.unsavedTokens, clusterName: c.clusterName,
		}
	default:
		return nil
	}
	d := c.dialer
	return &plugin{issuer: source, endpoint: d.endpoint, life: d.life, timeout: c.execTimeout, expires: time.Now()}
}

func (c *credentials) installLocked(p *profile, plugin *plugin, m material) *link {
	old, next := c.link.Load(), &link{profile: p, plugin: plugin, material: m}
	next.connect(c.dialer, old)
	c.link.Store(next)
	if old != nil {
		old.asProxy.retireFor(next.asProxy)
		old.noCredential.retireFor(next.noCredential)
	}
	return next
}

// reconnect has later requests use new connections.
func (c *credentials) reconnect() {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.link.Load()
	next := *old
	next.noCredential = newConsumerPool(c.dialer, old.noCredential.config)
	next.asProxy = newPool(c.dialer, old.asProxy.config)
	next.wrap()
	c.link.Store(&next)
	old.asProxy.retireFor(next.asProxy)
	old.noCredential.retireFor(next.noCredential)
}

// current returns the link. One request in each reload interval reads the files on its way.
func (c *credentials) current() *link {
	now, read := int64(time.Since(c.created)), c.filesRead.Load()
	ourTurn := now-read >= int64(c.reloadInterval) && c.filesRead.CompareAndSwap(read, now)
	if ourTurn {
		return c.reread()
	}
	return c.link.Load()
}

func (c *credentials) reread() *link {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.link.Load()
	m, err := l.profile.read(l.material)
	if err != nil {
		err = diagnosis.BadKubeconfig(fmt.Errorf("%w; its last good content stays in use", err))
		c.fileFault.Fail(diagnosis.Of(diagnosis.Attempt{Cluster: c.clusterName}, err))
	} else {
		c.fileFault.Heal()
	}
	if m == l.material {
		return l
	}
	return c.installLocked(l.profile, l.plugin, m)
}

// login returns l or, where a plugin has a newer credential, a link that carries it.
func (c *credentials) login(ctx context.Context, l *link) (*link, error) {
	for l.plugin != nil {
		issued, err := l.plugin.credential(ctx)
		if err != nil {
			return nil, err
		}
		issued.ca = l.material.ca
		if l.profile.cert.isSet() {
			issued.cert, issued.key = l.material.cert, l.material.key
		}
		if issued == l.material {
			break
		}
		c.mu.Lock()
		if c.link.Load() == l {
			c.installLocked(l.profile, l.plugin, issued)
		}
		l = c.link.Load()
		c.mu.Unlock()
	}
	return l, nil
}

// relogin is called when the cluster rejected the credential of l. It returns a link with another, or nil.
func (c *credentials) relogin(ctx context.Context, l *link) *link {
	if l.plugin != nil {
		l.plugin.reject(l.material)
	}
	next, err := c.login(ctx, c.reread())
	if err != nil || next.material == l.material {
		return nil
	}
	return next
}
