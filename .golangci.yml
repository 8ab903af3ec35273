version: "2"

run:
  allow-parallel-runners: true
  relative-path-mode: cfg
  build-tags: [mutants, kcp, failover, k9s, pods, java]

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - gocritic
    - misspell
    - revive
    - unconvert
    - unparam
  settings:
    # Which of our packages each folder may import. The longest matching prefix decides.
    # The leaves are internal, settings and status. cmd may import anything.
    depguard:
      rules:
        fleet:
          list-mode: lax
          files: ["${config-path}/fleet/**"]
          allow:
            - github.com/watchproxy/watchproxy/fleet
            - github.com/watchproxy/watchproxy/cluster
            - github.com/watchproxy/watchproxy/proxy
            - github.com/watchproxy/watchproxy/internal
            - github.com/watchproxy/watchproxy/settings
            - github.com/watchproxy/watchproxy/status
          deny:
            - pkg: github.com/watchproxy/watchproxy
              desc: fleet may import only cluster, proxy and the leaves
        proxy:
          list-mode: lax
          files: ["${config-path}/proxy/**"]
          allow:
            - github.com/watchproxy/watchproxy/proxy
            - github.com/watchproxy/watchproxy/cluster
            - github.com/watchproxy/watchproxy/cache
            - github.com/watchproxy/watchproxy/shim
            - github.com/watchproxy/watchproxy/internal
            - github.com/watchproxy/watchproxy/settings
            - github.com/watchproxy/watchproxy/status
          deny:
            - pkg: github.com/watchproxy/watchproxy
              desc: proxy may import only cluster, cache, shim and the leaves
        cluster:
          list-mode: lax
          files: ["${config-path}/cluster/**"]
          allow:
            - github.com/watchproxy/watchproxy/cluster
            - github.com/watchproxy/watchproxy/internal
            - github.com/watchproxy/watchproxy/settings
            - github.com/watchproxy/watchproxy/status
          deny:
            - pkg: github.com/watchproxy/watchproxy
              desc: cluster may import only the leaves
        cache:
          list-mode: lax
          files: ["${config-path}/cache/**"]
          allow:
            - github.com/watchproxy/watchproxy/cache
            - github.com/watchproxy/watchproxy/internal
            - github.com/watchproxy/watchproxy/settings
            - github.com/watchproxy/watchproxy/status
          deny:
            - pkg: github.com/watchproxy/watchproxy
              desc: cache may import only the leaves
        shim:
          list-mode: lax
          files: ["${config-path}/shim/**"]
          allow:
            - github.com/watchproxy/watchproxy/shim
            - github.com/watchproxy/watchproxy/internal
            - github.com/watchproxy/watchproxy/settings
            - github.com/watchproxy/watchproxy/status
          deny:
            - pkg: github.com/watchproxy/watchproxy
              desc: shim may import only the leaves
        tls:
          list-mode: lax
          files: ["${config-path}/tls/**"]
          allow:
            - github.com/watchproxy/watchproxy/tls
          deny:
            - pkg: github.com/watchproxy/watchproxy
              desc: tls imports none of our packages
        internal:
          list-mode: lax
          files: ["${config-path}/internal/**"]
          allow:
            - github.com/watchproxy/watchproxy/internal
            - github.com/watchproxy/watchproxy/settings
            - github.com/watchproxy/watchproxy/status
          deny:
            - pkg: github.com/watchproxy/watchproxy
              desc: a leaf may import only other leaves
        plain-data:
          list-mode: lax
          files: ["${config-path}/settings/**", "${config-path}/status/**"]
          allow:
            - github.com/watchproxy/watchproxy/settings
            - github.com/watchproxy/watchproxy/status
          deny:
            - pkg: github.com/watchproxy/watchproxy
              desc: settings and status are plain data
        # Inside cache, on top of the rule above. A test may build what its package is only handed.
        cache-watcher:
          list-mode: lax
          files: ["${config-path}/cache/internal/watcher/**", "!$test"]
          allow:
            - github.com/watchproxy/watchproxy/cache/internal/registry
            - github.com/watchproxy/watchproxy/cache/internal/stream
            - github.com/watchproxy/watchproxy/cache/internal/store
            - github.com/watchproxy/watchproxy/cache/internal/poll
            - github.com/watchproxy/watchproxy/cache/internal/recent
          deny:
            - pkg: github.com/watchproxy/watchproxy/cache
              desc: of the cache, watcher may import only registry, stream, store, poll and recent
        cache-session:
          list-mode: lax
          files: ["${config-path}/cache/internal/session/**", "!$test"]
          allow:
            - github.com/watchproxy/watchproxy/cache/internal/lister
            - github.com/watchproxy/watchproxy/cache/internal/registry
            - github.com/watchproxy/watchproxy/cache/internal/stream
            - github.com/watchproxy/watchproxy/cache/internal/store
          deny:
            - pkg: github.com/watchproxy/watchproxy/cache
              desc: of the cache, session may import only lister, registry, stream and store
        cache-lister:
          list-mode: lax
          files: ["${config-path}/cache/internal/lister/**", "!$test"]
          allow:
            - github.com/watchproxy/watchproxy/cache/internal/registry
            - github.com/watchproxy/watchproxy/cache/internal/stream
            - github.com/watchproxy/watchproxy/cache/internal/store
            - github.com/watchproxy/watchproxy/cache/internal/recent
          deny:
            - pkg: github.com/watchproxy/watchproxy/cache
              desc: of the cache, lister may import only registry, stream, store and recent
        cache-registry:
          list-mode: lax
          files: ["${config-path}/cache/internal/registry/**", "!$test"]
          allow:
            - github.com/watchproxy/watchproxy/cache/internal/round
            - github.com/watchproxy/watchproxy/cache/internal/stream
            - github.com/watchproxy/watchproxy/cache/internal/recent
          deny:
            - pkg: github.com/watchproxy/watchproxy/cache
              desc: of the cache, registry may import only stream, round and recent
        cache-stream:
          list-mode: lax
          files: ["${config-path}/cache/internal/stream/**", "!$test"]
          allow:
            - github.com/watchproxy/watchproxy/cache/internal/store
            - github.com/watchproxy/watchproxy/cache/internal/round
            - github.com/watchproxy/watchproxy/cache/internal/recent
          deny:
            - pkg: github.com/watchproxy/watchproxy/cache
              desc: of the cache, stream may import only store, round and recent
        cache-poll:
          list-mode: lax
          files: ["${config-path}/cache/internal/poll/**", "!$test"]
          allow:
            - github.com/watchproxy/watchproxy/cache/internal/store
            - github.com/watchproxy/watchproxy/cache/internal/recent
          deny:
            - pkg: github.com/watchproxy/watchproxy/cache
              desc: of the cache, poll may import only store and recent
        cache-bottom:
          list-mode: lax
          files: ["${config-path}/cache/internal/{store,round,recent}/**", "!$test"]
          deny:
            - pkg: github.com/watchproxy/watchproxy/cache
              desc: store, round and recent import nothing of the cache
        tools:
          list-mode: lax
          files: ["${config-path}/internal/{backoff,budget,task}/**"]
          allow:
            - github.com/watchproxy/watchproxy/internal/backoff
          deny:
            - pkg: github.com/watchproxy/watchproxy
              desc: of our packages, budget and task may import only backoff
  exclusions:
    presets:
      - std-error-handling
    rules:
      - linters: [bodyclose]
        path: (_test\.go$|^test/)

formatters:
  enable:
    - gofmt
    - goimports

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
