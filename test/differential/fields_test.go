package differential_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
)

// selectable is a kind with two objects, "in" and "out". Each selector picks the first and not the second.
type selectable struct {
	kind
	in, out bed.Map
	// status is patched into "in" once the watches are open, for the selectors that need it. Only then do they pick it.
	status    bed.Map
	selectors string
}

func selectables(t *testing.T, namespace string, crd bed.CRD) []selectable {
	containers := []bed.Map{{"name": "main", "image": "none"}}
	template := bed.Map{"metadata": bed.Map{"labels": bed.Map{"a": "b"}}, "spec": bed.Map{"containers": containers}}
	job := bed.Map{"spec": bed.Map{"template": bed.Map{"spec": bed.Map{"containers": containers, "restartPolicy": "Never"}}}}
	controller := bed.Map{"spec": bed.Map{"template": template}}
	reference := bed.Map{"kind": "Pod", "namespace": namespace, "name": "p", "uid": "u", "apiVersion": "v1", "resourceVersion": "7", "fieldPath": "f"}
	referenced := func(label string) string {
		return strings.ReplaceAll("@.kind=Pod @.namespace="+namespace+",@.name=p @.uid=u @.apiVersion=v1 @.resourceVersion=7 @.fieldPath=f", "@", label)
	}
	other := bed.Map{"namespace": namespace, "name": "q"}
	news := func(word string, regarding bed.Map) bed.Map {
		return bed.Map{
			"regarding": regarding, "reason": word, "type": word, "action": "a", "eventTime": "2025-01-01T00:00:00.000000Z",
			"reportingController": "example.com/" + word, "reportingInstance": "i",
		}
	}
	_, key, _ := ed25519.GenerateKey(nil)
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	bed.Check(t, err)
	signedBy := func(signer string) bed.Map {
		request := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})
		return bed.Map{"spec": bed.Map{"signerName": signer, "request": request, "usages": []string{"client auth"}}}
	}
	slice := func(driver string, nodes bed.Map) bed.Map {
		return bed.Map{"spec": nodes.With(bed.Map{"driver": driver, "pool": bed.Map{"name": "p", "resourceSliceCount": 1}})}
	}
	ports := []bed.Map{{"port": 80}}
	hostNetwork := " spec.hostNetwork!=false"
	if assets.KubeVersion() < "1.28" {
		hostNetwork = ""
	}

	all := []selectable{{
		kind: kind{apiVersion: "v1", name: "Pod", resource: "pods"}, out: podBody,
		in: bed.Map{"spec": bed.Map{
			"containers": containers, "nodeName": "n", "restartPolicy": "Never", "schedulerName": "s", "serviceAccountName": "a", "hostNetwork": true,
		}},
		status: bed.Map{"phase": "Running", "podIP": "127.0.0.9"},
		selectors: "spec.nodeName=n spec.host=n spec.nodeName!= spec.restartPolicy=Never spec.schedulerName=s spec.serviceAccountName=a " +
			"status.phase=Running status.podIP=127.0.0.9 status.nominatedNodeName=,spec.nodeName==n" + hostNetwork,
	}, {
		kind: kind{apiVersion: "v1", name: "Node", resource: "nodes", clusterScoped: true},
		out:  bed.Map{"spec": bed.Map{"unschedulable": true}}, selectors: "spec.unschedulable=false",
	}, {
		kind: kind{apiVersion: "v1", name: "Secret", resource: "secrets"}, in: bed.Map{"type": "a/b"}, selectors: "type=a/b",
	}, {
		kind: kind{apiVersion: "v1", name: "ReplicationController", resource: "replicationcontrollers"}, in: controller, out: controller,
		status: bed.Map{"replicas": 300}, selectors: "status.replicas=300 status.replicas!=0",
	}, {
		kind: kind{apiVersion: "batch/v1", name: "Job", resource: "jobs"}, in: job, out: job,
		status: bed.Map{"succeeded": 1}, selectors: "status.successful=1 status.successful!=0",
	}, {
		kind: kind{apiVersion: "v1", name: "Event", resource: "events"}, out: bed.Map{"involvedObject": other, "source": bed.Map{"component": "c"}},
		in:        bed.Map{"involvedObject": reference, "reason": "r", "type": "Normal", "reportingComponent": "rc"},
		selectors: referenced("involvedObject") + " reason=r type=Normal reportingComponent=rc source=rc source!=c",
	}, {
		kind: kind{apiVersion: "events.k8s.io/v1", name: "Event", resource: "events"}, in: news("Normal", reference), out: news("Warning", other),
		selectors: referenced("regarding") + " reason=Normal type=Normal reportingController=example.com/Normal",
	}, {
		kind: kind{apiVersion: "certificates.k8s.io/v1", name: "CertificateSigningRequest", resource: "certificatesigningrequests", clusterScoped: true},
		in:   signedBy("example.com/a"), out: signedBy("example.com/b"), selectors: "spec.signerName=example.com/a",
	}}
	if oldServer {
		return all
	}
	return append(all, selectable{
		kind: kind{apiVersion: "v1", name: "Service", resource: "services"},
		in:   bed.Map{"spec": bed.Map{"type": "NodePort", "ports": ports}}, out: bed.Map{"spec": bed.Map{"clusterIP": "None"}},
		selectors: "spec.clusterIP!=None spec.type=NodePort",
	}, selectable{
		kind: kind{apiVersion: "resource.k8s.io/v1", name: "ResourceSlice", resource: "resourceslices", clusterScoped: true},
		in:   slice("a.example.com", bed.Map{"nodeName": "n"}), out: slice("b.example.com", bed.Map{"allNodes": true}),
		selectors: "spec.nodeName=n spec.driver=a.example.com",
	}, selectable{
		kind: kind{apiVersion: crd.APIVersion(), name: crd.Kind, resource: crd.Plural},
		in:   bed.Map{"spec": bed.Map{"text": "é", "flag": false, "number": int64(1) << 60}}, selectors: "spec.text=é spec.flag=false spec.flag!= spec.number=1152921504606846976",
	})
}

// selectableCRD has three selectable fields, and one that is not.
func selectableCRD(direct side) bed.CRD {
	properties := bed.Map{"text": bed.Map{"type": "string"}, "flag": bed.Map{"type": "boolean"}, "number": bed.Map{"type": "integer"}, "other": bed.Map{"type": "string"}}
	schema := bed.Map{"type": "object", "properties": bed.Map{"spec": bed.Map{"type": "object", "properties": properties}}}
	return direct.CreateCRD(bed.CRD{Schema: schema, SelectableFields: []string{".spec.text", ".spec.flag", ".spec.number"}})
}

func TestEveryFieldSelectorPicksWhatTheServersDoes(t *testing.T) {
	t.Parallel()
	cluster := bed.StartCluster(t) // other tests compare whole resources
	direct := newSide(t, cluster.Endpoint)
	crd := selectableCRD(direct)
	// It evaluates every selector itself, from the first.
	proxied := newSide(t, bed.StartProxy(t, cluster.Endpoint, shareAtOnce, "--merge-selectors=1", "--cache-secrets").Endpoint)

	for i := range selectables(t, "", crd) {
		namespace := direct.NewNamespace()
		s := selectables(t, namespace, crd)[i]
		t.Run(s.resource, func(t *testing.T) { s.compare(t, proxied, direct, s.path(namespace)) })
	}

	t.Run("namespaces", func(t *testing.T) {
		direct.Delete("/api/v1/namespaces/" + direct.NewNamespace()) // with no controller, it stays Terminating
		expectSameSelection(t, proxied, direct, protobuf, "/api/v1/namespaces?fieldSelector=status.phase=Terminating", shared)
	})
	t.Run("the namespace of every resource", func(t *testing.T) { compareNamespaceLabel(t, proxied, direct) })
	t.Run("labels that the proxy leaves to the server", func(t *testing.T) {
		for _, path := range []string{
			"/api/v1/pods?fieldSelector=status.podIPs=", "/api/v1/pods?fieldSelector=spec.made=up",
			"/apis/apps/v1/replicasets?fieldSelector=status.replicas=0", "/api/v1/nodes?fieldSelector=metadata.namespace=a",
			crd.Path("") + "?fieldSelector=spec.other=a",
		} {
			expectSameSelection(t, proxied, direct, plainJSON, path, "forward/field-selector")
		}
	})
}

// compareNamespaceLabel needs no table, since which resources refuse the label differs between releases.
func compareNamespaceLabel(t *testing.T, proxied, direct side) {
	var refused []string
	for resource, path := range namespacedCollections(t, direct) {
		bed.WaitFor(t, path, shared, func() string { return origin(proxied.Get(query(path, "resourceVersion=0"))) })
		selected := query(path, "resourceVersion=0&fieldSelector=metadata.namespace=a")
		got, want := proxied.Do(http.MethodGet, selected, nil), direct.Do(http.MethodGet, selected, nil)
		expectEqual(t, selected, fmt.Sprint(got.Code), fmt.Sprint(want.Code))
		if want.Code != http.StatusOK {
			expectEqual(t, selected, string(got.Body), string(want.Body))
			refused = append(refused, resource)
		}
	}
	if assets.KubeVersion() >= "1.37" && !slices.Contains(refused, "podcertificaterequests") {
		t.Errorf("only %v refuse the label, so no resource tests a refusal", refused)
	}
}

// namespacedCollections returns the cluster-wide path of each namespaced resource that can be watched.
func namespacedCollections(t *testing.T, direct side) map[string]string {
	var root metav1.APIGroupList
	direct.Get("/apis").Decode(t, &root)
	prefixes, paths := []string{"/api/v1"}, map[string]string{}
	for _, group := range root.Groups {
		prefixes = append(prefixes, "/apis/"+group.PreferredVersion.GroupVersion)
	}
	for _, prefix := range prefixes {
		var list metav1.APIResourceList
		direct.Get(prefix).Decode(t, &list)
		for _, resource := range list.APIResources {
			if resource.Namespaced && slices.Contains(resource.Verbs, "watch") {
				paths[resource.Name] = prefix + "/" + resource.Name
			}
		}
	}
	return paths
}

func expectSameSelection(t *testing.T, proxied, direct side, f format, path, wantOrigin string) {
	t.Helper()
	// Where the cache can't reach this in time, the cluster answers; so the origin is waited for.
	path = query(path, notOlderThan+direct.List(query(strings.Split(path, "?")[0], "limit=1&resourceVersion=0")).Metadata.ResourceVersion)
	var got *bed.Response
	bed.WaitFor(t, path, wantOrigin, func() string {
		got = proxied.list(t, f, path)
		return origin(got)
	})
	expectSameList(t, path, got, direct.list(t, f, path))
}

// isReadAs has each selector read in both encodings, and a kind's first in the formats that are made from those.
// A custom resource's metadata then has its members in another order, so its bytes can't be compared.
func (s selectable) isReadAs(f format, selector int) bool {
	return f == plainJSON || f == protobuf || selector == 0 && !strings.Contains(s.apiVersion, "example.com")
}

func (s selectable) compare(t *testing.T, proxied, direct side, path string) {
	create := func(name string, body bed.Map) string {
		return direct.Create(path, s.object(name, "web").With(body)).ResourceVersion
	}
	now := create("out", s.out)
	var selections []string
	var pairs []pair
	for i, selector := range strings.Fields(s.selectors) {
		selected := query(path, "fieldSelector="+url.QueryEscape(selector))
		selections = append(selections, selected)
		for j, f := range formats {
			if !s.isReadAs(f, i) {
				continue
			}
			version := []string{"resourceVersion=" + now, streaming}[(i+j)%2]
			p := watchBoth(t, proxied, direct, http2, f, selected, version, now)
			if p.want.Code < 400 { // Events can't be streamed without a watch cache
				pairs = append(pairs, p)
			}
		}
	}
	last := create("in", s.in)
	if s.status != nil {
		last = direct.Patch(path+"/in/status", bed.Map{"status": s.status}).ResourceVersion
	}
	for _, p := range pairs {
		p.expectSame(t, last)
	}
	for i, selected := range selections {
		want := direct.List(selected)
		expectEqual(t, selected, fmt.Sprint(want.Names()), "[in]")
		var metadata bed.List
		proxied.list(t, jsonMetadata, query(selected, notOlderThan+last)).Decode(t, &metadata)
		expectEqual(t, selected, fmt.Sprint(metadata.Items[0].Meta), fmt.Sprint(want.Items[0].Meta))
		for _, f := range formats {
			if f != table && s.isReadAs(f, i) {
				got := proxied.list(t, f, query(selected, notOlderThan+last))
				expectOrigin(t, selected, got, shared)
				expectSameList(t, selected, got, direct.list(t, f, selected))
			}
		}
	}
}
