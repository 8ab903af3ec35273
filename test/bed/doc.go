// Package bed runs a real control plane and the built proxy on loopback, and talks to both.
//
// A test starts what it needs; all of it stops with the test, and shows its log if the test failed.
//
//	func TestMain(m *testing.M) { os.Exit(bed.RunTests(m)) }
//
//	func TestWatchSurvivesACut(t *testing.T) {
//		cluster := bed.Shared(t)
//		link := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
//		proxy := bed.StartProxy(t, link.Endpoint, "--max-backoff=100ms")
//
//		direct := cluster.Client(bed.Admin)
//		path := bed.ConfigMaps(direct.NewNamespace())
//		consumer := proxy.Client(bed.Admin).Consume(path)
//		link.CutWatches(relay.Any)
//		direct.Create(path, bed.ConfigMap("a", "value"))
//		consumer.WaitConverged(direct)
//	}
//
// # What there is
//
//   - Control plane: [Shared] is one for the whole test binary, for tests that keep to their own
//     namespaces, CRDs and users. [StartCluster] is a test's own, which it may restart, rewind and give
//     flags. It costs some seconds of CPU. There is no controller manager and no kubelet.
//   - [SharedWithAuthorizer] is a second shared cluster, which asks an [Authorizer] before RBAC.
//   - Users: [Admin], [Reader] (the proxy's own), [Cluster.NewUser], [Cluster.NewCertificateUser] and
//     [Client.NewServiceAccount]. [Client.Grant] gives them rights.
//   - An [Endpoint] is a URL and its CA. API servers, relays and proxies all have one, and any of them can
//     go to [NewClient], [StartProxy], [Endpoint.Config], [Kubeconfig], [NewKubectl] or another relay.
//   - [Client] sends raw requests. [Client.Watch] reads events one by one; [Client.Consume] applies and checks them.
//   - [StartProxy] runs the binary, and fails the test if its log shows a data race, a panic or a token.
//   - Package relay injects faults and counts upstream requests. Package gateway answers each caller differently.
//     Package assets finds the programs.
//
// # Failure and goroutines
//
// Everything is bound to the [T] that made it, and calls its Fatalf when it can't do what was asked. In a
// subtest, use [Client.For]. On another goroutine, use [Client.Try] and [Client.Open], which return errors.
// Every wait ends after [Patience]. Plain programs get a T from [Main].
//
// go test can't see that the proxy's source has changed, so run it with -count=1.
//
// # Environment
//
//	WATCHPROXY_TEST_KUBE_VERSION  kube-apiserver's version: 1.34.3 (the default), or one that `make test-old` or `test-new` names
//	WATCHPROXY_TEST_BINARY        a watchproxy binary to run, instead of building one
//	WATCHPROXY_TEST_CHROMIUM      the browser to use, if it isn't on the PATH
//	KUBEBUILDER_ASSETS            a directory with kube-apiserver, etcd and kubectl
package bed
