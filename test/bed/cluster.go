package bed

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/watchproxy/watchproxy/test/bed/assets"
)

// Cluster is an etcd and its API servers. The first of those is embedded.
type Cluster struct {
	*APIServer
	// ServingCA signs the certificates of all its API servers; ClientCA is what they trust in clients.
	ServingCA, ClientCA *CA

	etcd       *etcd
	flags      []string
	servers    []*APIServer
	usersTaken *atomic.Int32
}

// StartCluster starts a control plane and waits until it is ready. The flags are added to kube-apiserver's.
func StartCluster(t T, flags ...string) *Cluster {
	t.Helper()
	c := &Cluster{ServingCA: NewCA(t), ClientCA: NewCA(t), usersTaken: new(atomic.Int32)}
	c.etcd = &etcd{t: t, dir: filepath.Join(t.TempDir(), "etcd"), url: "http://" + FreeAddress(t), peerURL: "http://" + FreeAddress(t)}
	c.etcd.start()

	serving := c.ServingCA.Serving(t)
	_, signingKey := newKey(t)
	signingKeyFile := WriteFile(t, "sa.key", signingKey)
	if !slices.ContainsFunc(flags, setsAuthorizers) {
		flags = append([]string{"--authorization-mode=RBAC"}, flags...)
	}
	c.flags = append([]string{
		"--etcd-servers=" + c.etcd.url,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--tls-cert-file=" + WriteFile(t, "tls.crt", serving.Cert),
		"--tls-private-key-file=" + WriteFile(t, "tls.key", serving.Key),
		"--client-ca-file=" + WriteFile(t, "client-ca.crt", c.ClientCA.Cert),
		"--token-auth-file=" + WriteFile(t, "tokens.csv", tokenFile()),
		"--service-account-key-file=" + signingKeyFile, "--service-account-signing-key-file=" + signingKeyFile,
		"--service-account-issuer=https://127.0.0.1",
		// On loopback, so that a webhook or APIService under test never dials another host.
		"--service-cluster-ip-range=127.77.0.0/24",
		"--disable-admission-plugins=ServiceAccount",
	}, flags...)

	c.APIServer = c.addServer(t, nil)
	c.admin.Grant(Reader, "", Rule{Verbs: []string{"list", "watch"}, APIGroups: []string{"*"}, Resources: []string{"*"}})
	return c
}

// AddServer starts another API server on the same etcd, with the cluster's flags and these.
// A test can write through it while the first is down.
func (c *Cluster) AddServer(flags ...string) *APIServer {
	c.t.Helper()
	c.mustOwn()
	return c.addServer(c.t, flags)
}

// AddServerOn is AddServer for one that reaches etcd at another URL, such as a relay's.
func (c *Cluster) AddServerOn(etcdURL string) *APIServer {
	c.t.Helper()
	c.mustOwn()
	s := newAPIServer(c.t, c.ServingCA, slices.Concat([]string{"--etcd-servers=" + etcdURL}, c.flags[1:]))
	s.Start()
	c.servers = append(c.servers, s)
	return s
}

func (c *Cluster) addServer(t T, flags []string) *APIServer {
	t.Helper()
	s := newAPIServer(t, c.ServingCA, slices.Concat(c.flags, flags))
	s.Start()
	c.servers = append(c.servers, s)
	return s
}

// EtcdURL is where etcd listens, in plain HTTP.
func (c *Cluster) EtcdURL() string { return c.etcd.url }

// StopEtcd kills etcd, and leaves the API servers running.
func (c *Cluster) StopEtcd() {
	c.t.Helper()
	c.mustOwn()
	c.etcd.process.Kill()
}

// StartEtcd starts a stopped etcd on its data.
func (c *Cluster) StartEtcd() {
	c.t.Helper()
	c.etcd.start()
}

// Backup is a copy of etcd's data.
type Backup struct{ dir string }

// Backup copies etcd's data. No connection breaks.
func (c *Cluster) Backup() Backup {
	c.t.Helper()
	c.mustOwn()
	backup := Backup{dir: filepath.Join(c.t.TempDir(), "backup")}

	// The files of a stopped process are as a crash would leave them, and etcd recovers from that.
	process := c.etcd.process
	process.Signal(syscall.SIGSTOP)
	defer process.Signal(syscall.SIGCONT)
	_, err := syscall.Wait4(process.Pid(), nil, syscall.WUNTRACED, nil)
	Check(c.t, err)
	Check(c.t, os.CopyFS(backup.dir, os.DirFS(c.etcd.dir)))
	return backup
}

// Restore takes the cluster back to a backup, resource versions included. It restarts the API servers that were running.
func (c *Cluster) Restore(backup Backup) {
	c.t.Helper()
	c.mustOwn()
	for _, s := range c.servers {
		if s.process.Running() {
			s.Stop()
			defer s.Start()
		}
	}
	c.etcd.process.Kill()
	Check(c.t, os.RemoveAll(c.etcd.dir))
	Check(c.t, os.CopyFS(c.etcd.dir, os.DirFS(backup.dir)))
	c.etcd.start()
}

type etcd struct {
	t                 T
	dir, url, peerURL string
	process           *Process
}

func (e *etcd) start() {
	e.t.Helper()
	e.process = Start(e.t, exec.Command(Tool(e.t, assets.Etcd),
		"--data-dir="+e.dir, "--unsafe-no-fsync", "--log-level=warn", "--quota-backend-bytes=8000000000",
		// A sole member has nobody to wait for.
		"--heartbeat-interval=20", "--election-timeout=100",
		"--listen-client-urls="+e.url, "--advertise-client-urls="+e.url,
		"--listen-peer-urls="+e.peerURL, "--initial-advertise-peer-urls="+e.peerURL, "--initial-cluster=default="+e.peerURL))
	client := NewClient(e.t, Endpoint{URL: e.url}, Anonymous)
	e.process.WaitUntil(func() error { return client.Probe("/health") })
}
