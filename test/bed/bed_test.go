package bed_test

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

func TestMain(m *testing.M) { os.Exit(bed.RunTests(m)) }

func TestUsersHaveTheRightsTheyWereGiven(t *testing.T) {
	cluster := bed.Shared(t)
	admin := cluster.Client(bed.Admin)
	namespace := admin.NewNamespace()
	path := bed.ConfigMaps(namespace)
	expect := func(user bed.User, method string, want int) {
		t.Helper()
		if got := cluster.Client(user).Do(method, path, nil).Code; got != want {
			t.Errorf("%s as %q: got %d, want %d", method, user.Name, got, want)
		}
	}
	expect(bed.Reader, http.MethodGet, http.StatusOK)
	expect(bed.Reader, http.MethodDelete, http.StatusForbidden)
	expect(bed.Stranger, http.MethodGet, http.StatusUnauthorized)
	for _, user := range []bed.User{cluster.NewUser(), cluster.NewCertificateUser("certified"), admin.NewServiceAccount(namespace, "robot")} {
		expect(user, http.MethodGet, http.StatusForbidden)
		binding := admin.Grant(user, namespace, bed.Read("configmaps"))
		expect(user, http.MethodGet, http.StatusOK)
		admin.Revoke(binding)
		expect(user, http.MethodGet, http.StatusForbidden)
	}
}

func TestWatchOfACustomResourceIsCountedAndSeesEachWrite(t *testing.T) {
	cluster := bed.Shared(t)
	admin := cluster.Client(bed.Admin)
	crd := admin.CreateCRD(bed.CRD{ClusterScoped: true})
	watch := admin.Watch(crd.Path(""))
	bed.WaitFor(t, "open watches", 1, func() int { return cluster.OpenWatches(crd.Plural) })

	admin.Apply(crd.Path("")+"/a", crd.Object("a", "1", "colour=red"))
	if got := watch.Expect(bed.Added, "a").Object.Labels["colour"]; got != "red" {
		t.Errorf("the label is %q", got)
	}
	admin.Patch(crd.Path("")+"/a", crd.Object("a", "2"))
	watch.Expect(bed.Modified, "a")
	if got := bed.NewKubectl(t, cluster.Endpoint, bed.Admin).Output("delete", crd.Plural, "a", "--wait=false"); !strings.Contains(got, "deleted") {
		t.Errorf("kubectl printed %q", got)
	}
	watch.Expect(bed.Deleted, "a")
	bed.WaitFor(t, "patches", 1, func() int { return cluster.Requests("PATCH", crd.Plural) })
}

func TestAWriteThroughASecondServerDuringAnOutageExpiresAWatch(t *testing.T) {
	cluster := bed.StartCluster(t)
	admin := cluster.Client(bed.Admin)
	path := bed.ConfigMaps(admin.NewNamespace())
	admin.Create(path, bed.ConfigMap("before", ""))
	second := cluster.AddServer()
	once, reflector := admin.Consume(path), admin.Reflect(path)

	cluster.Stop()
	once.WaitEnded()
	second.Client(bed.Admin).Create(path, bed.ConfigMap("after", ""))
	second.Stop()
	cluster.Start()
	reflector.WaitConverged(admin)
	if stats := reflector.Stats(); stats.Expired == 0 || stats.Lists < 2 {
		t.Errorf("the restart did not expire the watch: %+v", stats)
	}
	if once.Diff(admin.List(path)) == nil {
		t.Error("a consumer that missed a write has converged")
	}
}
