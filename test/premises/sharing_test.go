package premises_test

import (
	"net/http"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/gateway"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

const hidden = "payroll"

func TestATenantReadsOnlyWhatANarrowingGatewayGivesIt(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{
		"by default":         nil,
		"with session reads": {"--session-reads=configmaps"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			own, foreign := newSite(t), newSite(t)
			tenant := own.reader()
			label := gateway.TenantLabel + "=" + tenant.Name
			own.create("own", label)
			front := gateway.Start(t, own.Endpoint, gateway.Narrow(tenant))
			proxy := serveAs(t, bed.Reader, front.Endpoint, args...)
			all, client := bed.ConfigMaps(""), proxy.Client(tenant)
			proxy.Client(bed.Admin).Watch(all)

			for _, path := range []string{all, all + anyVersion, "/views/mine" + all} {
				expectNames(t, client, path, "own")
			}
			for _, path := range reads(foreign.path, "first") {
				expectCode(t, client, http.MethodGet, path, http.StatusForbidden)
			}
			watch := client.Watch(all)
			watch.Expect(bed.Added, "own")
			foreign.create("foreign")
			own.create("own-too", label)
			watch.Expect(bed.Added, "own-too")
		})
	}
}

func TestAnObjectThatAGatewayHidesStaysHiddenFromAWatchThatWasOpenBefore(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	user := s.reader()
	front := gateway.Start(t, s.Endpoint, gateway.Hide(hidden, user))
	proxy := serveAs(t, bed.Reader, front.Endpoint)
	client := proxy.Client(user)
	admins, watch := s.watch(proxy.Client(bed.Admin)), s.watch(client)
	expectOrigin(t, watch.Response, "dedicated/gateway")

	s.create(hidden)
	admins.Expect(bed.Added, hidden)
	for _, path := range []string{s.path, s.path + anyVersion} {
		expectOrigin(t, expectNames(t, client, path, "first"), "forward/gateway")
	}
	expectCode(t, client, http.MethodGet, s.path+"/"+hidden+anyVersion, http.StatusNotFound)
	s.stillDelivers(watch, admins)
}

// Rancher serves its clusters under paths, and may show the certificate of the one that it runs in.
func TestAServerWithAPathIsAGatewayWhateverItsCertificate(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.create(hidden)
	user := s.reader()
	front := relay.StartHTTP(t, s.Endpoint, relay.HTTPOptions{})
	front.Use(func(next http.Handler) http.Handler { return http.StripPrefix("/k8s/clusters/c-1", next) }, gateway.Hide(hidden, user))
	client := serveAs(t, bed.Reader, front.Cluster("c-1")).Client(user)
	expectOrigin(t, s.watch(client).Response, "dedicated/gateway")
	expectNames(t, client, s.path+anyVersion, "first")
}

func TestBehindAGatewayAWatchIsResumedAcrossACut(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	user := s.reader()
	front := gateway.Start(t, s.Endpoint, gateway.Hide(hidden, user))
	sockets := relay.StartTCP(t, front.Endpoint)
	watch := s.watch(serveAs(t, bed.Reader, sockets.Endpoint).Client(user))
	s.stillDelivers(watch)

	if front.CutWatches(relay.Watches("configmaps").And(relay.Token(user.Token))) == 0 {
		t.Error("the gateway has no watch with the consumer's token")
	}
	s.stillDelivers(watch)

	sockets.Refuse()
	s.create(hidden)
	s.create("meanwhile")
	sockets.Heal()
	watch.Expect(bed.Added, "meanwhile")
}

// waysTo returns contexts that reach one server in different ways.
func waysTo(t *testing.T, kind string, server bed.Endpoint) []bed.KubeContext {
	unverified := context(kind+"-unverified", bed.Endpoint{URL: server.URL}, bed.Reader)
	unverified.ClusterFields = bed.Map{"insecure-skip-tls-verify": true}
	// Nothing listens at this address, so only what goes through the forward proxy arrives.
	tunnelled := context(kind+"-tunnelled", bed.Endpoint{URL: "https://" + bed.FreeAddress(t), CA: server.CA}, bed.Reader)
	tunnelled.ClusterFields = bed.Map{"proxy-url": relay.StartForwardProxy(t, server).URL}
	return []bed.KubeContext{
		context(kind+"-direct", server, bed.Reader),
		context(kind+"-balanced", relay.StartTCP(t, server).Endpoint, bed.Reader),
		unverified, tunnelled,
	}
}

func TestAnAPIServerIsSharedAndAGatewayIsNotHoweverTheyAreReached(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	user := s.reader()
	// The first has only the certificate for its own loopback client to show what it is, and the second only its name.
	servers := append(waysTo(t, "plain", s.Endpoint), waysTo(t, "named", relay.StartHTTP(t, s.Endpoint, relay.HTTPOptions{}).Endpoint)...)
	gateways := waysTo(t, "gateway", gateway.Start(t, s.Endpoint).Endpoint)
	proxy := serve(t, bed.Kubeconfig(t, append(servers, gateways...)...), "--all-contexts")

	expect := func(contexts []bed.KubeContext, ofWatch, ofList string) {
		for _, c := range contexts {
			t.Run(c.Name, func(t *testing.T) {
				client := bed.NewClient(t, proxy.Cluster(c.Name), user)
				expectOrigin(t, client.Watch(s.path).Response, ofWatch)
				expectOrigin(t, expectNames(t, client, s.path+anyVersion, "first"), ofList)
			})
		}
	}
	expect(servers, "cache/shared", "cache/shared")
	expect(gateways, "dedicated/gateway", "forward/gateway")
}

// inFrontOf starts a gateway that a cluster's own CA vouches for.
func inFrontOf(t *testing.T, cluster *bed.Cluster, behaviours ...relay.Middleware) *relay.HTTP {
	front := gateway.Start(t, cluster.Endpoint, behaviours...)
	front.SetCertificate(cluster.ServingCA.Serving(t))
	return front
}

func TestSharingStopsAndReturnsUnderOpenWatchesAsAGatewayComesAndGoes(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	user := s.reader()
	front, address := inFrontOf(t, s.Cluster, gateway.Hide(hidden, user)), relay.StartTCP(t, s.Endpoint)
	proxy := serveAs(t, bed.Reader, address.Endpoint)
	client := proxy.Client(user)
	admins, watch := s.watch(proxy.Client(bed.Admin)), s.watch(client)
	expectOrigin(t, watch.Response, "cache/shared")
	s.stillDelivers(watch, admins)

	address.SetBackends(front.Endpoint)
	address.Cut()
	s.create(hidden)
	admins.Expect(bed.Added, hidden)
	s.stillDelivers(watch, admins)
	want := namesIn(t, bed.NewClient(t, bed.Endpoint{URL: front.URL, CA: s.CA}, user).Get(s.path))
	expectOrigin(t, expectNames(t, client, s.path, want...), "forward/gateway")
	lacks(t, string(client.Get(s.path+anyVersion).Body), hidden)
	later := s.watch(client)
	expectOrigin(t, later.Response, "dedicated/gateway")

	address.SetBackends(s.Endpoint)
	address.Cut()
	waitCached(t, client, s.path+"?watch=true")
	s.stillDelivers(watch, admins, later)
}

func TestAssumingSameAnswersSharesThatClusterAndNoOther(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	front := gateway.Start(t, s.Endpoint)
	kubeconfig := bed.Kubeconfig(t, context("assumed", front.Endpoint, bed.Reader), context("other", front.Endpoint, bed.Reader))
	config := bed.WriteFile(t, "proxy.yaml", []byte("clusters: {assumed: {assume: [same-answers]}}"))
	proxy := serve(t, kubeconfig, "--all-contexts", "--config="+config)
	var watches []*bed.Watch
	for name, want := range map[string]string{"assumed": "cache/shared", "other": "dedicated/gateway"} {
		// With no version, since other tests' writes may put one before the new stream's history.
		watch := bed.NewClient(t, proxy.Cluster(name), s.reader()).Watch(s.path)
		expectOrigin(t, watch.Response, want)
		watch.Expect(bed.Added, "first")
		watches = append(watches, watch)
	}
	s.stillDelivers(watches...)
}

func TestTwoClustersAtOneURLEachAnswerTheirOwnTokens(t *testing.T) {
	t.Parallel()
	east, west := twinSites(t)
	// The proxy holds the first token of each cluster, and has never seen the second.
	users := map[string][]bed.User{"east": {east.reader(), east.reader()}, "west": {west.reader(), west.reader()}}
	front := gateway.Start(t, east.Endpoint, gateway.Route(t, west.Endpoint, users["west"]...))
	for name := range users {
		east.direct.Create(bed.Secrets(east.namespace), bed.ArgoSecret(t, name, front.URL+"?cluster="+name, bed.ArgoConfig(front.Endpoint, users[name][0])))
	}
	secrets := "--cluster-secrets=" + east.namespace
	proxy := serveAs(t, bed.Reader, east.Endpoint, secrets, connectListen)
	waitServed(t, proxy, "east")
	waitServed(t, proxy, "west")

	for name, s := range map[string]site{"east": east, "west": west} {
		issued := printed(t, proxy.Command("kubeconfig", secrets, "--cluster="+name, "--proxy-url="+proxy.ConnectURL, "--as-proxy"))
		clients := []*bed.Client{issued.client(t)}
		for _, user := range users[name] {
			clients = append(clients, bed.NewClient(t, proxy.Tunnel(front.URL), user), bed.NewClient(t, proxy.Cluster(name), user))
		}
		var watches []*bed.Watch
		for _, client := range clients {
			watches = append(watches, s.watch(client))
			expectNames(t, client, s.path, name)
			expectNames(t, client, s.path+anyVersion, name)
		}
		if !t.Failed() { // the watch of a wrong cluster is only silent
			s.stillDelivers(watches...)
		}
	}
}
