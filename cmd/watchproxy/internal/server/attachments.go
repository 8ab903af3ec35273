package server

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"

	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/statedir"
	"github.com/watchproxy/watchproxy/fleet"
	"github.com/watchproxy/watchproxy/internal/clustersecret"
	"github.com/watchproxy/watchproxy/internal/tunnel"
	"github.com/watchproxy/watchproxy/proxy"
	"github.com/watchproxy/watchproxy/status"
	"github.com/watchproxy/watchproxy/tls"
)

// attachments tells CONNECT what is served, and whom each cluster's clients trust. One goroutine at a time publishes.
type attachments struct {
	proxy *proxy.Proxy
	scope tunnel.Scope
	now   atomic.Pointer[published]
	// catcher is nil without --cluster-secrets, and home is then empty. It names the cluster that has the Secrets.
	catcher *catcher
	home    string
	// pod is the CA of --write-pod-trust, or nil.
	pod *tls.Authority

	// authorities are those of the namespaces, by their PEM. One that can't be used is nil.
	authorities map[string]*tls.Authority
	// inUse has each namespace in which a Secret has named the proxy.
	inUse map[string]bool
}

// published is the clusters at one time.
type published struct {
	table *tunnel.Table
	// secrets are by the clusters' names, and home is nil unless that cluster is served.
	secrets map[string]*clustersecret.State
	home    *rest.Config
	// lacking has the Secrets that would be served if they were attached again.
	lacking map[*clustersecret.State]bool
	// replaced is closed when there is a later one.
	replaced chan struct{}
}

func (s *server) newAttachments() (a *attachments, err error) {
	o := s.Options
	a = &attachments{
		proxy: s.proxy, scope: tunnel.Scope{Others: o.ConnectOthers, Namespaces: o.ClusterSecrets}, inUse: map[string]bool{},
	}
	if secrets := s.clusters.secrets; secrets != nil {
		a.catcher, a.home = newCatcher(secrets.client(), &a.now), secrets.home.Name()
	}
	if o.WritePodTrust != "" {
		a.pod, err = statedir.Dir(o.StateDir).Authority()
	}
	return a, err
}

func (a *attachments) Table() *tunnel.Table { return a.now.Load().table }

func (a *attachments) CheckTunnel(address string) error { return a.proxy.CheckTunnel(address) }

func (a *attachments) CatchUp(ctx context.Context, address string) {
	if a.catcher != nil {
		a.catcher.catchUp(ctx, address)
	}
}

// publish is called once the proxy serves the entries.
func (a *attachments) publish(entries []fleet.Entry) {
	a.learn(entries)
	next := &published{
		secrets: map[string]*clustersecret.State{}, lacking: map[*clustersecret.State]bool{}, replaced: make(chan struct{}),
	}
	var clusters []*tunnel.Cluster
	for _, e := range entries {
		c := routeOf(e)
		switch {
		case c == nil:
			continue
		case e.Secret != nil:
			next.secrets[e.Name] = e.Secret
			a.describe(c, e.Secret)
			next.lacking[e.Secret] = c.IsDirect && (c.Passed.Reason == status.PassNotAttached || c.Passed.Reason == status.PassNoCA)
		case e.Name == a.home && a.pod != nil:
			next.home, c.Issuer = e.Config, a.pod
		case e.Name == a.home && a.scope.Others:
			c.IsDirect = true
		}
		clusters = append(clusters, c)
	}
	next.table = tunnel.NewTable(clusters, a.scope)
	if last := a.now.Swap(next); last != nil {
		close(last.replaced)
	}
}

func (a *attachments) learn(entries []fleet.Entry) {
	last := a.authorities
	a.authorities = map[string]*tls.Authority{}
	for _, e := range entries {
		if e.Secret == nil {
			continue
		}
		if e.Secret.Access.Added.ProxyURL != "" {
			a.inUse[e.Secret.Namespace] = true
		}
		if ca := e.Secret.Authority; ca != nil {
			pem := string(ca.PEM)
			if a.authorities[pem] = cmp.Or(a.authorities[pem], last[pem]); a.authorities[pem] == nil {
				a.authorities[pem], _ = tls.ParseAuthority(ca.PEM) // its clusters' status says that it is missing
			}
		}
	}
}

// routeOf returns nil for an entry that no CONNECT can be for.
func routeOf(e fleet.Entry) *tunnel.Cluster {
	if e.Config == nil {
		return nil
	}
	server, _, err := rest.DefaultServerUrlFor(e.Config)
	if err != nil || server.Scheme != "https" {
		return nil
	}
	c := &tunnel.Cluster{
		Name: e.Name, Address: tunnel.AddressOf(server), ServerName: cmp.Or(e.Config.ServerName, server.Hostname()),
		CA: e.Config.CAData,
	}
	if e.Config.Proxy != nil {
		c.Proxy, _ = e.Config.Proxy(&http.Request{URL: &url.URL{}}) // these sources' proxies are fixed URLs
	}
	return c
}

// describe says whom a Secret's clients trust.
func (a *attachments) describe(c *tunnel.Cluster, s *clustersecret.State) {
	access, added := &s.Access, s.Access.Added
	c.Secret, c.Version, c.Tags = s.Namespace+"/"+s.Name, s.Version, []string{s.Tag, added.Tag}
	c.IsTagged = added.Tag != ""
	choice, isChosen := s.Choice()
	issuer, hasOwnCA := a.issuerOf(s), len(access.Cluster.CertificateAuthorityData) > 0
	isWanted := choice.Wants(s.Name) || c.IsTagged
	attach := "`watchproxy " + s.Format.Command + " attach --namespace " + s.Namespace + "`"
	notAttached := status.PassedThrough{Reason: status.PassNotAttached, Detail: "its Secret lacks the proxy's CA. Run " + attach}
	pass := func(reason status.PassReason, detail string) {
		c.IsDirect, c.Passed = true, status.PassedThrough{Reason: reason, Detail: detail}
	}
	switch {
	case added.ServerName != "":
		c.ProxyName = added.ServerName
		if added.CAs == nil && !added.IsVersion1 && !access.Cluster.InsecureSkipTLSVerify {
			c.Passed = notAttached
		}
	case issuer != nil && !hasOwnCA: // its clients trust nobody else
		c.Issuer = issuer
	case !isChosen && added.CAs == nil && !c.IsTagged:
		if s.Format == clustersecret.ArgoCD && a.inUse[s.Namespace] || a.scope.Others {
			c.Passed = notAttached
		}
	case choice.HasDetached(s.Name):
		pass(status.PassDetached, "it was detached")
	case c.Proxy != nil && !c.IsTagged:
		pass(status.PassOwnProxy, "its Secret has a proxy URL of its own, so its clients don't come here")
	case access.HasTwoCredentials(), access.HasNoCredential():
		pass(status.PassCredential, "its Secret has no credential, or a client certificate beside another. Give it one")
	case issuer != nil:
		c.Issuer = issuer
	case added.CAs != nil:
		pass(status.PassNoCA, "Secret "+clustersecret.AuthorityName+" lacks the key of the CA that it trusts. Run "+attach)
	case hasOwnCA || !isWanted:
		pass(notAttached.Reason, notAttached.Detail)
	case access.Cluster.InsecureSkipTLSVerify:
		c.IsInsecure = true
	case a.pod != nil:
		c.Issuer = a.pod
	default:
		pass(status.PassSystemRoots, "its Secret trusts only the system's CAs. Give the sidecar --write-pod-trust")
	}
}

// issuerOf returns the CA of a Secret's namespace if the Secret trusts it, and otherwise nil.
func (a *attachments) issuerOf(s *clustersecret.State) *tls.Authority {
	if s.Authority == nil {
		return nil
	}
	authority := a.authorities[string(s.Authority.PEM)]
	if authority == nil || !slices.ContainsFunc(s.Access.Added.CAs, authority.Is) {
		return nil
	}
	return authority
}
