version: "2"

run:
  allow-parallel-runners: true
  relative-path-mode: cfg
  build-tags: [mutants, kcp]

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
    depguard:
      rules:
        proxy:
          list-mode: lax
          files: ["${config-path}/proxy/**"]
          allow:
            - github.com/watchproxy/watchproxy/proxy
            - github.com/watchproxy/watchproxy/cache
            - github.com/watchproxy/watchproxy/shim
            - github.com/watchproxy/watchproxy/internal
          deny:
            - pkg: github.com/watchproxy/watchproxy
              desc: proxy may import only cache, shim and internal
        cache:
          list-mode: lax
          files: ["${config-path}/cache/**"]
          allow:
            - github.com/watchproxy/watchproxy/cache
            - github.com/watchproxy/watchproxy/internal
          deny:
            - pkg: github.com/watchproxy/watchproxy
              desc: cache may import only internal
        shim:
          list-mode: lax
          files: ["${config-path}/shim/**"]
          allow:
            - github.com/watchproxy/watchproxy/shim
            - github.com/watchproxy/watchproxy/internal
          deny:
            - pkg: github.com/watchproxy/watchproxy
              desc: shim may import only internal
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
          deny:
            - pkg: github.com/watchproxy/watchproxy
              desc: internal is shared by the other packages, so it imports none of them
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
