package attach

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/watchproxy/watchproxy/internal/clustersecret"
	"github.com/watchproxy/watchproxy/internal/kube"
)

// Shared is a proxy that the Secrets name by its URL, where a sidecar is found by HTTPS_PROXY.
type Shared struct {
	URL *url.URL
	// Check attaches only the clusters that the proxy is seen to serve.
	Check bool
	// Follows says, where there is no check, whether the proxy is known to follow the namespace's Secrets.
	Follows bool
	// Own returns the CA and a name of the proxy's own certificate. Those are for a proxy that doesn't follow the
	// Secrets, and so lacks the key of the CA beside them.
	Own func() (clustersecret.Proxy, error)
}

// Attach adds the namespace's CA to each Secret, and the URL of shared unless that is nil.
func (f Fleet) Attach(ctx context.Context, shared *Shared) (Moved, error) {
	all, outcomes, err := f.read(ctx)
	if err != nil {
		return Moved{}, err
	}
	ca, err := findAuthority(all)
	if ca == nil {
		ca, err = newAuthority(f.Namespace)
	}
	if err != nil {
		return Moved{}, err
	}
	a := attacher{Fleet: f, all: all, shared: shared}
	if a.ca, err = ca.certificate(); err != nil {
		return Moved{}, err
	}
	if shared != nil {
		a.own = sync.OnceValues(shared.Own)
		if !shared.Check && !shared.Follows {
			if _, err := a.own(); err != nil {
				return Moved{}, err
			}
		}
	}
	planned := slices.Clone(outcomes)
	each(planned, func(o *Outcome) error { return a.plan(ctx, o) })

	moved, before := Moved{Outcomes: planned}, ca.Choices[f.Format.Command]
	if slices.ContainsFunc(planned, func(o Outcome) bool { return o.needsAuthority }) {
		lifts := slices.ContainsFunc(planned, func(o Outcome) bool { return before.HasDetached(o.Secret.Name) })
		ca.choose(f, planned, true)
		if f.DryRun && (ca.isNew() || lifts || before.Secrets == nil && !before.All) {
			moved.Authority = ca.next()
		}
		if !f.DryRun {
			err = ca.save(ctx, f.Client)
		}
	}
	if kube.Code(err) == http.StatusForbidden && shared != nil { // the right to patch cluster Secrets is enough for this
		a.lacksAuthority, moved.Outcomes, err = true, outcomes, nil
		each(outcomes, func(o *Outcome) error { return a.plan(ctx, o) })
	}
	if err != nil {
		return Moved{}, err
	}
	f.apply(ctx, moved.Outcomes, Attached)
	return moved, nil
}

// attacher plans the edits of one Attach.
type attacher struct {
	Fleet
	all []clustersecret.Secret
	// ca is the namespace's certificate, and lacksAuthority is set if its Secret can't be written.
	ca             []byte
	lacksAuthority bool
	shared         *Shared
	own            func() (clustersecret.Proxy, error)
}

func (a attacher) plan(ctx context.Context, o *Outcome) error {
	if clustersecret.IsInCluster(&o.Secret) {
		o.Result, o.Note = Unchanged, "Argo CD's own cluster, which a sidecar covers with no Secret"
		if a.shared != nil {
			o.Result, o.Note = Direct, "Argo CD's own cluster, which it reaches with its pod's CA"
		}
		return nil
	}
	access, err := a.Format.Access(&o.Secret)
	if err == nil {
		err = checkMovable(&access)
	}
	switch {
	case err != nil:
		return err
	case a.shared != nil:
		return a.planShared(ctx, o, &access)
	}
	return a.planSidecar(o, &access)
}

func (a attacher) planSidecar(o *Outcome, access *clustersecret.Access) (err error) {
	proxy, added := clustersecret.Proxy{CA: a.ca}, access.Added
	switch {
	case added.Tag != "": // a bare API must not lose its URL to a command that is meant for the others
		proxy.URL, o.Note = added.ProxyURL, "it keeps its --proxy-url until it is detached"
		if added.ServerName != "" {
			o.Result = Unchanged
			return nil
		}
	case access.Cluster.ProxyURL != "":
		return errors.New("it has a proxy URL of its own, which wins over HTTPS_PROXY")
	case added.IsVersion1:
		o.Note = "it no longer names " + added.ProxyURL
	case access.Cluster.InsecureSkipTLSVerify:
		o.Note = "it is insecure, so it trusts the proxy as it is"
	case len(access.Cluster.CertificateAuthorityData) == 0:
		o.Note = "it trusts the system's CAs, which the sidecar joins"
	}
	o.needsAuthority = true
	o.edit, err = a.Format.Attach(&o.Secret, proxy)
	return err
}

func (a attacher) planShared(ctx context.Context, o *Outcome, access *clustersecret.Access) (err error) {
	follows := a.shared.Follows
	if a.shared.Check {
		if follows, err = ask(ctx, a.shared.URL, &o.Secret, access); err != nil {
			return err
		}
	}
	proxy := clustersecret.Proxy{CA: a.ca, URL: a.shared.URL.String()}
	if o.needsAuthority = follows && !a.lacksAuthority; !o.needsAuthority {
		proxy, err = a.own()
		err = cmp.Or(err, checkUncontested(&access.Cluster, a.all))
	}
	hasSystemRoots := len(access.Cluster.CertificateAuthorityData) == 0 && !access.Cluster.InsecureSkipTLSVerify
	if plugin := access.User.Exec; plugin != nil && plugin.ProvideClusterInfo && (!o.needsAuthority || hasSystemRoots) {
		return errors.New("by provideClusterInfo, its plugin would be told the proxy's name or CA in place of the cluster's")
	}
	if err == nil {
		o.edit, err = a.Format.Attach(&o.Secret, proxy)
	}
	if err != nil || !a.shared.Check {
		return err
	}
	if access.User.Exec != nil {
		o.Note = "checked without its plugin"
	}
	return try(ctx, proxy, &o.Secret, access)
}

func checkMovable(access *clustersecret.Access) error {
	server, err := url.Parse(access.Cluster.Server)
	switch {
	case err != nil || server.Scheme != "https" || server.Hostname() == "":
		return errors.New("its server is not an https URL")
	case server.User != nil:
		return errors.New("its server's URL has a user in it, which the proxy refuses")
	case access.Cluster.CertificateAuthority != "":
		return errors.New("its certificate-authority names a file")
	case access.HasTwoCredentials():
		return errors.New("it has both a client certificate and another credential; keep one")
	case access.HasNoCredential():
		return errors.New("it has no credential")
	}
	return nil
}

// checkUncontested is for a proxy that may know a cluster only by its URL.
func checkUncontested(c *clientcmdapi.Cluster, all []clustersecret.Secret) error {
	for i := range all {
		if clustersecret.FormatOf(&all[i]) != clustersecret.ArgoCD {
			continue
		}
		access, err := clustersecret.ArgoCD.Access(&all[i])
		other := &access.Cluster
		same := other.ProxyURL == c.ProxyURL && other.TLSServerName == c.TLSServerName &&
			other.InsecureSkipTLSVerify == c.InsecureSkipTLSVerify &&
			bytes.Equal(bytes.TrimSpace(other.CertificateAuthorityData), bytes.TrimSpace(c.CertificateAuthorityData))
		if err == nil && other.Server == c.Server && !same {
			return fmt.Errorf("%s has the same URL with another CA or proxy", &all[i])
		}
	}
	return nil
}
