package cluster

import (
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

func (s Spec) parse() (endpoint, *profile, error) {
	if err := checkSupported(s.Config); err != nil {
		return endpoint{}, nil, err
	}
	server, userinfo, err := endpointOf(s.Config)
	if err != nil {
		return endpoint{}, nil, diagnosis.BadKubeconfig(err)
	}
	p, err := profileOf(s.Config, userinfo)
	if err != nil {
		return endpoint{}, nil, diagnosis.BadKubeconfig(err)
	}
	p.userName = s.UserName
	return server, p, nil
}
