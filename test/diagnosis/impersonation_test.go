package diagnosis_test

import (
	"net/http"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func TestImpersonationIsOKOnlyWhenTheClusterNamesTheUser(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	gateway := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
	own := cluster.NewUser()
	cluster.Client(bed.Admin).Grant(own, "", bed.Read("pods"))
	config := kubeconfig(t, gateway.Endpoint, own)
	check := func() checked { return doctor(t, config, "--as=alice", "--resource=pods")["leaf"] }

	apply(t, cluster, check().has(t, "fault", "impersonation", own.Name, "alice").Manifest)
	bed.Eventually(t, func() error { return cluster.Client(own).As("alice").Probe("/version") })
	check().has(t, "ok", "", `may act as "alice"`)

	gateway.Use(relay.Answer(relay.Resource("selfsubjectreviews"), http.StatusNotFound))
	check().has(t, "note", "", `won't say whether the proxy acts as "alice"`)

	gateway.Use(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.Header.Del("Impersonate-User")
			next.ServeHTTP(w, r)
		})
	})
	check().has(t, "fault", "impersonation", own.Name, "Impersonate-*")
}
