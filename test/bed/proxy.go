package bed

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/watchproxy/watchproxy/test/bed/assets"
)

var built struct {
	sync.Mutex
	path string
}

// Binary returns the path of watchproxy: WATCHPROXY_TEST_BINARY, or one built from this checkout.
func Binary(t T) string {
	t.Helper()
	if path := os.Getenv("WATCHPROXY_TEST_BINARY"); path != "" {
		return path
	}
	built.Lock()
	defer built.Unlock()
	if built.path == "" {
		path, err := assets.BuildProxy(t.Context(), Race)
		Check(t, err)
		built.path = path
	}
	return built.path
}

// Watchproxy returns a watchproxy command for Start, Run or Output. It has an empty home directory of its own.
func Watchproxy(t T, args ...string) *exec.Cmd {
	t.Helper()
	return isolated(t.TempDir(), Binary(t), args...)
}

// ProxyOptions says how to run `watchproxy serve`. All are optional.
type ProxyOptions struct {
	// Kubeconfig is the path for --kubeconfig.
	Kubeconfig string
	// StateDir lets replicas share a CA and signing key. The default is a new directory.
	StateDir string
	// Args follow the bed's own, and so win. Env holds NAME=value.
	Args, Env []string
	// CA is what clients trust, when the certificate isn't a generated one.
	CA []byte
}

// Proxy is a running `watchproxy serve`. Its addresses survive a restart.
type Proxy struct {
	Endpoint
	// Process is the current one.
	*Process
	// Admin is a client of the admin address.
	Admin *Client
	// AdminURL is the admin address, and ProbeURL that of --probe-listen, if given.
	AdminURL, ProbeURL string
	// ConnectURL is that of --connect-listen, if given. Only a port other than 0 survives a restart.
	ConnectURL string
	// Options is what the next Start uses.
	Options ProxyOptions
}

// StartProxy serves one cluster, named "test", with Reader as the proxy's own credential.
func StartProxy(t T, upstream Endpoint, args ...string) *Proxy {
	t.Helper()
	kubeconfig := Kubeconfig(t, KubeContext{Name: "test", Endpoint: upstream, User: Reader})
	return StartProxyWith(t, ProxyOptions{Kubeconfig: kubeconfig, Args: args})
}

// StartProxyWith starts a proxy and waits until it listens. Its clusters need not be up.
func StartProxyWith(t T, options ProxyOptions) *Proxy {
	t.Helper()
	if options.StateDir == "" {
		options.StateDir = t.TempDir()
	}
	p := &Proxy{Options: options}
	p.start(t, "127.0.0.1:0", "127.0.0.1:0")
	return p
}

func (p *Proxy) start(t T, listen, admin string) {
	t.Helper()
	args := append([]string{"--listen=" + listen, "--admin-listen=" + admin, "--log-format=json"}, p.Options.Args...)
	process := Start(t, p.command(t, "serve", args))
	t.Cleanup(func() {
		process.Kill()
		if finding := inspectLog(process.Log()); finding != "" {
			t.Errorf("the proxy's log shows %s", finding)
		}
	})

	var serving struct{ Listen, Admin, Probe, Connect string }
	decode(t, []byte(process.WaitLog(`"message":"serving"`)), &serving)
	p.Process = process
	p.Endpoint = Endpoint{URL: "https://" + serving.Listen, CA: p.Options.CA}
	if p.CA == nil {
		var err error
		p.CA, err = os.ReadFile(filepath.Join(p.Options.StateDir, "ca.crt"))
		Check(t, err)
	}
	p.AdminURL = "http://" + serving.Admin
	p.Admin = NewClient(t, Endpoint{URL: p.AdminURL}, Anonymous)
	if serving.Probe != "" {
		p.ProbeURL = "http://" + serving.Probe
	}
	if serving.Connect != "" {
		p.ConnectURL = "http://" + serving.Connect
	}
}

// Tunnel returns the endpoint at which --connect-listen serves the cluster that has this URL.
func (p *Proxy) Tunnel(url string) Endpoint {
	return Endpoint{URL: url, CA: p.CA, ProxyURL: p.ConnectURL, ServerName: "localhost"}
}

func (p *Proxy) command(t T, subcommand string, args []string) *exec.Cmd {
	t.Helper()
	common := []string{subcommand, "--state-dir=" + p.Options.StateDir}
	if p.Options.Kubeconfig != "" {
		common = append(common, "--kubeconfig="+p.Options.Kubeconfig)
	}
	cmd := Watchproxy(t, slices.Concat(common, args)...)
	cmd.Env = append(cmd.Env, p.Options.Env...)
	return cmd
}

// Command returns another watchproxy command, such as "kubeconfig", with this proxy's kubeconfig and state directory.
func (p *Proxy) Command(subcommand string, args ...string) *exec.Cmd {
	p.t.Helper()
	return p.command(p.t, subcommand, args)
}

var issuedToken = regexp.MustCompile(`wpx_[\w.-]{20,}`)

// Issue returns a user with an issued token. The arguments go to `watchproxy kubeconfig`, such as "--as-proxy".
func (p *Proxy) Issue(args ...string) User {
	p.t.Helper()
	token := issuedToken.FindString(Output(p.t, p.Command("kubeconfig", append([]string{"--server=" + p.URL}, args...)...)))
	if token == "" {
		p.t.Fatalf("watchproxy kubeconfig %v printed no token", args)
	}
	return User{Token: token}
}

// Client returns a client of the cluster at the proxy's root. For another, give Endpoint.Cluster to NewClient.
func (p *Proxy) Client(user User) *Client {
	p.t.Helper()
	return NewClient(p.t, p.Endpoint, user)
}

// Status parses /status into a struct with the fields that the test needs.
func (p *Proxy) Status(into any) {
	p.t.Helper()
	p.Admin.Get("/status").Decode(p.t, into)
}

// Metrics reads /metrics.
func (p *Proxy) Metrics() Metrics {
	p.t.Helper()
	return Metrics(p.Admin.Get("/metrics").Body)
}

// Stop sends SIGTERM and waits for the proxy to exit, which it must do with code 0.
func (p *Proxy) Stop() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	if code := p.Wait(); code != 0 {
		p.t.Fatalf("the proxy exited with code %d after SIGTERM", code)
	}
}

// Start starts a proxy that was stopped or killed, on the same addresses.
func (p *Proxy) Start() {
	p.t.Helper()
	p.start(p.t, p.Address(), p.Admin.endpoint.Address())
}

// Restart is Stop and then Start.
func (p *Proxy) Restart() {
	p.t.Helper()
	p.Stop()
	p.Start()
}

var forbiddenInLogs = []struct {
	what    string
	pattern *regexp.Regexp
}{
	{"a data race", regexp.MustCompile(`WARNING: DATA RACE`)},
	{"a panic", regexp.MustCompile(`panic: |panic serving|fatal error: |goroutine \d+ \[running`)},
	{"a token", regexp.MustCompile(tokenPrefix)},
	{"an issued token", issuedToken},
	{"a ServiceAccount token", regexp.MustCompile(`eyJhbGciOi[\w-]+\.`)},
}

// inspectLog describes the first thing in a log that must never be there, or returns "".
func inspectLog(log string) string {
	for _, forbidden := range forbiddenInLogs {
		if at := forbidden.pattern.FindStringIndex(log); at != nil {
			from := strings.LastIndexByte(log[:at[0]], '\n') + 1
			return forbidden.what + ":\n" + log[from:min(len(log), at[1]+6000)]
		}
	}
	return ""
}
