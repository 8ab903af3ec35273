# A Prometheus rule file. It is also the spec of a PrometheusRule, as it stands.
groups:
  - name: watchproxy
    rules:
      - alert: WatchproxyClusterDown
        expr: watchproxy_cluster_state{state="down"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} can't reach cluster {{ $labels.cluster }}."
          description: Its consumers get 503. `watchproxy status errors` gives the cause and the cure.
      - alert: WatchproxyClusterNotReady
        expr: watchproxy_cluster_failed_check == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The API server of cluster {{ $labels.cluster }} fails its check {{ $labels.check }}."
          description: Requests may hang, and watches get no events. `watchproxy status errors` gives the cure.
      - alert: WatchproxyEndpointNotReady
        expr: watchproxy_endpoint_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Cluster {{ $labels.cluster }} can't fail over to {{ $labels.url }}."
          description: The proxy's log and `endpoints` in /status give the cause and the cure.
      - alert: WatchproxyClusterDegraded
        expr: watchproxy_cluster_state{state="degraded"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Cluster {{ $labels.cluster }} is not ready, refuses the proxy's credential, fails a stream or has a wrong endpoint."
          description: "`watchproxy status errors` gives the cause and the cure."
      - alert: WatchproxyClusterPassedThrough
        expr: watchproxy_cluster_passed_through{reason!="detached"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Cluster {{ $labels.cluster }} gets no cache and no shim: {{ $labels.reason }}."
          description: "`watchproxy status passed-through` gives the cause and the cure."
      - alert: WatchproxyStreamStale
        # A cluster that is down has its own alert, in place of one for each resource.
        expr: watchproxy_streams{state="stale"} > 0 and on (job, instance, cluster) watchproxy_cluster_up == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.resource }} of cluster {{ $labels.cluster }} is out of contact past --max-staleness."
          description: Its watches were ended, and new ones get 503. `watchproxy status --unhealthy` says why.
      - alert: WatchproxyWriteLoop
        expr: watchproxy_write_loops_active > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A consumer writes to cluster {{ $labels.cluster }} in a loop."
          description: "`watchproxy status write-loops` names it, and --write-loop=brake slows it."
      - alert: WatchproxyCertificateExpiring
        expr: watchproxy_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} has {{ $value | humanizeDuration }} left."
          description: Renew it. The proxy reads the new one with no restart.
      - alert: WatchproxyTokenExpiring
        expr: max by (id) (watchproxy_issued_token_expiry_timestamp_seconds - time() and watchproxy_issued_token_expiring == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Issued token {{ $labels.id }} is in use, and has {{ $value | humanizeDuration }} left."
          description: "`watchproxy status tokens` names its user. Give that consumer a new one from `watchproxy kubeconfig`."
      - alert: WatchproxyAuditEventsLost
        expr: increase(watchproxy_audit_events_lost_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} can't write its audit log."
          description: "Requests are still served. `watchproxy status errors` gives the cause."
      - alert: WatchproxyReloadFailing
        expr: watchproxy_reload_errors > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A file or setting of {{ $labels.instance }} is wrong, or not in effect."
          description: "`watchproxy status errors` names it. A broken file also stops the next start."
      - alert: WatchproxyCacheNearlyFull
        expr: watchproxy_cache_bytes / watchproxy_cache_limit_bytes > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The cache of {{ $labels.instance }} is {{ $value | humanizePercentage }} full."
          description: Raise the memory limit, or give the largest resources to --no-cache.
