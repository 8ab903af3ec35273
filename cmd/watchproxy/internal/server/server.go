// Package server runs the proxy as a process: it listens, follows its files, and drains.
package server

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/admin"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/attach"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/auditfile"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/coalesce"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/logging"
	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/statedir"
	"github.com/watchproxy/watchproxy/fleet"
	"github.com/watchproxy/watchproxy/internal/token"
	"github.com/watchproxy/watchproxy/internal/tunnel"
	"github.com/watchproxy/watchproxy/proxy"
	"github.com/watchproxy/watchproxy/status"
)

// Process is what a server starts from.
type Process struct {
	// Options are the ones in force at the start, and CommandLine reads them again.
	Options     *config.Options
	CommandLine *config.CommandLine
	Version     string
	Log         zerolog.Logger
	// Stdout gets the kubectl command to try.
	Stdout io.Writer
}

type server struct {
	Process
	started  time.Time
	joined   atomic.Bool
	draining atomic.Bool
	registry *prometheus.Registry

	listeners   listeners
	certificate certificate
	tokens      *token.Keyring
	auditLog    *auditfile.File
	proxy       *proxy.Proxy
	clusters    *clusters
	own         ownKubeconfig
	// podCluster is the one that --write-kubeconfig names.
	podCluster string
	// tunnels and attachments are nil without --connect-listen, and keeper without --keep-attached.
	tunnels     *tunnel.Listener
	attachments *attachments
	keeper      *attach.Keeper

	root         root
	reloadErrors reloadErrors
	// upgrades counts the open requests for another protocol, such as an exec.
	upgrades atomic.Int64
}

// Run serves until ctx ends, and then drains. An error at the start comes before anything is served.
func Run(ctx context.Context, process Process) error {
	s := &server{Process: process, started: time.Now(), registry: prometheus.NewRegistry()}
	defer s.close()
	if err := s.open(ctx); err != nil {
		return err
	}
	return s.serve(ctx)
}

func (s *server) open(ctx context.Context) (err error) {
	o := s.Options
	if s.listeners, err = listen(o); err != nil {
		return err
	}
	fixed := fleet.Options{Cluster: o.ClusterOptions(s.Version), Log: s.Log}
	if s.clusters, err = loadClusters(ctx, o, fixed, s.listeners); err != nil {
		return err
	}
	if err = s.fetchKeys(ctx); err != nil {
		return err
	}
	if s.certificate, err = openCertificate(o, s.listeners.api); err != nil {
		return err
	}
	if s.tokens, err = statedir.Keyring(o); err != nil {
		return err
	}
	if err = s.writePodKubeconfig(); err != nil {
		return err
	}
	options := proxy.Options{Settings: o.Proxy, Tokens: s.tokens, Log: s.Log, Registerer: s.registry}
	if s.auditLog, err = openAuditLog(o.AuditLogPath, s.registry); err != nil {
		return err
	}
	if s.auditLog != nil {
		options.AuditLog = s.auditLog
	}
	if s.proxy, err = proxy.New(options); err != nil {
		return err
	}
	if err = s.proxy.SetViews(o.Views); err != nil {
		return err
	}
	if err = s.clusters.Apply(s.proxy); err != nil {
		return err
	}
	s.root.isServed.Store(s.clusters.AtRoot() != "")
	s.joined.Store(o.Replicas.PeerMetricsURL == "" && o.Replicas.CAConfigMap == "")
	if o.KeepAttached {
		s.keeper = &attach.Keeper{Client: s.clusters.secrets.client(), Settle: settleIntervals * o.ReloadInterval, Log: s.Log}
	}
	return s.openTunnels()
}

func (s *server) close() {
	if s.proxy != nil {
		s.proxy.Close()
	}
	if s.clusters != nil {
		s.clusters.close()
	}
	if s.auditLog != nil {
		s.auditLog.Close()
	}
	s.listeners.close()
}

func (s *server) serve(ctx context.Context) error {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	// Requests outlive ctx, while they drain.
	requests, endRequests := context.WithCancel(context.WithoutCancel(ctx))
	defer endRequests()
	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	api := newAPIServer(requests, s.Options, s, s.tlsConfig(s.Options.Proxy.AcceptClusterCertificates), s.Log)
	defer func() { _ = api.Close() }()
	s.proxy.ConfigureServer(api)
	tasks.Go(func() { watchMemory(requests, s.proxy.EndStalled, s.Log) })
	tasks.Go(func() { fail(api.ServeTLS(coalesce.Listener{Listener: s.proxy.Listener(s.listeners.api)}, "", "")) })
	if s.listeners.connect != nil {
		connect := s.newConnectServer(requests)
		defer func() { _ = connect.Close() }()
		api.RegisterOnShutdown(func() { _ = connect.Close() })
		tasks.Go(func() { fail(connect.Serve(s.proxy.Listener(s.listeners.connect))) })
		tasks.Go(func() { fail(api.Serve(s.tunnels)) })
	}
	for listener, handler := range s.adminHandlers() {
		plain := &http.Server{
			Handler:           handler,
			ReadHeaderTimeout: s.Options.ReadHeaderTimeout,
			IdleTimeout:       idleTimeout,
			ErrorLog:          logging.Standard(s.Log),
		}
		defer func() { _ = plain.Close() }()
		tasks.Go(func() { fail(plain.Serve(listener)) })
	}
	s.announce()

	var followers sync.WaitGroup
	following, stopFollowing := context.WithCancel(requests)
	followers.Go(func() { s.followClusters(following) })
	followers.Go(func() { s.join(following) })
	if secrets := s.clusters.secrets; secrets != nil {
		followers.Go(func() { secrets.Run(following) })
	}
	if s.keeper != nil {
		followers.Go(func() { s.keepAttached(following) })
	}
	// Keys and the deny list count for as long as any request runs.
	tasks.Go(func() { s.followSecrets(requests) })
	if s.auditLog != nil {
		tasks.Go(func() { followAuditLog(requests, s.auditLog, s.subject("audit log")) })
	}

	<-running.Done()
	s.goUnready()
	stopFollowing()
	followers.Wait()
	s.own.remove()
	s.drain(requests, api)
	if err := context.Cause(running); !errors.Is(err, context.Cause(ctx)) {
		return err
	}
	return nil
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header["Upgrade"] != nil {
		s.upgrades.Add(1)
		defer s.upgrades.Add(-1)
	}
	s.root.observe(r)
	s.proxy.ServeHTTP(w, r)
}

func (s *server) adminHandlers() map[*listener]http.Handler {
	handlers := admin.New(admin.Options{
		Report:            s.report,
		Ready:             s.readiness,
		CertificateExpiry: func() time.Time { return s.certificate.Leaf().NotAfter },
		CertificateValid:  func() bool { return s.certificate.Check(s.Options.TLSHosts) == nil },
		Registry:          s.registry,
		Profiling:         s.Options.Profiling,
		LoopbackOnly:      s.listeners.admin.onLoopback(),

		ProbesLoopbackOnly: s.listeners.probe != nil && s.listeners.probe.onLoopback(),
	})
	byListener := map[*listener]http.Handler{s.listeners.admin: handlers.All}
	if s.listeners.probe != nil {
		byListener[s.listeners.probe] = handlers.Probes
	}
	return byListener
}

func (s *server) report() status.Report {
	report := s.proxy.Report()
	report.Version, report.Started, report.ReloadErrors = s.Version, s.started, s.reloadErrors.all()
	report.MemoryBytes, report.MaxMemoryBytes = memoryInUse()
	report.HasPeers = s.Options.Replicas.PeerMetricsURL != ""
	for i, c := range report.Clusters {
		report.Clusters[i].PassedThrough = s.passedThrough(c.Name)
	}
	return report
}

// announce logs "serving" once every file that a consumer may wait for is written.
func (s *server) announce() {
	err := s.writeOwnKubeconfig()
	event := s.Log.Info().Stringer("listen", s.listeners.api.Addr()).Stringer("admin", s.listeners.admin.Addr())
	if s.listeners.probe != nil {
		event.Stringer("probe", s.listeners.probe.Addr())
	}
	if s.listeners.connect != nil {
		event.Stringer("connect", s.listeners.connect.Addr())
	}
	event.Int("clusters", len(s.clusters.Entries())).Str("version", s.Version).Msg("serving")
	// The first reload logs the error. An audit log on the standard output has that to itself.
	if err == nil && s.Options.AuditLogPath != "-" {
		s.own.printCommand(s.Stdout)
	}
}
