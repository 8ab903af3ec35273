package premises_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// tryIt returns the kubeconfig and the arguments of the command that the proxy suggests.
func tryIt(proxy *bed.Proxy) (kubeconfig string, args []string) {
	words := strings.Fields(proxy.WaitLog("kubectl --kubeconfig"))
	return strings.Trim(words[2], "'"), words[3:]
}

func TestTheRootIsAClusterOnlyWhereNoOtherCanBeMeant(t *testing.T) {
	t.Parallel()
	east, west := twinSites(t)
	prod, staging := context("prod", east.Endpoint, bed.Reader), context("staging", west.Endpoint, bed.Reader)
	for name, c := range map[string]struct {
		contexts []bed.KubeContext
		args     []string
		want     int
	}{
		"a sole cluster":              {[]bed.KubeContext{prod}, nil, http.StatusOK},
		"two contexts of one server":  {[]bed.KubeContext{prod, context("admin", east.Endpoint, bed.Admin)}, nil, http.StatusOK},
		"a default":                   {[]bed.KubeContext{prod, staging}, []string{"--default-cluster=prod"}, http.StatusOK},
		"a server that is not served": {[]bed.KubeContext{prod, staging}, nil, http.StatusServiceUnavailable},
		"a chosen context":            {[]bed.KubeContext{staging, prod}, []string{"--context=prod"}, http.StatusServiceUnavailable},
		"Secrets that may come":       {[]bed.KubeContext{prod}, []string{"--cluster-secrets=" + east.namespace}, http.StatusServiceUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := serve(t, bed.Kubeconfig(t, c.contexts...), c.args...)
			expectCode(t, proxy.Client(bed.Admin), http.MethodDelete, east.path+"/east?dryRun=All", c.want)
			expectNames(t, bed.NewClient(t, proxy.Cluster("prod"), bed.Admin), east.path, "east")
			kubeconfig, args := tryIt(proxy)
			bed.Contains(t, bed.KubectlWith(t, kubeconfig).Output(args...), east.namespace)
		})
	}
}

func TestTheRootGoesForGoodOnceASecondClusterIsKnown(t *testing.T) {
	t.Parallel()
	east, west := twinSites(t)
	prod := context("prod", east.Endpoint, bed.Reader)
	kubeconfig := bed.Kubeconfig(t, prod)
	proxy := serve(t, kubeconfig, "--all-contexts")
	root := proxy.Client(bed.Admin)
	expectNames(t, root, east.path, "east")

	replace(t, kubeconfig, bed.KubeconfigBytes(t, prod, context("staging", west.Endpoint, bed.Reader)))
	waitServed(t, proxy, "staging")
	expectCode(t, root, http.MethodGet, east.path, http.StatusServiceUnavailable)

	replace(t, kubeconfig, bed.KubeconfigBytes(t, prod))
	bed.WaitFor(t, "clusters", 1, func() int { return len(served(proxy)) })
	expectCode(t, root, http.MethodGet, east.path, http.StatusServiceUnavailable)
}

func TestTheTryItTokenDiesWithTheProcess(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	proxy := serveAs(t, bed.Reader, s.Endpoint)
	current := func() *bed.Client {
		kubeconfig, _ := tryIt(proxy)
		content, err := os.ReadFile(kubeconfig)
		bed.Check(t, err)
		return proxy.Client(bed.User{Token: string(regexp.MustCompile(`wpx_[\w.-]+`).Find(content))}).Over(bed.HTTP1).With("Connection", "close")
	}
	issued := proxy.Issue("--as-proxy")
	for _, end := range []func(){proxy.Stop, func() { proxy.Kill() }} {
		earlier := current()
		expectNames(t, earlier, s.path, "first")
		end()
		proxy.Start()
		expectCode(t, earlier, http.MethodGet, s.path, http.StatusUnauthorized)
	}
	expectNames(t, current(), s.path, "first")
	expectNames(t, proxy.Client(issued), s.path, "first")
}

func TestTheProxysOwnCredentialIsPrintedOnlyWhenAskedForByName(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	own := context("prod", s.Endpoint, bed.Reader)
	kubeconfig := bed.Kubeconfig(t, own)
	dir := filepath.Dir(bed.WriteFile(t, "prod.yaml", bed.KubeconfigBytes(t, own)))
	s.direct.Create(bed.Secrets(s.namespace), bed.ClusterAPISecret(t, own))

	for key, value := range map[string]string{"kubeconfig": kubeconfig, "kubeconfig-dir": dir, "cluster-secrets": s.namespace} {
		t.Run(key, func(t *testing.T) {
			settings := bed.Map{key: value}
			if key == "cluster-secrets" {
				settings = bed.Map{key: []string{value}, "kubeconfig": kubeconfig}
			}
			content, err := json.Marshal(settings)
			bed.Check(t, err)
			common := []string{"kubeconfig", "--state-dir=" + t.TempDir(), "--config=" + bed.WriteFile(t, "proxy.yaml", content)}
			run := func(args ...string) bed.Result { return bed.Run(t, bed.Watchproxy(t, slices.Concat(common, args)...)) }

			for _, arg := range []string{"--view=mine", "--format=argocd", "--format=flux"} {
				if result := run(arg); result.Code != 1 || result.Stdout != "" || !strings.Contains(result.Stderr, "--kubeconfig") {
					t.Errorf("%s: exit code %d, %d bytes printed, and %q", arg, result.Code, len(result.Stdout), result.Stderr)
				}
			}
			if result := run("--" + key + "=" + value); !strings.Contains(result.Stdout, bed.Reader.Token) {
				t.Errorf("asked for by name, the credential is not printed: %s", result.Stderr)
			}
			if result := run("--as=alice"); !strings.Contains(result.Stdout, "wpx_") || strings.Contains(result.Stdout, bed.Reader.Token) {
				t.Errorf("no token alone is issued: %s", result.Stderr)
			}
		})
	}
}

func TestEachReadThatTheClusterNeverSeesIsLogged(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{"by default": nil, "unless that is turned off": {"--log-cached-reads=false"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			secrets, user := s.withSecret(), s.reader()
			proxy := serveAs(t, bed.Reader, s.Endpoint, args...)
			client := proxy.Client(user)

			want := map[string]int{}
			read := func(verb, path string) {
				expectOrigin(t, ask(t, client, http.MethodGet, path), "cache/shared")
				if args == nil {
					want[fmt.Sprint(user.Name, " ", verb, " configmaps in ", s.namespace, " from cache")]++
				}
			}
			read("watch", s.path+"?watch=true")
			for range 5 {
				read("list", s.path+anyVersion)
			}
			read("get", s.path+"/first"+anyVersion)
			expectOrigin(t, client.Get(s.path+"/first"), "forward/single-object")
			proxy.Client(bed.Admin).Get(secrets)
			proxy.Client(bed.Admin).Delete(secrets + "/key")

			logged := func() map[string]int {
				lines := map[string]int{}
				for text := range strings.Lines(proxy.Log()) {
					var line struct{ Message, User, Verb, Resource, Namespace, Source string }
					if json.Unmarshal([]byte(text), &line) == nil && line.Message == "request" {
						lines[fmt.Sprint(line.User, " ", line.Verb, " ", line.Resource, " in ", line.Namespace, " from ", line.Source)]++
					}
				}
				return lines
			}
			// A line may wait for its user's name. After the exit, none is still to come.
			proxy.Stop()
			if got := logged(); !maps.Equal(got, want) {
				t.Errorf("logged %v, want %v", got, want)
			}
		})
	}
}

const privateName = "acme-prod"

// expectOnlyTheKind asks as those whom no cluster has accepted.
func expectOnlyTheKind(t *testing.T, endpoint bed.Endpoint, kind string, private ...string) {
	t.Helper()
	path := bed.ConfigMaps("default")
	for _, user := range []bed.User{bed.Stranger, {Token: "wpx_forged"}, bed.Anonymous} {
		client := bed.NewClient(t, endpoint, user)
		for _, path := range append(reads(path, "a"), "/version", "/apis", "/readyz", "/openapi/v2", "/views/mine"+bed.ConfigMaps("")) {
			answer := ask(t, client, http.MethodGet, path)
			lacks(t, fmt.Sprint(path, " ", answer.Header, string(answer.Body)), private...)
			if answer.Code == http.StatusServiceUnavailable {
				bed.Contains(t, string(answer.Body), kind)
			}
		}
	}
	answer := expectCode(t, bed.NewClient(t, endpoint, bed.Stranger), http.MethodDelete, path+"/a", http.StatusServiceUnavailable)
	lacks(t, string(answer.Body), private...)
}

func TestOnlyACredentialThatWasAcceptedLearnsWhereAClusterIsDown(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	link := relay.StartTCP(t, s.Endpoint)
	proxy := serve(t, bed.Kubeconfig(t, context(privateName, link.Endpoint, bed.Reader)))
	issued, known, object := proxy.Issue("--as-proxy"), s.reader(), s.path+"/first"
	proxy.Client(known).Get(object)
	expectCode(t, proxy.Client(bed.Stranger), http.MethodGet, object, http.StatusUnauthorized)

	link.Refuse()
	for _, user := range []bed.User{bed.Reader, issued, known} {
		// The first request may meet the reset, and not the refusal.
		var answer *bed.Response
		bed.WaitFor(t, "the connection is refused", true, func() bool {
			answer = expectCode(t, proxy.Client(user), http.MethodGet, object, http.StatusServiceUnavailable)
			return strings.Contains(string(answer.Body), "refused")
		})
		bed.Contains(t, string(answer.Body), link.Address(), privateName)
	}
	expectOnlyTheKind(t, proxy.Endpoint, "refused", link.Address(), privateName)
	bed.Contains(t, string(proxy.Admin.Get("/status").Body), link.Address(), privateName)
}

func TestAStrangerLearnsNoPathFromAClusterThatIsMisconfigured(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	caFile := bed.WriteFile(t, "private-ca.crt", cluster.CA)
	own := context(privateName, bed.Endpoint{URL: cluster.URL}, bed.Reader)
	own.ClusterFields = bed.Map{"certificate-authority": caFile}
	// With no usable cluster, the proxy would not start.
	proxy := serve(t, bed.Kubeconfig(t, own, context("other", cluster.Endpoint, bed.Reader)), "--all-contexts", "--default-cluster="+privateName)
	issued := proxy.Issue("--as-proxy")
	bed.Check(t, os.Remove(caFile))
	proxy.Restart()

	expectOnlyTheKind(t, proxy.Endpoint, "kubeconfig", filepath.Base(caFile), proxy.Options.Kubeconfig, cluster.Address(), privateName)
	answer := expectCode(t, proxy.Client(issued), http.MethodGet, bed.ConfigMaps(""), http.StatusServiceUnavailable)
	bed.Contains(t, string(answer.Body), caFile)
	bed.Contains(t, string(proxy.Admin.Get("/status").Body), caFile)
}

func TestAStrangerLearnsNoNameFromAWrongPathOrABrokenSecret(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.direct.Create(bed.Secrets(s.namespace), bed.ArgoSecret(t, "broken", "nowhere", bed.Map{}))
	kubeconfig := bed.Kubeconfig(t, context(privateName, s.Endpoint, bed.Reader))
	proxy := serve(t, kubeconfig, "--cluster-secrets="+s.namespace)
	waitServed(t, proxy, "broken")
	for _, endpoint := range []bed.Endpoint{proxy.Cluster("typo"), proxy.Cluster("broken")} {
		expectOnlyTheKind(t, endpoint, "", privateName, s.namespace, "cluster-broken", s.Address())
	}
	lacks(t, string(proxy.Client(bed.Stranger).Do(http.MethodGet, s.path, nil).Body), privateName, "broken")
}
