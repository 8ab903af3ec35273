package deploy

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

func TestEveryNameThatHelmAllowsGivesValidObjectsOfItsOwn(t *testing.T) {
	t.Parallel()
	admin := bed.Shared(t).Client(bed.Admin)
	namespace := restricted(admin, bed.UniqueName("1"))
	long := strings.Repeat("9", 50)
	for _, release := range []string{"1st", "my.rel", "my-rel", "123", long + ".a", long + ".b", "a" + long + "aa"} {
		rendered := helm(t, "template", release, chart, "--skip-tests", "--namespace="+namespace, "--set=serviceMonitor.enabled=true")
		install(t, admin, namespace, parse(t, bed.Output(t, rendered)))
	}
}

func TestACertificateForAPublicIssuerHasOnlyPublicNames(t *testing.T) {
	t.Parallel()
	all := render(t, "default", `tls: {certManager: {enabled: true, issuerRef: {name: acme},
  serviceNames: false, dnsNames: [proxy.example.com]}}`)
	got := specOf[struct {
		CommonName string
		DNSNames   []string
	}](t, all, "Certificate")
	if got.CommonName != "" || !slices.Equal(got.DNSNames, []string{"proxy.example.com"}) {
		t.Errorf("the certificate is for %+v", got)
	}
}

func TestThePodTakesMoreArgumentsVolumesAndContainers(t *testing.T) {
	t.Parallel()
	admin := bed.Shared(t).Client(bed.Admin)
	namespace := restricted(admin, bed.UniqueName("extras"))
	all := render(t, namespace, `
extraArgs: ['--cors-allowed-origins=^a{1,2}: "b" #$']
extraVolumes: [{name: plugins, emptyDir: {}}]
extraVolumeMounts: [{name: plugins, mountPath: /plugins}]
hostAliases: [{ip: 127.0.0.2, hostnames: [prod.example.com]}]
initContainers:
  - name: copy
    image: plugin
    securityContext: &restricted {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
extraContainers: [{name: tunnel, image: tunnel, securityContext: *restricted}]
`)
	install(t, admin, namespace, all)
	stored := admin.List(bed.Collection("v1", "pods", namespace)).Items[0]
	bed.Contains(t, string(decode[struct{ Spec json.RawMessage }](t, stored.Raw).Spec),
		`config.yaml","--cors-allowed-origins=^a{1,2}: \"b\" #$"]`, `"emptyDir":{},"name":"plugins"`,
		`"mountPath":"/plugins"`, `"initContainers":[{"image":"plugin"`, `"image":"tunnel"`, "prod.example.com")
}

// On a newer server, this finds the groups that the chart has yet to name.
func TestTheDefaultRoleCoversEveryBuiltInResourceButSecrets(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	admin := cluster.Client(bed.Admin)
	namespace := restricted(admin, bed.UniqueName("role"))
	install(t, admin, namespace, render(t, namespace, ""))
	account := admin.As("system:serviceaccount:" + namespace + ":watchproxy")

	var discovery struct {
		Items []struct {
			Metadata struct{ Name string }
			Versions []struct {
				Version   string
				Resources []struct {
					Resource string
					Verbs    []string
				}
			}
		}
	}
	const aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
	checked := 0
	for _, root := range []string{"/api", "/apis"} {
		discovery.Items = nil
		admin.With("Accept", aggregated).Get(root).Decode(t, &discovery)
		for _, group := range discovery.Items {
			preferred := group.Versions[0]
			apiVersion := strings.TrimPrefix(group.Metadata.Name+"/"+preferred.Version, "/")
			for _, r := range preferred.Resources {
				if slices.Contains(r.Verbs, "watch") && r.Resource != "secrets" {
					path := bed.Collection(apiVersion, r.Resource, "") + "?limit=1"
					bed.Eventually(t, func() error { return account.Probe(path) })
					checked++
				}
			}
		}
	}
	if checked < 50 || account.Probe(bed.Collection("v1", "secrets", "")) == nil {
		t.Errorf("only %d resources were found, or the role covers Secrets", checked)
	}
}

func TestTheFlowSchemaGivesTheProxysOwnReadsTheirPriorityLevel(t *testing.T) {
	t.Parallel()
	const levels = "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations/"
	admin := bed.Shared(t).Client(bed.Admin)
	namespace := restricted(admin, bed.UniqueName("flow"))
	install(t, admin, namespace, render(t, namespace, "flowSchema: {enabled: true}"))
	for account, level := range map[string]string{"watchproxy": "workload-high", "other": "workload-low"} {
		client := admin.As("system:serviceaccount:" + namespace + ":" + account)
		for _, path := range []string{bed.ConfigMaps(namespace), "/api/v1/nodes", "/version"} {
			bed.WaitFor(t, account+"'s level for "+path, admin.Object(levels+level).UID, func() string {
				return client.Do(http.MethodGet, path, nil).Header.Get("X-Kubernetes-Pf-Prioritylevel-Uid")
			})
		}
	}
}
