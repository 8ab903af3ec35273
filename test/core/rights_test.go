package core_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
)

// caller is a credential, and whom it impersonates.
type caller struct {
	user   bed.User
	as     string
	groups []string
}

func (c caller) client(t *testing.T, endpoint bed.Endpoint) *bed.Client {
	client := bed.NewClient(t, endpoint, c.user)
	if c.as == "" && c.groups == nil {
		return client
	}
	return client.As(c.as, c.groups...)
}

// outcome is what a list or a watch gives: its refusal, or its first objects. A watch is read for so many.
func outcome(t *testing.T, client *bed.Client, verb, path string, objects int) (string, *bed.Response) {
	t.Helper()
	var keys []string
	var response *bed.Response
	if verb == "watch" {
		watch := tryWatch(t, client, path)
		defer watch.Close()
		if response = watch.Response; response.Code == http.StatusOK {
			for _, event := range watch.Take(objects) {
				keys = append(keys, event.Object.Key())
			}
		}
	} else if response = get(client, path); response.Code == http.StatusOK {
		var list bed.List
		response.Decode(t, &list)
		for _, item := range list.Items {
			keys = append(keys, item.Key())
		}
	}
	if response.Code != http.StatusOK {
		return fmt.Sprintf("%d %s", response.Code, response.Body), response
	}
	slices.Sort(keys)
	return strings.Join(keys, " "), response
}

func TestAWarmCacheGivesTheClustersVerdicts(t *testing.T) {
	f := newFixture(t)
	const resource = "limitranges" // which no other test writes
	here, all := bed.Collection("v1", resource, f.namespace), bed.Collection("v1", resource, "")
	there := bed.Collection("v1", resource, f.admin.NewNamespace())
	for _, collection := range []string{here, there} {
		f.admin.Create(collection, named("mine"))
		f.admin.Create(collection, named("theirs"))
		t.Cleanup(func() { _, _ = f.admin.Try(http.MethodDelete, collection, nil) })
	}
	bed.WaitFor(t, "objects in the server's cache", 4, func() int { return len(f.admin.List(all + "?" + anyVersion).Items) })
	objectsAt := map[string]int{
		all + "?": 4, here + "?": 2, there + "?": 2,
		here + "?fieldSelector=metadata.name%3Dmine&":                    1,
		here + "?fieldSelector=metadata.name%3Dtheirs&":                  1,
		all + "?fieldSelector=metadata.namespace%3D" + f.namespace + "&": 2,
	}

	byName := bed.Read(resource)
	byName.ResourceNames = []string{"mine"}
	with := func(rule bed.Rule) bed.User {
		user, _ := f.userWith(rule)
		return user
	}
	tenant, team, other := with(bed.Read(resource)), bed.UniqueName("team"), bed.UniqueName("other")
	f.admin.GrantGroup(team, f.namespace, bed.Read(resource))
	deputy := f.NewUser()
	f.admin.Grant(deputy, "", bed.Rule{
		Verbs: []string{"impersonate"}, APIGroups: []string{""}, Resources: []string{"users", "groups"}, ResourceNames: []string{"guest", team, other},
	})
	callers := []struct {
		name string
		caller
	}{
		{"admin", caller{user: bed.Admin}},
		{"one namespace", caller{user: tenant}},
		{"one name", caller{user: with(byName)}},
		{"list only", caller{user: with(bed.Allow(resource, "list"))}},
		{"watch only", caller{user: with(bed.Allow(resource, "watch"))}},
		{"no rights", caller{user: f.NewUser()}},
		{"bad token", caller{user: bed.Stranger}},
		{"groups with the right", caller{deputy, "guest", []string{other, team}}},
		{"groups without it", caller{deputy, "guest", []string{other}}},
		{"a group too many", caller{deputy, "guest", []string{team, "system:masters"}}},
		{"groups and no user", caller{deputy, "", []string{team}}},
		{"not allowed to impersonate", caller{tenant, "guest", []string{other, team}}},
		{"admin as a tenant", caller{bed.Admin, tenant.Name, nil}},
		{"no credential", caller{}},
		{"no credential, impersonating", caller{as: "admin", groups: []string{"system:masters"}}},
	}

	// A certificate with every right shows at once if it is lent to a consumer's request.
	proxies := map[string]*bed.Proxy{
		"token":       f.proxyAs(bed.Reader, f.Endpoint, "--anonymous-auth"),
		"certificate": f.proxyAs(f.NewCertificateUser("root", "system:masters"), f.Endpoint, "--anonymous-auth"),
	}
	for _, proxy := range proxies {
		f.watchFrom("cache", proxy.Client(bed.Admin), all+"?"+anyVersion)
	}
	for _, c := range callers {
		t.Run(c.name, func(t *testing.T) {
			direct, clients := c.client(t, f.Endpoint), map[string]*bed.Client{}
			for own, proxy := range proxies {
				clients[own] = c.client(t, proxy.Endpoint)
			}
			for path, objects := range objectsAt {
				for _, verb := range []string{"list", "watch"} {
					want, _ := outcome(t, direct, verb, path+anyVersion, objects)
					for own, client := range clients {
						got, response := outcome(t, client, verb, path+anyVersion, objects)
						if got != want || (response.Code == http.StatusOK) != (response.Source() == "cache") {
							t.Errorf("%s %s, the proxy having a %s: got from the %s\n%s\nand directly\n%s", verb, path, own, response.Source(), got, want)
						}
					}
				}
			}
		})
	}
}

func TestEveryPageNeedsTheRightToList(t *testing.T) {
	f := newFixture(t)
	proxy := bed.StartProxy(t, f.Endpoint)
	admin := proxy.Client(bed.Admin)
	watch := f.watchFrom("cache", admin, f.configMaps+"?"+anyVersion)
	f.deliver(f.configMaps, watch)
	f.deliver(f.configMaps, watch)

	var next string
	bed.WaitFor(t, "the second page's source", "cache", func() string {
		next = f.configMaps + "?limit=1&continue=" + admin.List(f.configMaps+"?limit=1&resourceVersionMatch=NotOlderThan&resourceVersion=1").Metadata.Continue
		return admin.Get(next).Source()
	})
	isStatus(t, get(proxy.Client(f.NewUser()), next), http.StatusForbidden, "cannot list")
	isStatus(t, get(proxy.Client(bed.Stranger), next), http.StatusUnauthorized)
}

func TestAConsumersCertificateIsNoCredential(t *testing.T) {
	f := newFixture(t)
	root := f.NewCertificateUser("root", "system:masters")
	proxy := f.proxyAs(root, f.Endpoint)
	isStatus(t, get(proxy.Client(root), f.configMaps), http.StatusUnauthorized, "client certificate")
	// The server ignores a header that isn't a bearer token, and would fall back on a certificate.
	for _, authorization := range []string{"Bearer", "Basic YTpi", "nonsense"} {
		client := proxy.Client(bed.Anonymous).With("Authorization", authorization)
		isStatus(t, get(client, f.configMaps), http.StatusForbidden, "system:anonymous")
		isStatus(t, client.Do(http.MethodPost, f.configMaps, named("a")), http.StatusForbidden, "system:anonymous")
	}
}

func TestKubectlPrintsWhyDiscoveryWasRefused(t *testing.T) {
	f := newFixture(t)
	proxy := bed.StartProxy(t, f.Endpoint)
	user := f.NewUser()
	for name, test := range map[string]struct {
		result bed.Result
		want   []string
	}{
		"the consumer's impersonation": {bed.NewKubectl(t, proxy.Endpoint, user).Run("--as=guest", "get", "pods"), []string{user.Name, "impersonate", `"test"`}},
		"an issued token's":            {bed.NewKubectl(t, proxy.Endpoint, proxy.Issue("--as=guest")).Run("api-resources"), []string{"proxy", "impersonate", `"test"`}},
	} {
		// A server with constrained impersonation may name the request that it refuses, and not the guest.
		if assets.KubeVersion() < "1.36" {
			test.want = append(test.want, "guest")
		}
		if bed.Contains(t, test.result.Stderr, test.want...); test.result.Code == 0 || strings.Contains(test.result.Stderr, "unknown") {
			t.Errorf("%s: %+v", name, test.result)
		}
	}
}
