// Package shim_test runs the built proxy in front of a real API server from which a relay takes things away.
package shim_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

const aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json"

func TestMain(m *testing.M) { os.Exit(bed.RunTests(m)) }

// rig is a proxy, a relay and the shared cluster.
type rig struct {
	cluster *bed.Cluster
	link    *relay.HTTP
	proxy   *bed.Proxy
	// direct and proxied are the administrator's.
	direct, proxied *bed.Client
}

func start(t *testing.T, faults []relay.Middleware, args ...string) rig {
	t.Helper()
	cluster := bed.Shared(t)
	link := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
	link.Use(faults...)
	proxy := bed.StartProxy(t, link.Endpoint, args...)
	return rig{cluster, link, proxy, cluster.Client(bed.Admin), proxy.Client(bed.Admin)}
}

func expect(t *testing.T, what string, got *bed.Response, code int, source string) {
	t.Helper()
	if got.Code != code || source != "" && got.Source() != source {
		t.Fatalf("%s: got %d from %q, want %d from %q: %.300s", what, got.Code, got.Source(), code, source, got.Body)
	}
}

func expectText(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%.2000s", want, text)
		}
	}
}

// advertised reads discovery as a client does, and returns the verbs of each GROUP/VERSION/RESOURCE.
// A group version that is listed but can't be read has the verb "broken".
func advertised(t *testing.T, c *bed.Client, accept string) map[string][]string {
	t.Helper()
	type resource struct {
		Name, Resource string
		Verbs          []string
	}
	type version struct {
		GroupVersion, Version, Freshness string
		Resources                        []resource
	}
	found, legacy := map[string][]string{}, []string{}
	for _, root := range []string{"/api", "/apis"} {
		var doc struct {
			Versions []string
			Groups   []struct{ Versions []version }
			Items    []struct {
				Metadata struct{ Name string }
				Versions []version
			}
		}
		c.With("Accept", accept).Must("GET", root, nil).Decode(t, &doc)
		legacy = append(legacy, doc.Versions...)
		for _, group := range doc.Groups {
			for _, v := range group.Versions {
				legacy = append(legacy, v.GroupVersion)
			}
		}
		for _, group := range doc.Items {
			for _, v := range group.Versions {
				gv := strings.TrimPrefix(group.Metadata.Name+"/"+v.Version, "/")
				if v.Freshness == "Stale" {
					found[gv] = []string{"broken"}
				}
				for _, r := range v.Resources {
					found[gv+"/"+r.Resource] = r.Verbs
				}
			}
		}
	}
	for _, gv := range legacy {
		resp := c.Do("GET", strings.TrimSuffix(bed.Collection(gv, "", ""), "/"), nil)
		var list version
		if resp.Err() == nil {
			resp.Decode(t, &list)
		}
		if len(list.Resources) == 0 {
			found[gv] = []string{"broken"}
		}
		for _, r := range list.Resources {
			found[gv+"/"+r.Name] = r.Verbs
		}
	}
	return found
}

// waitAdvertised waits until both forms of discovery have one set of entries and lack the other.
func waitAdvertised(t *testing.T, c *bed.Client, present, absent []string) {
	t.Helper()
	for _, accept := range []string{aggregated, "application/json"} {
		bed.Eventually(t, func() error {
			found := advertised(t, c, accept)
			for _, name := range slices.Concat(present, absent) {
				if _, has := found[name]; has != slices.Contains(present, name) {
					return fmt.Errorf("%s is advertised: %v, as %s", name, has, accept)
				}
			}
			return nil
		})
	}
}
