// Package config turns the command line and the config file into Options.
// Each setting is declared once, as a flag; the file's keys set the same flags.
package config

import (
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"time"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/settings"
)

// DefaultAdminListen is where a proxy has its status, unless it is told otherwise.
const DefaultAdminListen = "127.0.0.1:7444"

// Options is everything that a user can set.
type Options struct {
	Kubeconfig     string
	KubeconfigDir  string
	Contexts       []string
	AllContexts    bool
	DefaultCluster string
	ConfigFile     string
	StateDir       string

	ClusterSecrets       []string
	ClusterSecretExec    []string
	ClusterSecretExecEnv []string
	KeepAttached         bool

	Listen          string
	AdminListen     string
	ProbeListen     string
	ConnectListen   string
	ConnectOthers   bool
	WritePodTrust   string
	WriteKubeconfig string
	PodTokenFile    string
	PodView         string

	TLSCertFile string
	TLSKeyFile  string
	TLSCAFile   string
	TLSSANs     []string
	TLSHosts    []string

	Replicas Replicas

	IssuedTokens    bool
	SigningKeyFiles []string
	DenyListFile    string

	LogLevel     string
	LogFormat    string
	Profiling    bool
	AuditLogPath string

	ReloadInterval        time.Duration
	ExecTimeout           time.Duration
	DeadConnectionTimeout time.Duration
	ReadHeaderTimeout     time.Duration
	DisableHTTP2          bool
	MaxHeaderBytes        int64
	ShutdownDelay         time.Duration
	ShutdownGracePeriod   time.Duration

	Proxy settings.Proxy
	// Views come from the config file alone.
	Views map[string]settings.View

	everyCluster settings.Cluster
	clusters     map[string]settings.Cluster

	// endpoints are those under a cluster's name, and soleEndpoints those at the top level.
	endpoints     map[string][]string
	soleEndpoints []string
	// endpointsGiven is set if soleEndpoints come from the command line.
	endpointsGiven bool
}

// MemoryLimit is Go's, or zero if it has none.
func MemoryLimit() int64 {
	if limit := debug.SetMemoryLimit(-1); limit != math.MaxInt64 {
		return limit
	}
	return 0
}

func defaults() *Options {
	connection := cluster.DefaultOptions()
	o := &Options{
		Listen:                "127.0.0.1:7443",
		AdminListen:           DefaultAdminListen,
		PodTokenFile:          "/var/run/secrets/kubernetes.io/serviceaccount/token",
		IssuedTokens:          true,
		LogLevel:              "info",
		LogFormat:             "auto",
		ReloadInterval:        connection.ReloadInterval,
		ExecTimeout:           connection.ExecTimeout,
		DeadConnectionTimeout: connection.DeadConnectionTimeout,
		ReadHeaderTimeout:     10 * time.Second,
		MaxHeaderBytes:        256 << 10,
		ShutdownGracePeriod:   20 * time.Second,
		Proxy:                 settings.DefaultProxy(),
		endpoints:             map[string][]string{},
		everyCluster:          settings.DefaultCluster(),
	}
	if limit := MemoryLimit(); limit > 0 {
		o.Proxy = o.Proxy.Within(limit)
	}
	return o
}

// checkTogether finds settings that are each valid, but not side by side.
func (o *Options) checkTogether() error {
	_, isNamedView := o.Views[o.PodView]
	switch {
	case o.AllContexts && len(o.Contexts) > 0:
		return errors.New("context and all-contexts exclude each other; give one")
	case len(o.ClusterSecretExecEnv) > 0 && len(o.ClusterSecretExec) == 0:
		return errors.New("cluster-secret-exec-env has no use without cluster-secret-exec")
	case o.KeepAttached && (len(o.ClusterSecrets) == 0 || o.ConnectListen == ""):
		return errors.New("keep-attached needs cluster-secrets and connect-listen")
	case o.ConnectOthers && o.ConnectListen == "":
		return errors.New("connect-others has no use without connect-listen")
	case o.WritePodTrust != "" && (!o.ConnectOthers || len(o.ClusterSecrets) == 0):
		return errors.New("write-pod-trust is for a sidecar, with connect-others and cluster-secrets")
	case o.PodView != "" && o.WriteKubeconfig == "":
		return errors.New("write-kubeconfig-view has no use without write-kubeconfig")
	case o.PodView != "" && o.PodView != apipath.MineView && !isNamedView:
		return fmt.Errorf("write-kubeconfig-view %q is neither mine nor one of the config file's views", o.PodView)
	case o.Replicas.StateSecret != "" && o.StateDir == "":
		return errors.New("state-secret replaces the keys in the state directory, so name one with state-dir")
	case o.TLSCertFile != "" && len(o.TLSSANs) > 0:
		return errors.New("tls-san adds names to the generated certificate, so it can't go with tls-cert-file")
	case !o.IssuedTokens && (len(o.SigningKeyFiles) > 0 || o.DenyListFile != ""):
		return errors.New("token-signing-key-file and token-deny-list-file have no use while issued-tokens is false")
	}
	return nil
}
