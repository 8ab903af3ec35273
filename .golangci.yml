version: "2"

run:
  allow-parallel-runners: true
  relative-path-mode: cfg
  build-tags: [mutants, kcp, failover, k9s]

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
            - github.com/watchproxy/watchproxy/cache/internal/budget
            - github.com/watchproxy/watchproxy/cache/internal/registry
            - github.com/watchproxy/watchproxy/cache/internal/stream
            - github.com/watchproxy/watchproxy/cache/internal/store
            - github.com/watchproxy/watchproxy/cache/internal/upstream
            - github.com/watchproxy/watchproxy/cache/internal/poll
            - github.com/watchproxy/watchproxy/cache/internal/task
            - github.com/watchproxy/watchproxy/cache/internal/recent
          deny:
            - pkg: github.com/watchproxy/watchproxy/cache
              desc: of the cache, watcher may import only registry, stream, store, upstream, poll, budget and the small tools
        cache-session:
          list-mode: lax
          files: ["${config-path}/cache/internal/session/**", "!$test"]
          allow:
            - github.com/watchproxy/watchproxy/cache/internal/lister
            - github.com/watchproxy/watchproxy/cache/internal/registry
            - github.com/watchproxy/watchproxy/cache/internal/stream
            - github.com/watchproxy/watchproxy/cache/internal/store
            - github.com/watchproxy/watchproxy/cache/internal/upstream
            - github.com/watchproxy/watchproxy/cache/internal/task
          deny:
            - pkg: github.com/watchproxy/watchproxy/cache
              desc: of the cache, session may import only lister, registry, stream, store, upstream and task
        cache-lister:
          list-mode: lax
          files: ["${config-path}/cache/internal/lister/**", "!$test"]
          allow:
            - github.com/watchproxy/watchproxy/cache/internal/budget
            - github.com/watchproxy/watchproxy/cache/internal/registry
            - github.com/watchproxy/watchproxy/cache/internal/stream
            - github.com/watchproxy/watchproxy/cache/internal/store
            - github.com/watchproxy/watchproxy/cache/internal/task
            - github.com/watchproxy/watchproxy/cache/internal/recent
          deny:
            - pkg: github.com/watchproxy/watchproxy/cache
              desc: of the cache, lister may import only registry, stream, store, budget and the small tools
        cache-registry:
          list-mode: lax
          files: ["${config-path}/cache/internal/registry/**", "!$test"]
          allow:
            - github.com/watchproxy/watchproxy/cache/internal/round
            - github.com/watchproxy/watchproxy/cache/internal/stream
            - github.com/watchproxy/watchproxy/cache/internal/budget
            - github.com/watchproxy/watchproxy/cache/internal/upstream
            - github.com/watchproxy/watchproxy/cache/internal/task
            - github.com/watchproxy/watchproxy/cache/internal/recent
          deny:
            - pkg: github.com/watchproxy/watchproxy/cache
              desc: of the cache, registry may import only stream, budget, upstream, round and the small tools
        cache-stream:
          list-mode: lax
          files: ["${config-path}/cache/internal/stream/**", "!$test"]
          allow:
            - github.com/watchproxy/watchproxy/cache/internal/store
            - github.com/watchproxy/watchproxy/cache/internal/upstream
            - github.com/watchproxy/watchproxy/cache/internal/budget
            - github.com/watchproxy/watchproxy/cache/internal/round
            - github.com/watchproxy/watchproxy/cache/internal/task
            - github.com/watchproxy/watchproxy/cache/internal/recent
          deny:
            - pkg: github.com/watchproxy/watchproxy/cache
              desc: of the cache, stream may import only store, upstream, budget, round and the small tools
        cache-poll:
          list-mode: lax
          files: ["${config-path}/cache/internal/poll/**", "!$test"]
          allow:
            - github.com/watchproxy/watchproxy/cache/internal/budget
            - github.com/watchproxy/watchproxy/cache/internal/store
            - github.com/watchproxy/watchproxy/cache/internal/upstream
            - github.com/watchproxy/watchproxy/cache/internal/task
            - github.com/watchproxy/watchproxy/cache/internal/recent
          deny:
            - pkg: github.com/watchproxy/watchproxy/cache
              desc: of the cache, poll may import only store, upstream, budget and the small tools
        cache-bottom:
          list-mode: lax
          files: ["${config-path}/cache/internal/{store,upstream,round}/**", "!$test"]
          allow:
            - github.com/watchproxy/watchproxy/cache/internal/task
            - github.com/watchproxy/watchproxy/cache/internal/recent
          deny:
            - pkg: github.com/watchproxy/watchproxy/cache
              desc: of the cache, store, upstream and round may import only the small tools
        cache-standalone:
          list-mode: lax
          files: ["${config-path}/cache/internal/{budget,task,recent}/**", "!$test"]
          allow:
            - github.com/watchproxy/watchproxy/cache/internal/budget
          deny:
            - pkg: github.com/watchproxy/watchproxy
              desc: budget imports none of our packages, and the small tools only budget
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
