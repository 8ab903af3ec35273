package premises_test

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

func expectRefusedWithin(t *testing.T, limit time.Duration, client *bed.Client, code int, paths ...string) {
	t.Helper()
	bed.Within(t, limit, func() (err error) {
		for _, path := range paths {
			if answer := ask(t, client, http.MethodGet, path); answer.Code != code {
				err = errors.Join(err, fmt.Errorf("%s: got %d from %s, want %d", path, answer.Code, origin(answer), code))
			}
		}
		return err
	})
}

// readEverywhereElse gives the proxy every reason to think that a client may read all ConfigMaps.
func readEverywhereElse(t *testing.T, cluster *bed.Cluster, client *bed.Client) {
	t.Helper()
	sites := []site{siteIn(cluster, bed.UniqueName("test"), "first"), siteIn(cluster, bed.UniqueName("test"), "first")}
	client.Watch(bed.ConfigMaps("")).Until(func(e bed.Event) bool { return e.Object.Namespace == sites[1].namespace })
	waitCached(t, client, bed.ConfigMaps("")+anyVersion)
	for _, s := range sites {
		for _, path := range []string{s.path + anyVersion, s.path + "/first" + anyVersion, s.path + "?watch=true"} {
			waitCached(t, client, path)
		}
	}
}

func TestANamespaceThatAWebhookDeniesIsRefusedToAUserWhoReadsAllOthers(t *testing.T) {
	t.Parallel()
	cluster, webhook := bed.SharedWithAuthorizer(t)
	denied, user := siteIn(cluster, bed.UniqueName("test"), "first"), cluster.NewUser()
	denied.direct.Grant(user, "", bed.Read("configmaps"))
	webhook.Deny(user, denied.namespace)
	proxy := serveAs(t, bed.Admin, cluster.Endpoint)

	for _, client := range []*bed.Client{proxy.Client(user), proxy.Client(proxy.Issue("--as=" + user.Name))} {
		readEverywhereElse(t, cluster, client)
		for _, path := range reads(denied.path, "first") {
			expectCode(t, client, http.MethodGet, path, http.StatusForbidden)
		}
	}
}

func TestAWebhookThatIsAddedWithNoRestartIsSoonHeeded(t *testing.T) {
	t.Parallel()
	webhook := bed.StartAuthorizer(t)
	cluster := bed.StartCluster(t, webhook.SwitchFlags()...)
	denied, user := siteIn(cluster, "denied", "first"), cluster.NewUser()
	denied.direct.Grant(user, "", bed.Read("configmaps"))
	webhook.Deny(user, denied.namespace)
	proxy := serveAs(t, bed.Reader, cluster.Endpoint)
	client := proxy.Client(user)
	readEverywhereElse(t, cluster, client)

	webhook.Switch(cluster, true)
	expectRefusedWithin(t, 20*time.Second, client, http.StatusForbidden, reads(denied.path, "first")...)
	waitPremises(t, proxy, states{rbacOnly: failed})

	webhook.Switch(cluster, false)
	expectNames(t, client, denied.path+anyVersion, "first")
}

func TestMineNeverLeavesOutANamespaceThatOnlyAWebhookGrants(t *testing.T) {
	t.Parallel()
	cluster, webhook := bed.SharedWithAuthorizer(t)
	bound, granted, denied := siteIn(cluster, bed.UniqueName("test"), "bound"), siteIn(cluster, bed.UniqueName("test"), "granted"), siteIn(cluster, bed.UniqueName("test"), "denied")
	user := bound.reader()
	denied.direct.Grant(user, denied.namespace, bed.Read("configmaps"))
	webhook.Allow(user, granted.namespace)
	webhook.Deny(user, denied.namespace)
	mine := "/views/mine" + bed.ConfigMaps("")

	client := serveAs(t, bed.Reader, cluster.Endpoint).Client(user)
	if answer := client.Do(http.MethodGet, mine, nil); answer.Err() != nil {
		bed.Contains(t, string(answer.Body), "--assume rbac-only")
	} else {
		expectNames(t, client, mine, "bound", "granted")
	}

	assuming := serveAs(t, bed.Reader, cluster.Endpoint, "--assume=rbac-only")
	expectNames(t, assuming.Client(user), mine, "bound")
	waitPremises(t, assuming, states{rbacOnly: assumed})
}
