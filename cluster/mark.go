package cluster

import (
	"cmp"
	"context"
	"time"

	"github.com/watchproxy/watchproxy/internal/mark"
	"github.com/watchproxy/watchproxy/status"
)

// Mark returns what a printed URL or an issued token says of this cluster. It has the UID of kube-system if the
// credential can read that before ctx ends. It runs no plugin for that, since one may want a login.
func (c *Cluster) Mark(ctx context.Context) mark.Mark {
	m := c.mark()
	if l := c.credentials.link.Load(); l.hasCredential() && l.plugin == nil {
		m.UID, _ = c.uidPart(ctx) // the other parts do without it
	}
	return m
}

// mark is Mark without the UID.
func (c *Cluster) mark() mark.Mark {
	m := mark.Mark{Address: c.address, Trust: c.credentials.link.Load().trust}
	if c.secret != "" {
		m.Secret = mark.Hash(c.secret)
	}
	return m
}

// uidPart is empty if the cluster won't show it.
func (c *Cluster) uidPart(ctx context.Context) (string, error) {
	found, err := c.servers.asked.Load().uid.require(ctx)
	if err != nil || !found.holds {
		return "", err
	}
	return mark.Hash(found.detail), nil
}

// CheckURL returns an error unless a printed URL with this mark was made for the cluster. With the same address and
// CA it was: its consumer's own connection would lead here. With just one of them, the other may be new, or the one
// may be shared with another cluster, so neither the Secret nor the UID may speak against it.
func (p Premises) CheckURL(ctx context.Context, printed mark.Mark) error {
	own := p.cluster.mark()
	switch {
	case printed.IsZero(), p.cluster.Resembles(printed):
		return nil
	case printed.Address == own.Address:
		return p.checkOrigin(ctx, printed, true)
	case printed.Trust != own.Trust:
		return p.refuse("has another address and another CA")
	case own.Trust != "", printed.Secret != "" && printed.Secret == own.Secret:
		return p.checkOrigin(ctx, printed, true)
	}
	// The system's CAs vouch for any cluster, so only the UID can speak for a new address.
	uid, err := p.cluster.uidPart(ctx)
	if err == nil && (uid == "" || uid != printed.UID) {
		return p.refuse("has another address")
	}
	return cmp.Or(err, p.checkOrigin(ctx, printed, false))
}

// CheckToken is CheckURL for an issued token. That stands for the proxy's credential, which is its Secret's alone,
// and by which a gateway may choose among clusters.
func (p Premises) CheckToken(ctx context.Context, issued mark.Mark) error {
	if err := p.CheckURL(ctx, issued); err != nil || issued.IsZero() {
		return err
	}
	isAPIServer, err := p.cluster.Premises(nil).Check(ctx, status.SameAnswers)
	if err != nil {
		return err
	}
	return p.checkOrigin(ctx, issued, !isAPIServer)
}

func (p Premises) checkOrigin(ctx context.Context, printed mark.Mark, comparesUID bool) error {
	if mark.Differ(printed.Secret, p.cluster.mark().Secret) {
		return p.refuse("came from another Secret")
	}
	if !comparesUID || printed.UID == "" {
		return nil
	}
	uid, err := p.cluster.uidPart(ctx)
	if mark.Differ(printed.UID, uid) {
		return p.refuse("has another namespace kube-system")
	}
	return err
}

// Resembles reports whether the cluster has both the address and the CA of a mark.
func (c *Cluster) Resembles(m mark.Mark) bool {
	own := c.mark()
	return m.Address == own.Address && m.Trust == own.Trust
}

// OtherClusterError is a URL or a token that was made for another cluster. Its text gives nothing away.
type OtherClusterError struct{ difference string }

func (e *OtherClusterError) Error() string {
	return "this URL or token was made for another cluster, which " + e.difference + ", so watchproxy sent nothing. " +
		"Print the kubeconfig again, from the kubeconfig or Secret that this proxy serves"
}

func (p Premises) refuse(difference string) error {
	at := time.Now().UTC().Format(time.RFC3339)
	p.cluster.otherCluster.Store(new(refuted("at "+at+" a request came for a cluster that "+difference, lastingLife)))
	return &OtherClusterError{difference}
}
