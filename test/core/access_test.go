package core_test

import (
	"encoding/pem"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

var full = flag.Bool("full", false, "run the TestAccess tests at the scale of the figures in docs/performance.md")

// scaled returns the size for a test, or with -full the size for a measurement.
func scaled[T any](test, measurement T) T {
	if *full {
		return measurement
	}
	return test
}

const rbacAPI = "rbac.authorization.k8s.io/v1"

var (
	accessReviews = relay.Resource("selfsubjectaccessreviews")
	selfReviews   = relay.Resource("selfsubjectreviews")
	// probes are the real requests that stand in for a review.
	probes relay.Match = func(r relay.Request) bool {
		return r.Query.Get("resourceVersion") == "1" || r.Query.Get("limit") == "1"
	}
	accessChecks relay.Match = func(r relay.Request) bool { return accessReviews(r) || probes(r) }
)

// from matches the requests with these users' tokens.
func from(users ...bed.User) relay.Match {
	headers := map[string]bool{}
	for _, user := range users {
		headers["Bearer "+user.Token] = true
	}
	return func(r relay.Request) bool { return headers[r.Header.Get("Authorization")] }
}

// crowd returns users who may read the resources in the fixture's namespace.
func (f *fixture) crowd(n int, resources ...string) (users []bed.User) {
	rule := bed.Read("configmaps")
	rule.Resources = resources
	for range n {
		users = append(users, f.NewUser())
	}
	f.admin.GrantAll(users, f.namespace, rule)
	return users
}

func (f *fixture) watchConfigMaps(client *bed.Client) *bed.Watch {
	f.t.Helper()
	return f.watchFrom("cache", client, f.configMaps+"?"+anyVersion)
}

// watchNames opens a watch of each name.
func (f *fixture) watchNames(client *bed.Client, names []string) (watches []*bed.Watch) {
	for _, name := range names {
		path := f.configMaps + "?fieldSelector=metadata.name%3D" + name + "&" + anyVersion
		watches = append(watches, f.watchFrom("cache", client, path))
	}
	return watches
}

func numbered(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint("name-", i))
	}
	return names
}

// settleRBAC returns once the proxy has acted on every change to ClusterRoles and their bindings so far.
// It makes one more of each, and waits for the watches that those take away.
func (f *fixture) settleRBAC(proxy *bed.Proxy) {
	f.t.Helper()
	var watches []*bed.Watch
	var grants []bed.Binding
	for range 2 {
		user := f.NewUser()
		grants = append(grants, f.admin.Grant(user, "", bed.Read("podtemplates")))
		path := bed.Collection("v1", "podtemplates", "") + "?" + anyVersion
		watches = append(watches, f.watchFrom("cache", proxy.Client(user), path))
	}
	f.admin.Delete(grants[0].Path)
	f.admin.Delete(grants[1].RolePath)
	for _, watch := range watches {
		endsWith(f.t, watch, http.StatusForbidden)
	}
}

// createForTest creates an object that is deleted when the test ends.
func (f *fixture) createForTest(collection string, object bed.Map) {
	path := collection + "/" + f.admin.Create(collection, object.With(named(f.namespace))).Name
	f.t.Cleanup(func() { f.admin.Delete(path) })
}

// hangAdmission sends all of a user's writes, reviews among them, to a webhook that doesn't answer until release.
func (f *fixture) hangAdmission(user bed.User) (release func()) {
	released, arrived := make(chan struct{}), make(chan struct{})
	noteArrival := sync.OnceFunc(func() { close(arrived) })
	webhook := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		noteArrival()
		_, _ = io.Copy(io.Discard, r.Body)
		select {
		case <-released:
		case <-r.Context().Done():
		}
	}))
	release = sync.OnceFunc(func() { close(released) })
	f.t.Cleanup(webhook.Close)
	f.t.Cleanup(release)

	every := []string{"*"}
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: webhook.Certificate().Raw})
	f.createForTest("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations", bed.Map{
		"webhooks": []bed.Map{{
			"name": "hangs.example.com", "clientConfig": bed.Map{"url": webhook.URL, "caBundle": ca},
			"sideEffects": "None", "admissionReviewVersions": []string{"v1"},
			"timeoutSeconds": 30, "failurePolicy": "Ignore",
			"rules": []bed.Map{{"operations": every, "apiGroups": every, "apiVersions": every, "resources": every}},
			"matchConditions": []bed.Map{{
				"name": "user", "expression": fmt.Sprintf("request.userInfo.username == %q", user.Name),
			}},
		}},
	})
	f.admin.Grant(user, f.namespace, bed.Allow("configmaps", "create"))
	f.keepWriting(user, 1, arrived)
	return release
}

// keepWriting has the user send n writes at a time, straight to the cluster. It returns when until is closed.
func (f *fixture) keepWriting(user bed.User, n int, until <-chan struct{}) {
	var writers sync.WaitGroup
	f.t.Cleanup(writers.Wait)
	client, ctx := f.Client(user), f.t.Context()
	for range n {
		writers.Go(func() {
			for bed.Sleep(ctx, 100*time.Millisecond) {
				response, err := client.Open(ctx, http.MethodPost, f.configMaps+"?dryRun=All", named("dry-run"))
				if err == nil {
					_ = response.Body.Close()
				}
			}
		})
	}
	select {
	case <-until:
	case <-time.After(bed.Patience):
		f.t.Fatal("the writes have had no effect")
	}
}

// queueRequests has the cluster's fairness queue all of a user's requests, behind writes that hang.
func (f *fixture) queueRequests(user bed.User) (release func()) {
	const api, writers = "/apis/flowcontrol.apiserver.k8s.io/v1/", 8
	every := []string{"*"}
	f.createForTest(api+"prioritylevelconfigurations", bed.Map{"spec": bed.Map{"type": "Limited", "limited": bed.Map{
		"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0,
		"limitResponse": bed.Map{"type": "Queue", "queuing": bed.Map{"queues": 1, "handSize": 1, "queueLengthLimit": 999}},
	}}})
	f.createForTest(api+"flowschemas", bed.Map{"spec": bed.Map{
		"matchingPrecedence": 100, "priorityLevelConfiguration": bed.Map{"name": f.namespace},
		"rules": []bed.Map{{
			"subjects": []bed.Map{{"kind": "User", "user": bed.Map{"name": user.Name}}},
			"resourceRules": []bed.Map{{
				"verbs": every, "apiGroups": every, "resources": every, "namespaces": every, "clusterScope": true,
			}},
		}},
	}})
	waitInForce := func() bool {
		level := f.Client(user).Do(http.MethodGet, f.secrets, nil).Header.Get("X-Kubernetes-Pf-Prioritylevel-Uid")
		return level == f.admin.Object(api+"prioritylevelconfigurations/"+f.namespace).UID
	}
	bed.WaitFor(f.t, "the priority level is in force", true, waitInForce)

	release = f.hangAdmission(user)
	now := make(chan struct{})
	close(now)
	f.keepWriting(user, writers, now)
	bed.WaitFor(f.t, "requests are queued", true, func() bool {
		return f.Metrics().Sum("apiserver_flowcontrol_current_inqueue_requests", "priority_level="+f.namespace) > 0
	})
	return release
}

type consumerRow struct {
	User, Source, Reason string
	LagEvents            int
}

// consumersOf returns the user's open watches, as the status shows them.
func consumersOf(proxy *bed.Proxy, user bed.User) []consumerRow {
	var whole struct {
		Clusters []struct{ Consumers []consumerRow }
	}
	proxy.Status(&whole)
	return slices.DeleteFunc(whole.Clusters[0].Consumers, func(c consumerRow) bool { return c.User != user.Name })
}

// waitShared waits until the user's one watch is on a shared stream.
func waitShared(t *testing.T, proxy *bed.Proxy, user bed.User) {
	t.Helper()
	want := fmt.Sprint([]consumerRow{{User: user.Name, Source: "cache", Reason: "shared"}})
	bed.WaitFor(t, "the watch's row in the status", want, func() string { return fmt.Sprint(consumersOf(proxy, user)) })
}

func TestAccessIsNotCheckedAgainForAChangeThatTakesNothingAway(t *testing.T) {
	f := newFixture(t)
	link := f.relay()
	proxy := bed.StartProxy(t, link.Endpoint)
	users := f.crowd(scaled(10, 1000), "configmaps")
	roles := bed.Collection(rbacAPI, "clusterroles", "")
	f.createForTest(roles, bed.Map{"rules": []bed.Rule{bed.Read("configmaps")}})
	var watches []*bed.Watch
	for _, user := range users {
		watches = append(watches, f.watchConfigMaps(proxy.Client(user)))
	}

	f.admin.Patch(roles+"/"+f.namespace, bed.Map{"metadata": bed.Map{"annotations": bed.Map{"a": "b"}}})
	f.settleRBAC(proxy)
	f.deliver(f.configMaps, watches...)
	again := link.Count(accessChecks.And(from(users...))) - len(users)
	t.Logf("%d watches were checked again %d times", len(users), again)
	if again != 0 {
		t.Error("want none")
	}
}

func TestAccessToManyNamesTakesTwoReviewsWhateverOthersBindingsDo(t *testing.T) {
	f := newFixture(t)
	link := f.relay()
	proxy := bed.StartProxy(t, link.Endpoint)
	// A decision from before RBAC has been listed may be checked once more.
	earlier, _ := f.reader()
	f.watchNames(proxy.Client(earlier), []string{"earlier"})
	f.settleRBAC(proxy)
	user, _ := f.reader()
	names := numbered(scaled(20, 200))
	watches := f.watchNames(proxy.Client(user), names)
	// The real request that is tried beside a slow review asks the same question.
	opening := max(link.Count(accessReviews.And(from(user))), link.Count(probes.And(from(user))))
	before := link.Count(accessChecks.And(from(user)))

	for range 5 {
		f.admin.Revoke(f.admin.Grant(f.NewUser(), "", bed.Read("configmaps")))
	}
	f.settleRBAC(proxy)
	f.admin.Create(f.configMaps, named(names[7]))
	watches[7].Expect(bed.Added, names[7])
	again := link.Count(accessChecks.And(from(user))) - before
	t.Logf("%d watches took %d checks to open, and %d after the changes", len(names), opening, again)
	if opening != 2 || again != 0 {
		t.Error("want 2 and none")
	}
}

func TestAccessAtRestTakesOneRequestForEachCredential(t *testing.T) {
	f := newFixture(t)
	link, ttl := f.relay(), scaled(4*time.Second, time.Minute)
	proxy := bed.StartProxy(t, link.Endpoint, "--authorization-ttl="+ttl.String(), "--rbac-decision-ttl=10m")
	const settlers = 2
	f.settleRBAC(proxy) // or the first decisions may be checked once more, when RBAC has been listed
	resources := []string{"configmaps", "podtemplates", "resourcequotas"}
	users := f.crowd(scaled(5, 200), resources...)
	var watches []*bed.Watch
	for _, user := range users {
		client := proxy.Client(user)
		for _, resource := range resources[1:] {
			f.watchFrom("cache", client, bed.Collection("v1", resource, f.namespace)+"?"+anyVersion)
		}
		watches = append(watches, f.watchConfigMaps(client))
	}
	waitMetric(t, proxy, float64(settlers+len(users)), "watchproxy_access_reviews_total", "cause=name")

	began, periods := time.Now(), scaled(2, 12)
	count := func(first, last int) int {
		return link.Count(from(users...).And(func(r relay.Request) bool {
			return r.Time.After(began.Add(time.Duration(first)*ttl)) && r.Time.Before(began.Add(time.Duration(last)*ttl))
		}))
	}
	for period := range periods {
		bed.Sleep(t.Context(), time.Until(began.Add(time.Duration(period+1)*ttl))) // what is measured is a rate
		t.Logf("%d requests in period %d", count(period, period+1), period+1)
	}
	f.deliver(f.configMaps, watches...)
	if each := float64(count(0, periods)) / float64(periods*len(users)); each < 0.5 || each > 1.75 {
		t.Errorf("each credential cost %.2f requests a period", each)
	}
	table := bed.Output(t, proxy.Command("status", "reviews", "--admin-listen", strings.TrimPrefix(proxy.AdminURL, "http://")))
	bed.Contains(t, table, "PER-MINUTE", "credential", "true")
}

func TestAccessOfOthersIsCheckedWhileTheClusterQueuesOneUser(t *testing.T) {
	f := newFixture(t)
	proxy := bed.StartProxy(t, f.Endpoint)
	byName := bed.Read("configmaps")
	byName.ResourceNames = numbered(scaled(40, 300))
	bob, bobs := f.userWith(byName)
	alice, alices := f.reader()
	carol, carols := f.reader()
	queued := f.watchNames(proxy.Client(bob), byName.ResourceNames)[0]
	lost, kept := f.watchConfigMaps(proxy.Client(alice)), f.watchConfigMaps(proxy.Client(carol))
	waitShared(t, proxy, carol)

	// Bob and Carol keep their rights by another binding, so that all of their decisions need a review.
	release := f.queueRequests(bob)
	f.admin.Grant(bob, f.namespace, byName)
	f.admin.Grant(carol, f.namespace, bed.Read("configmaps"))
	f.admin.Revoke(bobs)
	f.admin.Revoke(carols)

	began := time.Now()
	f.admin.Delete(alices.Path)
	endsWith(t, lost, http.StatusForbidden)
	t.Logf("Alice's watch ended after %v", time.Since(began))

	// Bob's event is held once his decision has lapsed. The status shows that, and Carol's events go on.
	var slowest time.Duration
	name := byName.ResourceNames[0]
	f.admin.Create(f.configMaps, named(name))
	kept.Expect(bed.Added, name)
	var last bed.Object
	bed.WaitFor(t, "Bob lags", true, func() bool {
		began = time.Now()
		last = f.admin.Patch(f.configMaps+"/"+name, bed.ConfigMap(name, bed.UniqueName("value")))
		kept.Expect(bed.Modified, name)
		slowest = max(slowest, time.Since(began))
		return slices.ContainsFunc(consumersOf(proxy, bob), func(c consumerRow) bool { return c.LagEvents > 0 })
	})
	t.Logf("Carol's slowest event came %v after its write was sent", slowest)
	waitShared(t, proxy, carol)

	release()
	queued.Until(func(event bed.Event) bool { return event.Object.ResourceVersion == last.ResourceVersion })
}

func TestAccessIsCheckedByTheRealRequestWhileAdmissionHangs(t *testing.T) {
	f := newFixture(t)
	link := f.relay()
	proxy := bed.StartProxy(t, link.Endpoint, "--access-log", "--authorization-ttl="+scaled("2s", "1m"),
		"--rbac-decision-ttl=10m")
	user, binding := f.reader()
	client, old := proxy.Client(user), f.configMaps+"?"+anyVersion
	watch := f.watchConfigMaps(client)
	waitShared(t, proxy, user)
	f.hangAdmission(user)
	if assets.KubeVersion() >= "1.37" { // whose webhooks see no reviews
		link.Use(relay.Stall(from(user).And(func(r relay.Request) bool { return r.Method == http.MethodPost })))
	}
	hung := time.Now()

	source := client.Get(old).Source()
	t.Logf("a list took %v", time.Since(hung))
	var slowest time.Duration
	bed.Within(t, scaled(bed.Patience, 3*time.Minute), func() error {
		began := time.Now()
		f.deliver(f.configMaps, watch)
		slowest = max(slowest, time.Since(began))
		if link.Count(probes.And(relay.Watches("configmaps")).And(from(user))) < 2 {
			return errors.New("the watch has not been renewed twice")
		}
		return nil
	})
	t.Logf("the slowest event came %v after its write was sent", slowest)
	answered := link.Count(from(user).And(func(r relay.Request) bool {
		return r.Code == http.StatusCreated && r.Time.After(hung)
	}))
	if source != "cache" || answered > 0 {
		t.Errorf("the list was from %q, and %d reviews were answered", source, answered)
	}
	waitShared(t, proxy, user)

	f.admin.Revoke(binding)
	endsWith(t, watch, http.StatusForbidden)
}
