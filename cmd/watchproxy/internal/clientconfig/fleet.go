package clientconfig

import (
	"strings"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/watchproxy/watchproxy/fleet"
	"github.com/watchproxy/watchproxy/internal/apipath"
)

// fleetContext is the name of the context that --fleet prints.
const fleetContext = "fleet"

// fleet prints one context, with one token that names all the entries.
func (r *rendering) fleet(entries []fleet.Entry) (Rendered, error) {
	var names []string
	for _, entry := range entries {
		if entry.Err != nil {
			r.Skipped = append(r.Skipped, Skipped{entry.Name, entry.Err})
		} else {
			names = append(names, entry.Name)
		}
	}
	if len(names) == 0 {
		return r.Rendered, nil
	}
	user, err := r.issue(names...)
	if err != nil {
		return Rendered{}, err
	}
	r.note("The fleet is read-only, but at each cluster's own path this token has all of its user's rights.")
	if len(names) == 1 {
		r.note("This fleet has one cluster; --all-contexts or more --context flags choose others.")
	}
	server := r.inView(strings.TrimRight(r.Server, "/") + apipath.FleetRoot)
	r.Content, err = Kubeconfig(Target{
		Name: fleetContext, User: user, Namespace: r.Namespace,
		Endpoint: clientcmdapi.Cluster{Server: server, CertificateAuthorityData: r.ca},
	})
	return r.Rendered, err
}

// inView returns the URL of the request's view of a cluster, or of the fleet.
func (r *rendering) inView(server string) string {
	if r.View == "" {
		return server
	}
	return server + "/views/" + r.View
}
