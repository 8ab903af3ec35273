package cluster

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// Spec says how to reach one cluster. ForConfig describes how each field of Config is used.
type Spec struct {
	// Name is what messages call the cluster.
	Name   string
	Config *rest.Config
	// UserName is what messages call a token or password, such as a kubeconfig's name for it. It is optional.
	UserName string
	// Secret is NAMESPACE.NAME of the Secret that Config was read from, if any. A token that was issued for
	// one Secret's cluster is good for no other's.
	Secret string
	// Endpoints are the https URLs of the cluster's API servers. If there are any, requests go to one of them
	// in place of Config's Host, which still names the cluster. Each must pass Config's check of certificates.
	Endpoints []string
}

// Validate returns the error that New would. It reads the files that Config names, and runs no plugin.
func (s Spec) Validate() error {
	_, p, err := s.parse()
	if err != nil {
		return err
	}
	_, err = p.read(material{})
	return err
}

// destination is where a Spec's requests go.
type destination struct {
	// named is the config's server.
	named endpoint
	// inPlace are used instead of it, if there are any.
	inPlace []endpoint
}

func (s Spec) parse() (destination, *profile, error) {
	if err := checkSupported(s.Config); err != nil {
		return destination{}, nil, err
	}
	server, userinfo, err := endpointOf(s.Config)
	if err != nil {
		return destination{}, nil, diagnosis.BadKubeconfig(err)
	}
	p, err := profileOf(s.Config, userinfo)
	if err != nil {
		return destination{}, nil, diagnosis.BadKubeconfig(err)
	}
	p.userName = s.UserName
	inPlace, err := s.endpointsFor(server, p)
	return destination{named: server, inPlace: inPlace}, p, err
}

// endpointsFor returns copies of the server that differ from it only in their address.
func (s Spec) endpointsFor(server endpoint, p *profile) ([]endpoint, error) {
	bad := func(cause, cure string) ([]endpoint, error) {
		return nil, &diagnosis.Problem{Kind: diagnosis.Kubeconfig, Cause: cause, Cure: cure}
	}
	// Under the system's CAs, any host could prove its own name.
	vouched := server.url.Scheme == "https" && !p.insecure && (p.ca.isSet() || server.serverName != "")
	if len(s.Endpoints) > 0 && !vouched {
		return bad("endpoints get the cluster's tokens, and its kubeconfig gives no way to check their certificates",
			"Give it an https server with certificate-authority or tls-server-name, and no insecure-skip-tls-verify.")
	}
	var endpoints []endpoint
	for i, text := range s.Endpoints {
		u, err := url.Parse(text)
		if err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil || u.RawQuery+u.Fragment != "" {
			return bad(fmt.Sprintf("endpoint number %d is not a plain https URL", i+1), // it may hold a password
				"Write it like https://10.0.0.1:6443.")
		}
		if path := strings.TrimRight(u.Path, "/"); path != "" && path != server.url.Path {
			return bad(fmt.Sprintf("the endpoint %s has another path than the server %s", u, &server.url),
				"Leave the path out: every endpoint gets the server's.")
		}
		if slices.ContainsFunc(endpoints, func(e endpoint) bool { return e.url.Host == u.Host }) {
			return bad(fmt.Sprintf("the endpoint %s is given twice", u), "Name each API server once.")
		}
		e := server
		e.url.Host = u.Host
		endpoints = append(endpoints, e)
	}
	return endpoints, nil
}
