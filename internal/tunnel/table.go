package tunnel

import (
	"crypto/tls"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/watchproxy/watchproxy/internal/cabundle"
	"github.com/watchproxy/watchproxy/status"
)

// Issuer is a CA whose key the proxy has. Equal ones are the same CA.
type Issuer interface {
	CertificateFor(name string) (*tls.Certificate, error)
}

// Cluster is a served cluster, and what is known of the clients that reach it by its own URL.
type Cluster struct {
	Name string
	// Address is by AddressOf. ServerName is what the cluster's certificate must have.
	Address, ServerName string
	// Proxy is the forward proxy that its config names, or nil. CA has its own authorities, without any added.
	Proxy *url.URL
	CA    []byte
	// Secret and Version say what it was read from, and Tags are those that lead to it. All are empty for a kubeconfig.
	Secret, Version string
	Tags            []string
	// IsTagged is set if its clients send one of those.
	IsTagged bool

	// At most one of the next four is set. With none, nothing is known of its clients.

	// Issuer is a CA that they trust beside the cluster's.
	Issuer Issuer
	// IsInsecure is set if they trust any certificate.
	IsInsecure bool
	// ProxyName is set if they trust only the proxy's own certificate, and expect this name in it.
	ProxyName string
	// IsDirect is set if they trust only the cluster.
	IsDirect bool

	// Passed is for the status. Its reason is empty if there is nothing to tell.
	Passed status.PassedThrough
}

func (c *Cluster) isAttached() bool { return c.Issuer != nil || c.IsInsecure }

// wouldTrustCluster reports whether its clients are known to be content with a relay.
func (c *Cluster) wouldTrustCluster() bool { return c.isAttached() || c.IsDirect }

// isReachedBy reports whether a client that trusts the cluster would have come here for it. One whose config names
// another forward proxy would not, and the same address may be another cluster behind that.
func (c *Cluster) isReachedBy(to target) bool {
	return inHello(c.ServerName) == to.serverName && (c.Proxy == nil || to.tag != "")
}

// Table is all the clusters at one time. It never changes.
type Table struct {
	byName    map[string]*Cluster
	byAddress map[string][]*Cluster
	Scope
}

// Scope is what the proxy was started for.
type Scope struct {
	// Others relays to any address, for clients on loopback. All the clients are then one pod's, by HTTPS_PROXY.
	Others bool
	// Namespaces are those whose Secrets are followed.
	Namespaces []string
}

// NewTable takes clusters in the order of their names.
func NewTable(clusters []*Cluster, scope Scope) *Table {
	t := &Table{byName: map[string]*Cluster{}, byAddress: map[string][]*Cluster{}, Scope: scope}
	for _, c := range clusters {
		t.byName[c.Name], t.byAddress[c.Address] = c, append(t.byAddress[c.Address], c)
	}
	return t
}

// At returns the clusters of an address. The caller must not change them.
func (t *Table) At(address string) []*Cluster { return t.byAddress[address] }

// meant returns the clusters that a CONNECT may be for. A tag leads only to its own Secret, unless that is in a
// namespace which is not followed: such a proxy has the cluster in a kubeconfig.
func (t *Table) meant(to target) []*Cluster {
	all := t.byAddress[to.address]
	if to.tag == "" {
		return all
	}
	tagged := filter(all, func(c *Cluster) bool { return slices.Contains(c.Tags, to.tag) })
	namespace, _, _ := strings.Cut(strings.TrimPrefix(to.tag, TagPrefix), ".")
	if tagged != nil || slices.Contains(t.Namespaces, namespace) {
		return tagged
	}
	return filter(all, func(c *Cluster) bool { return c.Secret == "" })
}

// versions changes with each edit to the Secrets of an address.
func (t *Table) versions(address string) string {
	var text strings.Builder
	for _, c := range t.byAddress[address] {
		text.WriteString(c.Secret + "@" + c.Version + " ")
	}
	return text.String()
}

// mayPass reports whether there is any sign that the client trusts the cluster itself.
func (t *Table) mayPass(to target, meant []*Cluster) bool {
	if to.tag != "" && meant[0].Secret != "" {
		return true
	}
	return to.isPlain() && (t.Others || slices.ContainsFunc(meant, (*Cluster).wouldTrustCluster))
}

// MayRefuseContested reports whether some address has several clusters, and clients that can't be relayed.
func (t *Table) MayRefuseContested() bool {
	for _, clusters := range t.byAddress {
		if len(clusters) > 1 && !t.mayPass(target{}, clusters) {
			return true
		}
	}
	return false
}

// plan is what to do with one tunnel.
type plan struct {
	// ends is set if its TLS can end here. The certificate is the issuer's for the name, or else the proxy's own.
	ends   bool
	issuer Issuer
	name   string
	// canPass is set if it can be relayed, at once or when the client turns out to need that.
	canPass bool
	// standsIn is set if the client asked for the cluster itself.
	standsIn bool
	// reached are the clusters that such a client may be for.
	reached []*Cluster
}

// plan decides, once the hello has been read. isProxyName says whether the proxy's own certificate has its name.
func (t *Table) plan(to target, isProxyName bool) plan {
	meant := t.meant(to)
	reached := filter(meant, func(c *Cluster) bool { return c.isReachedBy(to) })
	expectsProxy := func(c *Cluster) bool { return c.ProxyName != "" && inHello(c.ProxyName) == to.serverName }
	switch {
	case !to.mark.IsZero(), slices.ContainsFunc(meant, expectsProxy) && (to.tag != "" || !t.Others):
		return plan{ends: true}
	case (isProxyName || to.serverName == "") && !t.mayPass(to, meant), isProxyName && reached == nil:
		// A hello has no name for an IP address, so this may be a client of either. The proxy's own come first.
		return plan{ends: true, canPass: t.sources(to) != nil, reached: reached}
	}
	p := plan{canPass: true, standsIn: true, reached: reached}
	known := t.sources(to)
	if known != nil {
		chosen := known[max(0, slices.IndexFunc(known, func(c *Cluster) bool { return c.Issuer != nil }))]
		p.ends, p.issuer, p.name = obstacleTo(chosen, known) == nil, chosen.Issuer, chosen.ServerName
	}
	return p
}

// sources returns the clusters whose configs a client that asked for the cluster itself may be using. A kubeconfig
// that only the proxy reads is none.
func (t *Table) sources(to target) []*Cluster {
	return filter(t.meant(to), func(c *Cluster) bool {
		return c.isReachedBy(to) && (c.Secret != "" || c.wouldTrustCluster())
	})
}

// obstacleTo returns one of the clusters whose clients can't be served like those of c, which is among them, or nil.
// A hello doesn't say which Secret it came from, so one certificate must do for all.
func obstacleTo(c *Cluster, all []*Cluster) *Cluster {
	for _, other := range all {
		sameIssuer := c.Issuer == nil || other.Issuer == nil || c.Issuer == other.Issuer
		if !other.isAttached() || !sameIssuer || !cabundle.Equal(c.CA, other.CA) {
			return other
		}
	}
	return nil
}

// whyPassed is what plan does to the cluster's own clients.
func (t *Table) whyPassed(c *Cluster) status.PassedThrough {
	if !c.isAttached() || c.IsTagged {
		return c.Passed
	}
	to := target{address: c.Address, serverName: inHello(c.ServerName)}
	if other := obstacleTo(c, t.sources(to)); other != nil {
		return status.PassedThrough{
			Reason: status.PassSharedAddress,
			Detail: fmt.Sprintf("cluster %q has the same address, and has other CAs or is not attached", other.Name),
		}
	}
	return c.Passed
}

// via returns the cluster whose own forward proxy a relay must take, or nil for the environment's way.
// It reports false if that would be a guess.
func (t *Table) via(to target) (_ *Cluster, isSure bool) {
	meant := t.meant(to)
	hasNoProxy := func(c *Cluster) bool { return c.Proxy == nil }
	if to.tag == "" && (t.Others || slices.ContainsFunc(meant, hasNoProxy)) {
		return nil, true
	}
	first := meant[0]
	if slices.ContainsFunc(meant, func(c *Cluster) bool { return fmt.Sprint(c.Proxy) != fmt.Sprint(first.Proxy) }) {
		return nil, false
	}
	if first.Proxy == nil {
		return nil, true
	}
	return first, true
}

// filter returns nil if nothing is kept.
func filter(all []*Cluster, keep func(*Cluster) bool) (kept []*Cluster) {
	for _, c := range all {
		if keep(c) {
			kept = append(kept, c)
		}
	}
	return kept
}
