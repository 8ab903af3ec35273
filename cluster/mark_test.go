package cluster

import (
	"os"
	"testing"

	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"
)

func clusterAt(t *testing.T, host string, ca []byte, secret string) *Cluster {
	t.Helper()
	c, err := New(Spec{Config: &rest.Config{Host: host, TLSClientConfig: rest.TLSClientConfig{CAData: ca}}, Secret: secret}, Options{})
	must(t, err)
	t.Cleanup(c.Close)
	return c
}

// Marks are in users' files.
func TestAMarkIsMadeAsItAlwaysWas(t *testing.T) {
	ca, err := os.ReadFile("../cmd/watchproxy/internal/statedir/testdata/v1/ca.crt")
	must(t, err)
	const want = "f1ac3f5741-0a06fffaf3-0-35251cbdfd"
	if got := clusterAt(t, "https://Prod.test:443/a/?b=c", ca, "ns.prod").Mark(t.Context()).String(); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAMarkAllowsANewAddressOrANewCAButNoOtherCluster(t *testing.T) {
	one, _, err := certutil.GenerateSelfSignedCertKey("one", nil, nil)
	must(t, err)
	two, _, err := certutil.GenerateSelfSignedCertKey("two", nil, nil)
	must(t, err)
	printed := clusterAt(t, "https://a.test/c/1", one, "ns.a").Mark(t.Context())
	for what, c := range map[string]struct {
		served *Cluster
		want   bool
	}{
		"the same":                  {clusterAt(t, "https://A.test:443/c/1/", one, ""), true},
		"a new address":             {clusterAt(t, "https://b.test/c/1", one, "ns.a"), true},
		"a new CA":                  {clusterAt(t, "https://a.test/c/1", two, "ns.a"), true},
		"both":                      {clusterAt(t, "https://b.test/c/1", two, "ns.a"), false},
		"a gateway's other path":    {clusterAt(t, "https://a.test/c/2", one, ""), false},
		"another query":             {clusterAt(t, "https://a.test/c/1?west", one, ""), false},
		"a Secret that shares a CA": {clusterAt(t, "https://b.test/c/1", one, "ns.b"), false},
	} {
		if err := c.served.Premises(nil).CheckURL(t.Context(), printed); (err == nil) != c.want {
			t.Errorf("%s: got %v", what, err)
		}
	}
}
