package cluster

import (
	"context"
	"time"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/mark"
	"github.com/watchproxy/watchproxy/status"
)

const otherSecret = "came from another Secret"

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

// newUIDCheck has the UID of kube-system as its detail. It doesn't hold if the proxy may not read that, nor if the
// proxy can't log in: consumers with their own tokens are served all the same.
func newUIDCheck(life *lifetime, read func(context.Context) (string, error)) *check {
	var pause time.Duration // a check asks one question at a time
	return newCheck(life, func(ctx context.Context) (evidence, error) {
		switch uid, err := read(ctx); {
		case uid != "":
			pause = 0
			return shown(uid, lastingLife), nil
		case err != nil && kube.IsTransient(err) && !isLoginFailure(err):
			return evidence{}, err
		default:
			pause = backoff.Double(pause, briefLife, lastingLife)
			return refuted("", pause), nil
		}
	})
}

func isLoginFailure(err error) bool {
	kind := diagnosis.Of(diagnosis.Attempt{}, err).Kind
	return kind == diagnosis.ExecPlugin || kind == diagnosis.Credential || kind == diagnosis.Kubeconfig
}

func (c *Cluster) askUID(ctx context.Context) (string, error) {
	return readClusterUID(ctx, c.asProxy, answerTime)
}

// knownMark is mark, with the UID if that has been read.
func (c *Cluster) knownMark() mark.Mark {
	m := c.mark()
	if found := c.servers.own.Load().uid.last.Load(); found != nil && found.holds {
		m.UID = mark.Hash(found.detail)
	}
	return m
}

// uidPart is empty if the cluster won't show it.
func (c *Cluster) uidPart(ctx context.Context) (string, error) {
	asked := c.servers.own.Load()
	found, err := asked.uid.require(ctx)
	if now := c.servers.own.Load(); now != asked { // the question met a new server, so the evidence may be the old one's
		found, err = now.uid.require(ctx)
	}
	if err != nil || !found.holds {
		return "", err
	}
	return mark.Hash(found.detail), nil
}

// CheckURL returns an error unless a printed URL with this mark was made for the cluster. The address or the CA
// may be new, and either may be shared with another cluster, so neither the UID nor the Secret may speak against it.
// Where both are the same, two Secrets may well describe one cluster.
func (p Premises) CheckURL(ctx context.Context, printed mark.Mark) error {
	own := p.cluster.mark()
	switch {
	case printed.IsZero():
		return nil
	case p.cluster.Resembles(printed):
		return p.checkUIDOfServer(ctx, printed)
	case printed.Address != own.Address && printed.Trust != own.Trust:
		return p.refuse("has another address and another CA")
	case mark.Differ(printed.Secret, own.Secret):
		return p.refuse(otherSecret)
	case printed.Address == own.Address, own.Trust != "", printed.Secret != "" && printed.Secret == own.Secret:
		return p.checkUID(ctx, printed)
	}
	// The system's CAs vouch for any cluster, so only the UID can speak for a new address.
	uid, err := p.cluster.uidPart(ctx)
	if err == nil && (uid == "" || uid != printed.UID) {
		return p.refuse("has another address")
	}
	return err
}

// CheckToken is CheckURL for an issued token. That stands for the proxy's credential, which is its Secret's alone,
// and by which a gateway may choose among clusters.
func (p Premises) CheckToken(ctx context.Context, issued mark.Mark) error {
	if mark.Differ(issued.Secret, p.cluster.mark().Secret) {
		return p.refuse(otherSecret)
	}
	if err := p.CheckURL(ctx, issued); err != nil {
		return err
	}
	return p.checkUID(ctx, issued)
}

// checkUIDOfServer is checkUID, except behind a gateway. That may choose among clusters by token, so the UID that
// the proxy's credential reads says nothing of where a consumer's leads.
func (p Premises) checkUIDOfServer(ctx context.Context, printed mark.Mark) error {
	if printed.UID == "" {
		return nil
	}
	if holds, err := p.Check(ctx, status.SameAnswers); !holds {
		return err
	}
	return p.checkUID(ctx, printed)
}

func (p Premises) checkUID(ctx context.Context, printed mark.Mark) error {
	if printed.UID == "" {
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
