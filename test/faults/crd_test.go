package faults_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func schemaWith(fields bed.Map) bed.Map {
	spec := bed.Map{"type": "object", "properties": fields.With(bed.Map{"value": bed.Map{"type": "string"}})}
	return bed.Map{"type": "object", "properties": bed.Map{"spec": spec}}
}

func servedVersion(name string, schema bed.Map) bed.Map {
	return bed.Map{"name": name, "served": true, "storage": name == "v1", "schema": bed.Map{"openAPIV3Schema": schema}}
}

// forBothRights runs a test with a proxy that may read CRDs, and with one that may read only the custom resource
// and the APIServices, which show that it is not aggregated. The first runs again with the consumer as the owner.
func forBothRights(t *testing.T, test func(*rig, bed.CRD), args ...string) {
	t.Parallel()
	for name, c := range map[string]struct {
		readsCRDs bool
		sharing   string
	}{"may read CRDs": {true, atOnce}, "may not": {false, atOnce}, "owned": {true, owned}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := bed.Shared(t)
			r := &rig{t: t, direct: cluster.Client(bed.Admin), requests: relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})}
			crd, user := r.direct.CreateCRD(bed.CRD{Schema: schemaWith(bed.Map{})}), bed.Reader
			if !c.readsCRDs {
				user = cluster.NewUser()
				r.direct.Grant(user, "", bed.Allow(crd.Plural+"."+crd.Group, "list", "watch"),
					bed.Allow("apiservices.apiregistration.k8s.io", "list", "watch"))
			}
			r.proxy = bed.StartProxyWith(t, bed.ProxyOptions{
				Kubeconfig: bed.Kubeconfig(t, bed.KubeContext{Name: "test", Endpoint: r.requests.Endpoint, User: user}),
				Args:       append([]string{"--max-backoff=500ms", c.sharing}, args...),
			})
			r.namespace, r.client = r.direct.NewNamespace(), r.proxy.Client(bed.Admin)
			r.direct.Create(crd.Path(r.namespace), crd.Object("a", "first"))
			test(r, crd)
		})
	}
}

// watchCustom opens a shared watch of a custom resource.
func (r *rig) watchCustom(crd bed.CRD, namespace string) *bed.Watch {
	r.t.Helper()
	path := crd.Path(namespace)
	w := r.client.Watch(from(path, r.cached(path).Metadata.ResourceVersion))
	expect(r.t, "the source", w.Source(), "cache")
	r.waitWatching(crd.Plural)
	return w
}

func TestACRDsNewDefaultEndsWatchersAndReachesTheCache(t *testing.T) {
	forBothRights(t, func(r *rig, crd bed.CRD) {
		path := crd.Path(r.namespace)
		fields := bed.Map{}
		for i, field := range []string{"quietly", "withAWrite"} {
			w := r.watchCustom(crd, r.namespace)
			fields[field] = bed.Map{"type": "string", "default": "new"}
			r.direct.Patch(crd.DefinitionPath(), bed.Map{"spec": bed.Map{"versions": []bed.Map{servedVersion("v1", schemaWith(fields))}}})
			if field == "withAWrite" {
				// After a write in the next second, the server accepts a resume and nothing shows the edit.
				r.direct.Create(path, crd.Object("b", "first"))
			}

			expectError(r.t, w, http.StatusGone, "CRD")
			got, want := r.cached(path), r.direct.List(path)
			if !reflect.DeepEqual(got.Items, want.Items) || !strings.Contains(string(got.Items[0].Raw), field) {
				r.t.Errorf("the cache has %s\nthe server has %s", got.Items[0].Raw, want.Items[0].Raw)
			}
			expect(r.t, "resets for content", r.resets("cause=content"), i+1)
		}
	})
}

func TestACRDsEditThatChangesNoObjectLeavesWatchersOpen(t *testing.T) {
	forBothRights(t, func(r *rig, crd bed.CRD) {
		w := r.watchCustom(crd, r.namespace)
		schema := schemaWith(bed.Map{"optional": bed.Map{"type": "string"}})
		r.direct.Patch(crd.DefinitionPath(), bed.Map{"spec": bed.Map{"versions": []bed.Map{servedVersion("v1", schema)}}})
		bed.WaitFor(r.t, "the stream has listed again", true, func() bool {
			return r.proxy.Metrics().Sum("watchproxy_upstream_lists_total", "cause=definition") > 0
		})
		r.direct.Create(crd.Path(r.namespace), crd.Object("b", "first"))
		w.Expect(bed.Added, "b")
	})
}

func TestADeletedCRDGivesDeletesAndAnEndAndCanReturnWithAnotherScope(t *testing.T) {
	forBothRights(t, func(r *rig, crd bed.CRD) {
		cursor := r.watchCustom(crd, "")
		inNamespace := r.watchCustom(crd, r.namespace)
		r.direct.Delete(crd.DefinitionPath())
		for _, w := range []*bed.Watch{cursor, inNamespace} {
			expect(r.t, "the last events", expectCleanEnd(r.t, w), "DELETED a")
		}
		bed.WaitFor(r.t, "the CRD's status", http.StatusNotFound, func() int { return ask(r.t, r.direct, crd.DefinitionPath()).Code })
		expect(r.t, "the answer to a retry", ask(r.t, r.client, from(crd.Path(""), "")).Code, http.StatusNotFound)

		crd.ClusterScoped = true
		r.direct.CreateCRD(crd)
		w := r.watchCustom(crd, "")
		r.direct.Create(crd.Path(""), crd.Object("b", "first"))
		w.Expect(bed.Added, "b")
		expect(r.t, "the answer at the old scope", ask(r.t, r.client, crd.Path(r.namespace)).Code, ask(r.t, r.direct, crd.Path(r.namespace)).Code)
	}, "--not-found-timeout=2s")
}

func TestACRDThatReturnsWithAnotherScopeBeforeThe404IsBelievedEndsItsWatchers(t *testing.T) {
	forBothRights(t, func(r *rig, crd bed.CRD) {
		old := r.watchCustom(crd, "")
		r.direct.Delete(crd.DefinitionPath())
		bed.WaitFor(r.t, "the resource's status", http.StatusNotFound, func() int { return ask(r.t, r.direct, crd.Path("")).Code })
		crd.ClusterScoped = true
		r.direct.CreateCRD(crd)
		expect(r.t, "the last events", expectCleanEnd(r.t, old), "DELETED a")
		r.watchCustom(crd, "")
		expect(r.t, "the answer at the old scope", ask(r.t, r.client, crd.Path(r.namespace)+"?resourceVersion=0").Code, http.StatusNotFound)
	}, "--not-found-timeout=10m", atOnce) // an owner just goes on at the same path
}

func TestADedicatedWatchOfADeletedCRDGivesDeletesAndAnEnd(t *testing.T) {
	r := newRig(t, "--no-cache=*.*.example.com", "--not-found-timeout=1s")
	crd := r.direct.CreateCRD(bed.CRD{})
	r.direct.Create(crd.Path(r.namespace), crd.Object("a", "first"))
	w := r.client.Watch(crd.Path(""))
	expect(t, "the source", w.Source(), "dedicated")
	r.direct.Delete(crd.DefinitionPath())
	expect(t, "the events", expectCleanEnd(t, w), "ADDED a, DELETED a")
}

func TestAWatchOnACRDOfAMomentAgoWorksAndIsShared(t *testing.T) {
	r := newRig(t)
	crd := r.direct.PostCRD(bed.CRD{})
	var w *bed.Watch
	bed.Eventually(t, func() (err error) {
		w, err = r.client.TryWatch(crd.Path(""))
		bed.Check(t, err)
		if w.Code == http.StatusTooManyRequests && w.Header.Get("Retry-After") == "" {
			t.Errorf("the server's Retry-After was lost: %v", w.Err())
		}
		return w.Err()
	})
	r.direct.Create(crd.Path(r.namespace), crd.Object("a", "first"))
	w.Expect(bed.Added, "a")
	bed.WaitFor(t, "watchers on the cache", 1, func() int {
		r.direct.Patch(crd.Path(r.namespace)+"/a", crd.Object("a", bed.UniqueName("value")))
		return watchers(r.proxy, "cache")
	})
}

// startConverter returns the clientConfig of a conversion webhook that changes only apiVersion, and fails while it is down.
func startConverter(t *testing.T, down *atomic.Bool) bed.Map {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review struct {
			Request struct {
				UID, DesiredAPIVersion string
				Objects                []bed.Map
			}
		}
		if down.Load() || json.NewDecoder(r.Body).Decode(&review) != nil {
			http.Error(w, "down", http.StatusBadGateway)
			return
		}
		for _, object := range review.Request.Objects {
			object["apiVersion"] = review.Request.DesiredAPIVersion
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(bed.Map{ // The server may be gone.
			"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview",
			"response": bed.Map{"uid": review.Request.UID, "convertedObjects": review.Request.Objects, "result": bed.Map{"status": "Success"}},
		})
	}))
	t.Cleanup(server.Close)
	return bed.Map{"url": server.URL, "caBundle": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})}
}

func TestADeadConversionWebhookFailsOnlyItsKindByNameUntilItIsBack(t *testing.T) {
	r := newRig(t)
	var down atomic.Bool
	crd := r.direct.CreateCRD(bed.CRD{})
	r.direct.Patch(crd.DefinitionPath(), bed.Map{"spec": bed.Map{
		"versions":   []bed.Map{servedVersion("v1", crd.Schema), servedVersion("v2", crd.Schema)},
		"conversion": bed.Map{"strategy": "Webhook", "webhook": bed.Map{"clientConfig": startConverter(t, &down), "conversionReviewVersions": []string{"v1"}}},
	}})
	converted := bed.Collection(crd.Group+"/v2", crd.Plural, "")
	r.direct.Create(crd.Path(r.namespace), crd.Object("a", "first"))
	r.cached(converted)
	informer := r.client.Reflect(converted)
	cursor, own := r.watchBoth()

	down.Store(true)
	r.direct.Create(crd.Path(r.namespace), crd.Object("b", "first"))
	bed.Eventually(t, func() error {
		response := ask(t, r.client, converted)
		if response.Code == http.StatusOK {
			t.Fatalf("a list that the server can't make was answered with %s", response.Body)
		}
		if !strings.Contains(string(response.Body), "conversion webhook for "+crd.Group) {
			return fmt.Errorf("the webhook is not named in %s", response.Body)
		}
		return nil
	})
	r.expectSame(cursor, own)

	down.Store(false)
	r.cached(converted)
	informer.WaitConverged(r.direct)
}
