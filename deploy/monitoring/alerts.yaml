# A Prometheus rule file. It is also the spec of a PrometheusRule, as it stands.
# The label upstream is the cluster that the proxy serves. The label cluster may be Prometheus's own, for where it runs.
# Give each `watchproxy status` the --namespace of the proxy's pods.
groups:
  - name: watchproxy
    rules:
      - alert: WatchproxyDown
        # No replica of a job is left, or there is no proxy at all. A job that is removed on purpose alerts for 6 hours.
        expr: >-
          group by (cluster, namespace, job) (last_over_time(watchproxy_build_info[6h]))
          unless group by (cluster, namespace, job) (watchproxy_build_info)
          or absent_over_time(watchproxy_build_info[6h])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No watchproxy{{ with $labels.job }} of job {{ . }}{{ end }} is running, or none can be scraped."
          description: Its consumers may have no way to their clusters, and no other alert of these can fire. See to its pods.
      - alert: WatchproxyReplicaDown
        expr: last_over_time(watchproxy_build_info[6h]) and on (job, instance) up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} doesn't answer."
          description: "`watchproxy status replicas` gives the cause."
      - alert: WatchproxyClusterDown
        expr: watchproxy_cluster_state{state="down"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} can't reach cluster {{ $labels.upstream }}."
          description: Its consumers get 503. `watchproxy status errors` gives the cause and the cure.
      - alert: WatchproxyClusterNotReady
        expr: watchproxy_cluster_failed_check == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The API server of cluster {{ $labels.upstream }} fails its check {{ $labels.check }}."
          description: Requests may hang, and watches get no events. `watchproxy status errors` gives the cure.
      - alert: WatchproxyEndpointNotReady
        expr: watchproxy_endpoint_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Cluster {{ $labels.upstream }} can't fail over to {{ $labels.url }}."
          description: The proxy's log and `endpoints` in /status give the cause and the cure.
      - alert: WatchproxyClusterDegraded
        expr: watchproxy_cluster_state{state="degraded"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Cluster {{ $labels.upstream }} is not ready, refuses the proxy's credential, fails a stream or has a wrong endpoint."
          description: "`watchproxy status errors` gives the cause and the cure."
      - alert: WatchproxyClusterPassedThrough
        expr: watchproxy_cluster_passed_through{reason!="detached"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Cluster {{ $labels.upstream }} gets no cache and no shim: {{ $labels.reason }}."
          description: "`watchproxy status passed-through` gives the cause and the cure."
      - alert: WatchproxyStreamStale
        # A cluster that is down has its own alert, in place of one for each resource.
        expr: watchproxy_streams{state="stale"} > 0 and on (job, instance, upstream) watchproxy_cluster_up == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.resource }} of cluster {{ $labels.upstream }} is out of contact past --max-staleness."
          description: Its watches were ended, and new ones get 503. `watchproxy status --unhealthy` says why.
      - alert: WatchproxyWriteLoop
        expr: watchproxy_write_loops_active > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A consumer writes to cluster {{ $labels.upstream }} in a loop."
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
