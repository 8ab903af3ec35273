package view

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/watchproxy/watchproxy/cache"
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/read/readtest"
	"github.com/watchproxy/watchproxy/internal/task"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

// rig is the views of a model cluster, in virtual time. Its consumer is alice, whom a RoleBinding names in each
// namespace that she may read.
type rig struct {
	*Resolver
	t         *testing.T
	model     *kubetest.Cluster
	own, hers *kubetest.Link
	catalog   Catalog
	settings  settings.Cluster
	// allowed has the namespaces in which she may read, and "" if she may in all.
	allowed sync.Map
}

func startRig(t *testing.T, model *kubetest.Cluster, own, hers *kubetest.Link) *rig {
	r := &rig{t: t, model: model, own: own, hers: hers, settings: settings.DefaultCluster()}
	r.settings.Streams.SilenceTimeout = time.Hour
	rules := func() read.Rules { return read.Rules{Settings: &r.settings, HasCredential: true, SameAnswers: true} }
	memory, counters := budget.New(1<<30, 100), metrics.New()
	shared := cache.New(cache.Options{
		Own: read.Own{Transport: own}, Identity: func() string { return "" }, Rules: rules, Budget: memory, Metrics: counters,
	})
	checker := access.NewChecker(access.Options{
		Rules: rules, Own: read.Own{Transport: bindings{}}, Premises: plainServer{}, Names: identity.NewNames(func(error) {}),
		Reviews: counters.AccessReviews.MustCurryWith(prometheus.Labels{"cluster": ""}),
	})
	r.Resolver = NewResolver(Options{
		Cache: read.InTurn(shared), Access: checker, Rules: rules, Own: read.Own{Transport: own}, Observe: shared.Observe,
		Memory: memory.NewPool(1 << 28), Starting: func(context.Context) error { return nil },
	})
	t.Cleanup(task.Start(shared.Run, checker.Run, r.Run).Close)
	return r
}

func inRig(t *testing.T, allowed []string, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		model := kubetest.NewCluster("pods")
		for _, key := range []string{"x/a", "x/b", "y/a", "z/a"} {
			model.Put(key, "red")
		}
		r := startRig(t, model, model.NewLink(), model.NewLink())
		for _, namespace := range allowed {
			r.allowed.Store(namespace, true)
		}
		test(t, r)
	})
}

type plainServer struct{}

func (plainServer) Check(context.Context, status.PremiseName) (bool, error) { return true, nil }
func (plainServer) Holds(status.PremiseName) bool                           { return true }

// bindings is the cluster's RBAC, which never changes: alice is bound in x and y.
type bindings struct{}

func (bindings) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Query().Has("watch") {
		body, quiet := io.Pipe()
		context.AfterFunc(r.Context(), func() { quiet.CloseWithError(r.Context().Err()) })
		response := kubetest.Response(http.StatusOK, "")
		response.Body = body
		return response, nil
	}
	const binding = `{"metadata":{"namespace":%q,"name":"b","resourceVersion":"1"},` +
		`"subjects":[{"kind":"User","name":"alice"}],"roleRef":{"kind":"ClusterRole","name":"all"}}`
	kind, items := "Role", ""
	switch path.Base(r.URL.Path) {
	case "rolebindings":
		kind, items = "RoleBinding", fmt.Sprintf(binding+","+binding, "x", "y")
	case "clusterroles":
		kind, items = "ClusterRole", `{"metadata":{"name":"all","resourceVersion":"1"},`+
			`"rules":[{"verbs":["*"],"apiGroups":["*"],"resources":["*"]}]}`
	case "clusterrolebindings":
		kind = "ClusterRoleBinding"
	}
	const list = `{"kind":"%sList","apiVersion":"rbac.authorization.k8s.io/v1","metadata":{"resourceVersion":"1"},"items":[%s]}`
	return kubetest.Response(http.StatusOK, fmt.Sprintf(list, kind, items)), nil
}

// RoundTrip is alice's way to the cluster.
func (r *rig) RoundTrip(request *http.Request) (*http.Response, error) {
	switch path.Base(request.URL.Path) {
	case "selfsubjectreviews":
		return kubetest.Response(http.StatusCreated, `{"status":{"userInfo":{"username":"alice"}}}`), nil
	case "selfsubjectaccessreviews":
		var review authorizationv1.SelfSubjectAccessReview
		if body, _ := io.ReadAll(request.Body); wire.Unmarshal(body, &review) != nil {
			return kubetest.Response(http.StatusBadRequest, ""), nil
		}
		allowed := r.allows(review.Spec.ResourceAttributes.Namespace)
		return kubetest.Response(http.StatusCreated, fmt.Sprintf(`{"status":{"allowed":%v}}`, allowed)), nil
	}
	if target, _ := apipath.Parse(request.URL.Path); !r.allows(target.Namespace) {
		return kubetest.Response(http.StatusForbidden, ""), nil
	}
	return r.hers.RoundTrip(request)
}

func (r *rig) allows(namespace string) bool {
	_, here := r.allowed.Load(namespace)
	_, everywhere := r.allowed.Load("")
	return here || everywhere
}

func (r *rig) named(namespaces ...string) read.Reader {
	if err := r.catalog.Set(map[string]settings.View{"team": {Namespaces: namespaces}}); err != nil {
		r.t.Fatal(err)
	}
	return r.asAlice(r.Named(r.catalog.Get("team"), Resource{HasNamespaces: true}))
}

func (r *rig) asAlice(view read.Reader) read.Reader {
	header := http.Header{"Authorization": {"Bearer alice"}}
	consumer, _ := (&identity.Identifier{NoCredential: r}).Identify(&http.Request{Header: header})
	return asConsumer{view, consumer}
}

// asConsumer makes each caller an access.Asker.
type asConsumer struct {
	next     read.Reader
	consumer *identity.Consumer
}

type asker struct {
	read.Caller
	consumer *identity.Consumer
}

func (a asker) Consumer() *identity.Consumer                      { return a.consumer }
func (a asker) RoundTrip(r *http.Request) (*http.Response, error) { return a.consumer.RoundTrip(r) }

func (a asConsumer) List(ctx context.Context, r read.Request) (*read.Page, error) {
	r.Caller = asker{r.Caller, a.consumer}
	return a.next.List(ctx, r)
}

func (a asConsumer) Watch(ctx context.Context, r read.Request) (read.Watch, error) {
	r.Caller = asker{r.Caller, a.consumer}
	return a.next.Watch(ctx, r)
}

func (r *rig) request(rawQuery string) read.Request {
	q := read.Request{
		Collection: r.model.Collection(""), Options: kubetest.Options(r.t, rawQuery),
		Accept: string(wire.JSON), Caller: readtest.Caller{},
	}
	q.Preference.Encoding = wire.JSON
	return q
}

func (r *rig) list(view read.Reader, rawQuery string) (keys string, page *read.Page) {
	r.t.Helper()
	page, err := view.List(r.t.Context(), r.request(rawQuery))
	if err != nil {
		r.t.Fatal(err)
	}
	for o, err := range page.All() {
		if err != nil {
			r.t.Fatal(err)
		}
		keys += " " + o.Key
	}
	return strings.TrimSpace(keys), page
}

func (r *rig) watch(view read.Reader, from string) *readtest.Watcher {
	r.t.Helper()
	w, err := readtest.Open(r.t.Context(), view, r.request("watch=1&resourceVersion="+from))
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(w.Close)
	return w
}
