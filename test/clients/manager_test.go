package clients_test

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/watchproxy/watchproxy/test/bed"
)

// startOperator runs a manager which, while it leads, labels each unlabelled ConfigMap with its name.
func (r rig) startOperator(t *testing.T, name string) (operator manager.Manager, stop func()) {
	t.Helper()
	operator, err := manager.New(r.front.Config(r.user), manager.Options{
		LeaderElection: true, LeaderElectionID: "operator", LeaderElectionNamespace: r.namespace, LeaderElectionReleaseOnCancel: true,
		RetryPeriod: new(200 * time.Millisecond), RenewDeadline: new(bed.Patience), LeaseDuration: new(2 * bed.Patience),
		Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{r.namespace: {}}},
		Metrics:    server.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
	})
	bed.Check(t, err)
	var label reconciler = func(ctx context.Context, object *corev1.ConfigMap) (reconcile.Result, error) {
		if object.Labels["operator"] != "" {
			return reconcile.Result{}, nil
		}
		object.Labels = map[string]string{"operator": name}
		return reconcile.Result{}, operator.GetClient().Update(ctx, object)
	}
	bed.Check(t, builder.ControllerManagedBy(operator).For(&corev1.ConfigMap{}).Complete(reconcile.AsReconciler(operator.GetClient(), label)))
	// An informer that is asked for before the start runs on a follower too.
	_, err = operator.GetCache().GetInformer(t.Context(), &corev1.ConfigMap{})
	bed.Check(t, err)
	return operator, inBackground(t, func(ctx context.Context) {
		if err := operator.Start(ctx); err != nil {
			t.Errorf("the manager %s ended with: %v", name, err)
		}
	})
}

type reconciler func(context.Context, *corev1.ConfigMap) (reconcile.Result, error)

func (f reconciler) Reconcile(ctx context.Context, object *corev1.ConfigMap) (reconcile.Result, error) {
	return f(ctx, object)
}

func TestManagersElectALeaderHandOverAndShareOneUpstreamWatch(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.direct.Grant(r.user, r.namespace, bed.Allow("configmaps", "update"), bed.Allow("leases.coordination.k8s.io", "get", "create", "update"), bed.Allow("events", "create", "patch"))
	expectLabelled := func(name, by string) {
		t.Helper()
		r.direct.Create(r.path, bed.ConfigMap(name, "value"))
		bed.WaitFor(t, "the operator of "+name, by, func() string { return r.direct.Object(r.path + "/" + name).Labels["operator"] })
	}

	_, stopFirst := r.startOperator(t, "first")
	expectLabelled("a", "first")
	second, _ := r.startOperator(t, "second")
	r.expectShared(t, "configmaps", 2, 1)
	expectLabelled("b", "first")
	bed.Eventually(t, func() error {
		return second.GetCache().Get(t.Context(), client.ObjectKey{Namespace: r.namespace, Name: "b"}, &corev1.ConfigMap{})
	})
	select {
	case <-second.Elected():
		t.Fatal("both managers lead")
	default:
	}

	stopFirst()
	expectLabelled("c", "second")
	r.expectShared(t, "configmaps", 1, 1)
}
