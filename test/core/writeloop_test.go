package core_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

const (
	resourceLimit, objectLimit = 8, 4
	secretValue                = "c3dvcmRmaXNo"
)

func (f *fixture) proxyForLoops(action string) *bed.Proxy {
	return bed.StartProxy(f.t, f.Endpoint, "--write-loop="+action, "--access-log", "--log-level=debug",
		fmt.Sprint("--write-loop-resource-limit=", resourceLimit), fmt.Sprint("--write-loop-object-limit=", objectLimit))
}

// copySecrets is a controller that creates a Secret for each one that it sees. It returns the answers to n of its writes, or to those up to a refusal.
func (f *fixture) copySecrets(client *bed.Client, n int) (answers []*bed.Response) {
	watch := client.Watch(f.secrets)
	f.admin.Create(f.secrets, named("seed"))
	for len(answers) < n && (len(answers) == 0 || answers[len(answers)-1].Err() == nil) {
		duplicate := named(watch.Next().Object.Name + "-copy").With(bed.Map{"data": bed.Map{"key": secretValue}})
		answers = append(answers, client.Do(http.MethodPost, f.secrets, duplicate))
	}
	return answers
}

func passesQuietly(t *testing.T, responses ...*bed.Response) {
	t.Helper()
	for _, response := range responses {
		if response.Err() != nil || response.Header.Get("Warning") != "" {
			t.Errorf("a write got %d with the warning %q: %.300s", response.Code, response.Header.Get("Warning"), response.Body)
		}
	}
}

func TestAWriteLoopIsNamedAndBrakedIfAsked(t *testing.T) {
	for _, action := range []string{"report", "brake"} {
		t.Run(action, func(t *testing.T) {
			f := newFixture(t)
			proxy := f.proxyForLoops(action)
			copier := f.admin.NewServiceAccount(f.namespace, "copier") // which old servers can name too
			f.admin.Grant(copier, f.namespace, bed.Allow("secrets", "*"), bed.Allow("configmaps", "create"))
			client, brakes := proxy.Client(copier), action == "brake"

			answers := f.copySecrets(client, resourceLimit+2)
			passesQuietly(t, answers[:resourceLimit]...)
			for _, answer := range answers[resourceLimit:] {
				bed.Contains(t, answer.Header.Get("Warning"), copier.Name, "secrets", f.namespace)
			}
			created, last := resourceLimit+2, answers[resourceLimit+1]
			if brakes {
				created--
				isStatus(t, last, http.StatusTooManyRequests, copier.Name, "secrets")
				waitMetric(t, proxy, 1, "watchproxy_writes_braked_total", "resource=secrets")
			}
			if got := len(client.List(f.secrets).Items) - 1; got != created || (last.Header.Get("Retry-After") != "") != brakes {
				t.Errorf("%d copies were made, want %d; the last answer has %v", got, created, last.Header)
			}
			passesQuietly(t,
				client.Do(http.MethodPost, f.configMaps, named("another-resource")),
				client.Do(http.MethodPost, f.secrets+"?dryRun=All", named("dry-run")),
				proxy.Client(bed.Admin).Do(http.MethodPost, f.secrets, named("another-consumer")))

			bed.Contains(t, proxy.WaitLog("write loop"), copier.Name, `"resource":"secrets"`, f.namespace)
			waitMetric(t, proxy, 1, "watchproxy_write_loops_total", "resource=secrets")
			loops := reportOf(proxy).WriteLoops
			if len(loops) != 1 || loops[0].User != copier.Name || loops[0].Resource != "secrets" ||
				!slices.Equal(loops[0].Namespaces, []string{f.namespace}) || loops[0].Braked != brakes {
				t.Errorf("the status has %+v", loops)
			}
			if log := proxy.Log(); strings.Contains(log, secretValue) || strings.Count(log, "write loop:") != 1 {
				t.Errorf("the log has a body, or the loop more than once:\n%s", log)
			}
		})
	}
}

func TestWithWriteLoopOffNothingIsCounted(t *testing.T) {
	f := newFixture(t)
	proxy := f.proxyForLoops("off")
	passesQuietly(t, f.copySecrets(proxy.Client(bed.Admin), resourceLimit+2)...)
	if loops := reportOf(proxy).WriteLoops; len(loops) > 0 {
		t.Errorf("the status has %+v", loops)
	}
}

func TestOneObjectCanLoopButDryRunsReviewsAndLeasesCannot(t *testing.T) {
	f := newFixture(t)
	proxy := f.proxyForLoops("brake")
	client, object := proxy.Client(bed.Admin), f.configMaps+"/hot"
	leases := bed.Collection("coordination.k8s.io/v1", "leases", f.namespace)
	f.admin.Create(f.configMaps, named("hot"))
	f.admin.Create(leases, named("leader"))
	review := bed.Map{"spec": bed.Map{"resourceAttributes": bed.Map{"verb": "get", "resource": "pods"}}}
	pods := bed.Collection("v1", "pods", f.namespace)
	f.admin.Create(pods, bed.Map{"metadata": bed.Map{"name": "pod"}, "spec": bed.Map{"containers": []bed.Map{{"name": "c", "image": "none"}}}})
	eviction := bed.Map{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": bed.Map{"name": "pod"}, "deleteOptions": bed.Map{"dryRun": []string{"All"}}}
	// DeleteOptions{DryRun: ["All"]}, as client-go sends it.
	const protobufDryRun = "k8s\x00\x0a\x13\x0a\x02v1\x12\x0dDeleteOptions\x12\x05\x2a\x03All"

	for i := range resourceLimit + 2 {
		passesQuietly(t,
			client.Do(http.MethodPatch, leases+"/leader", bed.Map{"spec": bed.Map{"leaseTransitions": i}}),
			client.Do(http.MethodPost, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review),
			client.Do(http.MethodPatch, object+"?dryRun=All", bed.ConfigMap("hot", fmt.Sprint(i))),
			client.Do(http.MethodPost, pods+"/pod/eviction", eviction),
			client.Do(http.MethodDelete, object, bed.Map{"dryRun": []string{"All"}}),
			client.With("Content-Type", "application/vnd.kubernetes.protobuf").Do(http.MethodDelete, object, protobufDryRun))
	}
	patch := func() *bed.Response {
		return client.Do(http.MethodPatch, object, bed.ConfigMap("hot", bed.UniqueName("value")))
	}
	for range objectLimit {
		passesQuietly(t, patch())
	}
	bed.Contains(t, patch().Header.Get("Warning"), f.namespace+"/hot")
	isStatus(t, patch(), http.StatusTooManyRequests, f.namespace+"/hot")
	if loops := reportOf(proxy).WriteLoops; len(loops) != 1 || loops[0].Object != f.namespace+"/hot" {
		t.Errorf("the status has %+v", loops)
	}
}
