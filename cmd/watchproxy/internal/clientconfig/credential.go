package clientconfig

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"golang.org/x/net/http/httpguts"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/statedir"
	"github.com/watchproxy/watchproxy/fleet"
	"github.com/watchproxy/watchproxy/internal/mark"
	"github.com/watchproxy/watchproxy/internal/token"
)

// openKeyring does nothing unless tokens were asked for.
func (r *rendering) openKeyring() (err error) {
	if r.User == "" && !r.AsProxy {
		return nil
	}
	for _, word := range append([]string{r.User}, r.Groups...) {
		if !httpguts.ValidHeaderFieldValue(word) {
			return fmt.Errorf("%q can't be impersonated: it has control characters", word)
		}
	}
	r.keyring, err = statedir.Keyring(r.options)
	if r.keyring == nil {
		return cmp.Or(err, errors.New("issued-tokens is false, so the proxy would refuse the token"))
	}
	return nil
}

// issue makes a token for just these clusters, so that a Secret that leaks opens no other.
func (r *rendering) issue(names ...string) (user clientcmdapi.AuthInfo, err error) {
	grant := token.Grant{User: r.User, Groups: r.Groups, Clusters: names, Expires: time.Now().Add(r.Duration)}
	grant.Marks = map[string]mark.Mark{}
	for _, name := range names {
		grant.Marks[name] = r.marks[name]
	}
	if user.Token, grant.ID, err = r.keyring.Issue(grant); err != nil {
		return user, err
	}
	who := "the proxy"
	if !r.AsProxy {
		who = fmt.Sprintf("%q", r.User)
	}
	where := fmt.Sprintf("cluster %q", names[0])
	if len(names) > 1 {
		where = fmt.Sprintf("clusters %q", names)
	}
	r.note("Issued token %s for %s, as %s, until %s. "+
		"To revoke it, give its ID to `watchproxy revoke`.",
		grant.ID, where, who, grant.Expires.UTC().Format(time.RFC3339))
	return user, nil
}

// keep returns the context's own credential, if the proxy can forward it.
func (r *rendering) keep(entry fleet.Entry) (clientcmdapi.AuthInfo, error) {
	user := entry.User
	switch {
	case user.ClientCertificate != "" || len(user.ClientCertificateData) > 0:
		return r.keepCertificate(entry)
	case !hasOtherCredential(user):
		r.note("Context %q has no credential; add the consumer's own, or use --as USER.", entry.Name)
	case user.TokenFile != "" && r.Format != FormatKubeconfig:
		r.note("The Secret for %q holds today's token, and won't follow when %s changes.", entry.Name, user.TokenFile)
	case entry.UserName == "":
		r.note("Context %q keeps the credential of %s.", entry.Name, entry.Origin)
	default:
		r.note("Context %q keeps the credential of its user %q.", entry.Name, entry.UserName)
	}
	user.ClientKey, user.ClientKeyData = "", nil
	return user, nil
}

// keepCertificate returns a user with a client certificate, where the proxy may be holding that very one.
func (r *rendering) keepCertificate(entry fleet.Entry) (clientcmdapi.AuthInfo, error) {
	user := entry.User
	switch {
	case r.ProxyURL == "" && !r.options.Proxy.AcceptClusterCertificates:
		return user, unusable(entry.Name, errors.New("it has a client certificate, which no proxy can forward "+
			"(if the proxy holds the same one, add --proxy-url or --accept-cluster-certificates)"))
	case hasOtherCredential(user):
		return user, unusable(entry.Name, errors.New("it has both a client certificate and another credential"))
	}
	r.note("Context %q keeps its client certificate, which works for as long as the proxy holds the same one.",
		entry.Name)
	return user, nil
}

func hasOtherCredential(user clientcmdapi.AuthInfo) bool {
	return user.Token+user.TokenFile+user.Username != "" || user.Exec != nil || user.AuthProvider != nil
}

// noteCopy speaks of a credential that the owner of its Secret may replace, as Cluster API does.
func (r *rendering) noteCopy(entry fleet.Entry) {
	if s := entry.Secret; s != nil && entry.User.Exec == nil {
		r.note("This is a copy of the credential in %s, and won't follow when that is rotated. "+
			"`watchproxy %s attach --namespace %s` copies none.", entry.Origin, s.Format.Command, s.Namespace)
	}
}
