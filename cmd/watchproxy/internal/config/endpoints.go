package config

import (
	"fmt"
	"net/url"

	"github.com/spf13/pflag"
)

const endpointKey = "endpoint"

// endpointFlag is not among the clusterFlags: at the top level it must never hold for every cluster.
func endpointFlag(target *[]string) *pflag.FlagSet {
	https := func(s string) error {
		u, err := url.Parse(s)
		return want(err == nil && u.Scheme == "https" && u.Hostname() != "", "a URL such as https://10.0.0.1:6443")
	}
	set := newFlagSet()
	declare(set, "Failover (per cluster, or for a sole cluster)", []declaration{{
		endpointKey, &list{target: target, kind: "URL", commas: true, check: https},
		"an API server to use in place of the kubeconfig's server; repeatable",
	}})
	return set
}

// Endpoints returns a cluster's endpoints. Those at the top level are for the cluster named sole.
func (o *Options) Endpoints(name, sole string) []string {
	own, hasOwn := o.endpoints[name]
	if name == sole && (o.endpointsGiven || !hasOwn) {
		return o.soleEndpoints
	}
	return own
}

// HasSoleEndpoints reports whether there are endpoints at the top level.
func (o *Options) HasSoleEndpoints() bool { return len(o.soleEndpoints) > 0 }

// CheckSole returns an error if there are endpoints at the top level, and it is unclear whose they are.
// The cluster named sole is the first that was served alone.
func (o *Options) CheckSole(served []string, sole string) error {
	if !o.HasSoleEndpoints() || len(served) == 0 || len(served) == 1 && served[0] == sole {
		return nil
	}
	err := fmt.Errorf("endpoint is for a sole cluster, and the served clusters are %q: "+
		"move it under clusters.NAME in the config file", served)
	if sole != "" {
		return fmt.Errorf("%w; until then it holds for %q alone", err, sole)
	}
	return err
}
