package config

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/watchproxy/watchproxy/settings"
)

// GroupAnnotation holds, on each flag, the title that help lists it under.
const GroupAnnotation = "watchproxy/group"

// declaration is one flag and config key.
type declaration struct {
	name  string
	value pflag.Value
	usage string
}

func declare(set *pflag.FlagSet, title string, declarations []declaration) {
	for _, d := range declarations {
		flag := set.VarPF(d.value, d.name, "", d.usage)
		flag.Annotations = map[string][]string{GroupAnnotation: {title}}
		if d.value.Type() == kindBool {
			flag.NoOptDefVal = "true"
		}
	}
}

func newFlagSet() *pflag.FlagSet {
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	set.SortFlags = false
	return set
}

// sharedFlags serve every command.
func (o *Options) sharedFlags() *pflag.FlagSet {
	set := newFlagSet()
	declare(set, "Flags of every command", []declaration{
		{"kubeconfig", text(&o.Kubeconfig, kindFile), "the clusters and the proxy's own credentials (default: kubectl's rules, then in-cluster)"},
		{"kubeconfig-dir", text(&o.KubeconfigDir, kindDir), "a directory of kubeconfig files, such as mounted Secrets"},
		{"context", &list{target: &o.Contexts, kind: "NAME"}, "a context to use; repeatable (default: the current context)"},
		{"all-contexts", boolean(&o.AllContexts), "use every context"},
		{"config", text(&o.ConfigFile, kindFile), "YAML with any flag of serve by its name, and settings per cluster; the command line wins"},
		{"state-dir", text(&o.StateDir, kindDir), "where the generated CA and signing key are kept (default: the user's state directory)"},
	})
	return set
}

func (o *Options) flags() *pflag.FlagSet {
	set := newFlagSet()
	declare(set, "Serving", []declaration{
		{"listen", text(&o.Listen, "ADDR", address), "address of the Kubernetes API, over TLS; port 0 picks one"},
		{"admin-listen", text(&o.AdminListen, "ADDR", address), "address of /livez, /readyz, /metrics, /status and the page, over plain HTTP"},
		{"probe-listen", text(&o.ProbeListen, "ADDR", optional(address)), "a second address with only /livez, /readyz and /metrics"},
		{"connect-listen", text(&o.ConnectListen, "ADDR", optional(address)), "address of an HTTP proxy that serves each cluster at its own URL"},
		{"connect-others", boolean(&o.ConnectOthers), "at a loopback --connect-listen, pass through what is for no cluster too"},
		{"write-pod-trust", text(&o.WritePodTrust, kindDir), "keep files here by which another container of the pod trusts the proxy"},
		{"disable-http2", boolean(&o.DisableHTTP2), "serve only HTTP/1.1: less CPU an event, but a connection a watch"},
		{"default-cluster", text(&o.DefaultCluster, "NAME"), "of several clusters, the one that is also served at /"},
		{"write-kubeconfig", text(&o.WriteKubeconfig, kindFile), "keep a kubeconfig here for another container of the pod"},
		{"write-kubeconfig-token-file", text(&o.PodTokenFile, kindFile), "where that container finds its own token"},
		{"write-kubeconfig-view", text(&o.PodView, "NAME"), "the view that this kubeconfig reads through"},
		{"reload-interval", duration(&o.ReloadInterval, positive), "how often files are checked for changes"},
		{"shutdown-delay-duration", duration(&o.ShutdownDelay, notNegative), "how long to go on serving, unready, after a signal"},
		{"shutdown-grace-period", duration(&o.ShutdownGracePeriod, notNegative), "how long requests then have to end"},
	})
	declare(set, "Clusters from Secrets", o.secretFlags())
	declare(set, "Replicas", o.Replicas.flags())
	declare(set, "TLS", []declaration{
		{"tls-cert-file", text(&o.TLSCertFile, kindFile), "serving certificate chain, in place of a generated one"},
		{"tls-private-key-file", text(&o.TLSKeyFile, kindFile), "the key of --tls-cert-file"},
		{"tls-ca-file", text(&o.TLSCAFile, kindFile), "the CA that consumers are told to trust with --tls-cert-file"},
		{"tls-host", &list{target: &o.TLSHosts, kind: "HOST", commas: true, check: hostName}, "a name that consumers use; a certificate for none of them is a fault; repeatable"},
		{"tls-san", &list{target: &o.TLSSANs, kind: "HOST", commas: true, check: hostName}, "another DNS name or IP address for the generated certificate; repeatable"},
	})
	declare(set, "Identity", []declaration{
		{"issued-tokens", boolean(&o.IssuedTokens), "accept tokens from 'watchproxy kubeconfig --as' and '--as-proxy'"},
		{"token-signing-key-file", &list{target: &o.SigningKeyFiles, kind: kindFile}, "signing keys, in place of a generated one; repeatable, and the first signs"},
		{"token-deny-list-file", text(&o.DenyListFile, kindFile), "IDs of revoked tokens, one a line, beside those in the state directory"},
		{"anonymous-auth", boolean(&o.Proxy.AnonymousAuth), "forward requests that carry no credential"},
		{"accept-cluster-certificates", boolean(&o.Proxy.AcceptClusterCertificates), "at --listen too, accept the client certificate that the proxy holds for a cluster"},
		{"cors-allowed-origins", &list{target: &o.Proxy.CORSAllowedOrigins, kind: "REGEXP", check: regularExpression}, "origins that browsers may call from; repeatable"},
	})
	declare(set, "Logs and profiles", []declaration{
		{"access-log", boolean(&o.Proxy.AccessLog), "log every request"},
		{"log-cached-reads", boolean(&o.Proxy.LogCachedReads), "log the reads that the cluster never sees, and so can't audit"},
		{"audit-log-path", text(&o.AuditLogPath, kindFile), "append every request here as audit.k8s.io/v1 events; - is stdout"},
		{"log-level", Choice(&o.LogLevel, "debug", "info", "warn", "error"), "the least level that is logged"},
		{"log-format", Choice(&o.LogFormat, "auto", "json", "text"), "auto is text on a terminal, and JSON elsewhere"},
		{"profiling", boolean(&o.Profiling), "serve /debug/pprof/ at the admin address"},
	})
	declare(set, "Limits", []declaration{
		{"max-watches", count(&o.Proxy.MaxWatches, positive), "open watches of all consumers"},
		{"max-watches-per-identity", count(&o.Proxy.MaxWatchesPerIdentity, positive), "open watches of one consumer"},
		{"max-streams", count(&o.Proxy.MaxStreams, positive), "streams of all clusters; at most 4 for each MiB of the memory limit, unless set"},
		{"max-cache-bytes", size(&o.Proxy.MaxCacheBytes), "all that is held for all clusters; 32% of the memory limit if there is one"},
		{"max-selector-bytes", size(&o.Proxy.MaxSelectorBytes), "the selectors of one request"},
		{"max-header-bytes", size(&o.MaxHeaderBytes), "the URL and headers of one request"},
		{"read-header-timeout", duration(&o.ReadHeaderTimeout, positive), "how long a consumer may take to send its headers"},
		{"stalled-consumer-timeout", duration(&o.Proxy.StalledConsumerTimeout, positive), "how long a write to a consumer may block"},
		{"dead-connection-timeout", duration(&o.DeadConnectionTimeout, positive), "how soon a dead HTTP/2 connection is dropped, upstream or to a consumer"},
		{"websocket-ping-interval", duration(&o.Proxy.WebSocketPingInterval, positive), "how often a WebSocket watch is pinged"},
		{"exec-timeout", duration(&o.ExecTimeout, positive), "how long a kubeconfig's exec plugin may run"},
	})
	set.AddFlagSet(endpointFlag(&o.soleEndpoints))
	set.AddFlagSet(clusterFlags(&o.everyCluster))
	set.AddFlagSet(o.sharedFlags())
	return set
}

// entryFlags returns the keys of a cluster's entry in the config file.
func entryFlags() *pflag.FlagSet {
	set := clusterFlags(&settings.Cluster{})
	set.AddFlagSet(endpointFlag(new([]string)))
	return set
}

// clusterFlags can also be set for one cluster, in the config file.
func clusterFlags(c *settings.Cluster) *pflag.FlagSet {
	set := newFlagSet()
	declare(set, "Caching (also per cluster)", []declaration{
		{"mode", Choice(&c.Mode, string(settings.ModeCache), string(settings.ModeForward)), "forward turns the cache off"},
		{"assume", &list{target: &c.Assume, kind: "PREMISE", commas: true, check: oneOf(settings.Assumable())},
			"take same-answers or rbac-only as true, where the proxy can't show it; repeatable"},
		{"no-cache", resources(&c.NoCache), "keep out of the cache, beside Secrets; repeatable globs"},
		{"cache-secrets", boolean(&c.CacheSecrets), "hold Secrets in memory too, unless --no-cache names them"},
		{"session-reads", resources(&c.SessionReads), "read from the cache, which may lack others' writes; globs"},
		{"poll", resources(&c.Poll), "watch by listing, for APIs that can only list; repeatable globs"},
		{"poll-interval", duration(&c.PollInterval, positive), "how often --poll lists"},
		{"share-at-once", boolean(&c.ShareAtOnce), "fill every stream on the proxy's credential, even for a consumer that reads alone"},
		{"authorization-ttl", authorizationTTL(c),
			"how long an access check lasts; at most 1m (default: 10s for new reads, 10m for open watches)"},
		{"rbac-decision-ttl", duration(&c.RBACDecisionTTL, positive),
			"how long an open watch keeps a decision that RBAC made; --authorization-ttl, if set, is the default"},
	})
	s := &c.Streams
	declare(set, "Streams (also per cluster)", []declaration{
		{"max-staleness", duration(&s.MaxStaleness, notNegative), "end watches that have been out of contact this long; 0 never does"},
		{"silence-timeout", duration(&s.SilenceTimeout, positive), "give up on an upstream watch or list that has sent nothing this long"},
		{"stream-idle-timeout", duration(&s.IdleTimeout, positive), "how long a stream outlives its last use"},
		{"not-found-timeout", duration(&s.NotFoundTimeout, positive), "how long a new 401, 403 or 404 is put down to a server that is starting"},
		{"drift-check-interval", duration(&s.DriftCheckInterval, notNegative), "how often a stream is compared with a list; 0 never does"},
		{"max-backoff", duration(&s.MaxBackoff, positive), "the longest wait between retries"},
		{"history-age", duration(&s.HistoryAge, positive), "how long a stream keeps events for resumes"},
		{"history-bytes", size(&s.HistoryBytes), "how much of them one stream keeps"},
		{"max-concurrent-lists", count(&s.MaxConcurrentLists, positive), "streams that may list at once"},
		{"bookmark-wait-bytes", size(&s.BookmarkWaitBytes), "a most-recent list above this size waits for a bookmark, and is not compared"},
		{"merge-namespaces", count(&s.MergeNamespaces, notNegative), "watched namespaces at which one cluster-wide stream takes over; 0 never does"},
		{"merge-selectors", count(&s.MergeSelectors, notNegative), "distinct selectors at which one stream of all objects takes over; 0 never does"},
	})
	declare(set, "Write loops (also per cluster)", []declaration{
		{"write-loop", Choice(&c.WriteLoop, string(settings.WriteLoopReport), string(settings.WriteLoopBrake), string(settings.WriteLoopOff)), "what a runaway writer gets"},
		{"write-loop-resource-limit", count(&c.WriteLoopResourceLimit, positive), "writes a minute by one consumer to one resource"},
		{"write-loop-object-limit", count(&c.WriteLoopObjectLimit, positive), "writes a minute by one consumer to one object"},
	})
	declare(set, "Shim (also per cluster)", []declaration{
		{"disable-shim", &list{target: &c.Shim.Disabled, kind: "ENDPOINT", commas: true, check: oneOf(settings.ShimEndpoints())}, "never fill in version, health, discovery or openapi; repeatable"},
		{"server-version", text(&c.Shim.ServerVersion, "SEMVER", optional(semver)), "serve this as /version, whatever the cluster says"},
		{"api-group", &list{target: &c.Shim.APIGroups, kind: "GROUP/VERSION", commas: true, check: groupVersion}, "a group for a missing root /apis; repeatable"},
		{"hide", resources(&c.Shim.Hide), "leave out of discovery; repeatable globs"},
		{"hide-unlistable", boolean(&c.Shim.HideUnlistable), "also leave out resources that lastingly can't be listed"},
		{"unlistable-after", duration(&c.Shim.UnlistableAfter, positive), "how long lists must fail before --hide-unlistable acts"},
	})
	return set
}

// authorizationTTL is empty until it is set, and then holds for new reads and open watches alike.
func authorizationTTL(c *settings.Cluster) pflag.Value {
	given := duration(&c.AuthorizationTTL, positive, atMost(time.Minute))
	return scalar[time.Duration]{
		target: &c.ReadTTL, kind: given.Type(),
		parse: func(text string) (time.Duration, error) {
			if text == "" {
				return c.ReadTTL, nil
			}
			err := given.Set(text)
			return c.AuthorizationTTL, err
		},
		format: func(read time.Duration) string {
			if read != c.AuthorizationTTL {
				return ""
			}
			return given.String()
		},
	}
}
