package cli

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

func TestNoCacheAddsToTheDefault(t *testing.T) {
	f := newFixture(t)
	for flags, want := range map[string][2]string{
		"--no-cache=configmaps":                 {"forward", "forward"},
		"--no-cache=configmaps --cache-secrets": {"forward", "cache"},
		"--no-cache=":                           {"cache", "cache"},
	} {
		client := bed.StartProxy(t, f.Endpoint, strings.Fields(flags)...).Client(bed.Admin)
		for i, path := range []string{f.path, bed.Secrets(f.namespace)} {
			watch := client.Watch(path)
			if isShared := watch.Source() == "cache"; isShared != (want[i] == "cache") {
				t.Errorf("with %s, a watch of %s is from %q (%s)", flags, path, watch.Source(), watch.Reason())
			}
		}
	}
}

func TestAMisspeltEntryDoesNotLiftAClustersRestrictions(t *testing.T) {
	f := newFixture(t)
	config := bed.WriteFile(t, "config.yaml", []byte("clusters: {test: {no-cache: [configmaps]}}"))
	proxy := bed.StartProxy(t, f.Endpoint, quickReload, "--config", config)
	replace(t, config, []byte("clusters: {tset: {no-cache: [configmaps]}}"))
	proxy.WaitLog("did you mean")
	if got := proxy.Client(bed.Admin).Get(f.path + "?resourceVersion=0"); got.Reason() != "no-cache" {
		t.Errorf("the list is from %q (%s)", got.Source(), got.Reason())
	}
}

func TestTheServersResourcesAreKnownByTheirPluralsAndNoOtherNames(t *testing.T) {
	f := newFixture(t)
	var all []string
	refused := map[string]string{}
	var root struct {
		Groups []struct {
			Name             string
			PreferredVersion struct{ GroupVersion string }
		}
	}
	f.direct.Get("/apis").Decode(t, &root)
	paths := map[string]string{"": "/api/v1"}
	for _, group := range root.Groups {
		if !strings.HasSuffix(group.Name, "example.com") { // other tests' groups
			paths[group.Name] = "/apis/" + group.PreferredVersion.GroupVersion
		}
	}
	for group, path := range paths {
		var list struct {
			Resources []struct {
				Name, Kind string
				ShortNames []string
			}
		}
		f.direct.Get(path).Decode(t, &list)
		for _, r := range list.Resources {
			if strings.Contains(r.Name, "/") {
				continue
			}
			all = append(all, r.Name, r.Name+"."+group)
			for _, other := range append(r.ShortNames, r.Kind) {
				if !strings.EqualFold(other, r.Name) {
					refused[other] = r.Name
				}
			}
		}
	}
	if len(refused) < 50 {
		t.Fatalf("discovery gave only %v", refused)
	}
	bed.StartProxy(t, f.Endpoint, "--no-cache="+strings.Join(all, ",")).Client(bed.Admin).Get(f.path)
	for name, plural := range refused {
		result := bed.Run(t, bed.Watchproxy(t, "doctor", "--no-cache="+name))
		bed.Contains(t, result.Stderr, fmt.Sprintf("did you mean %q?", plural))
	}
}

func TestAMisspeltCustomResourceIsNamedByDoctorAndTheStatus(t *testing.T) {
	f := newFixture(t)
	crd := f.direct.CreateCRD(bed.CRD{Plural: "routes", Kind: "Route"})
	right, wrong := "routes."+crd.Group, "ruotes."+crd.Group
	proxy := bed.StartProxy(t, f.Endpoint, "--no-cache=routes,"+wrong)
	proxy.WaitLog(wrong)
	waitBody(t, proxy.Admin, "/status", wrong)

	doctor := func(name string) bed.Result {
		config := fmt.Sprintf("{no-cache: [%s], views: {team: {label-selectors: {%s: a}}}}", right, name)
		path := bed.WriteFile(t, "config.yaml", []byte(config))
		return bed.Run(t, proxy.Command("doctor", "--resource=configmaps", "--config", path))
	}
	if result := doctor(right); result.Code != 0 {
		t.Errorf("the right name is a fault: %+v", result)
	}
	result := doctor(wrong)
	if result.Code != 1 {
		t.Errorf("the wrong name gives exit code %d", result.Code)
	}
	bed.Contains(t, result.Stdout, `view "team"`, wrong, right)
}

func TestMetricsOnLoopbackAreRefusedUnderAForeignName(t *testing.T) {
	f := newFixture(t)
	proxy := bed.StartProxy(t, f.Endpoint, "--probe-listen=127.0.0.1:0")
	for _, address := range []string{proxy.AdminURL, proxy.ProbeURL} {
		for host, want := range map[string]int{"localhost": http.StatusOK, "example.com": http.StatusForbidden} {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address+"/metrics", nil)
			bed.Check(t, err)
			request.Host = host
			response, err := new(http.Transport).RoundTrip(request)
			bed.Check(t, err)
			bed.Check(t, response.Body.Close())
			if response.StatusCode != want {
				t.Errorf("%s as %s: got %d, want %d", address, host, response.StatusCode, want)
			}
		}
	}
}
