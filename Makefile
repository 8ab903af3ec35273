RELEASE   := $(shell sed -n 's/^version: //p' deploy/chart/Chart.yaml)
# Only a clean checkout of the release's tag is that release. Any other names its commit.
COMMIT    := $(shell git describe --tags --match=v$(RELEASE) --candidates=0 --dirty=.dirty 2>/dev/null || \
               git describe --exclude='*' --always --abbrev=12 --dirty=.dirty 2>/dev/null || echo unknown)
VERSION   ?= $(if $(filter v$(RELEASE),$(COMMIT)),$(COMMIT),v$(RELEASE)+$(COMMIT))
# The image goes to a file in DIST, unless IMAGE names a repository to push it to.
IMAGE     ?=
TAG       ?= $(RELEASE)
ARCHES    ?= amd64 arm64
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64
DIST      ?= dist
FUZZTIME  ?= 1m
# ARGS goes to the demo, the benchmark, and the soak and parity tests: make bench ARGS='-rows list -scale 0.1'
ARGS      ?=

STAMP  := -X main.version=$(VERSION)
STATIC := CGO_ENABLED=0 go build -race=false -trimpath -buildvcs=false -ldflags '-s -w $(STAMP)'
SHA256 := $$(command -v sha256sum || echo shasum -a 256)

# Argo CD's module holds a second copy of Kubernetes, too big to build with the race detector.
PLAIN_MODULES := $(patsubst %/go.mod,%,$(wildcard test/argocd/go.mod))
RACE_MODULES  := . test deploy/image $(filter-out test/tools test/gitops $(PLAIN_MODULES),$(patsubst %/go.mod,%,$(wildcard test/*/go.mod)))
# test, lint and vet run in MODULES: all, but those in SKIP.
MODULES       ?= $(filter-out $(SKIP),$(RACE_MODULES) $(PLAIN_MODULES))
# test/gitops runs the controllers as programs, so it can be checked without building them.
lint vet: MODULES += $(filter-out $(SKIP),test/gitops)

# FETCH prints the paths of the tools that it is given. Targets run it first, so that no test's time limit covers a download.
FETCH := go -C test run ./bed/fetch

# Go 1.26's race detector crashes when two threads run a due timer in one synctest bubble, so the unit tests get one thread.
ONE_THREAD := -cpu=1 -parallel=4

# These analyse every dependency from source, which takes minutes in the modules of the real clients.
DEEP_LINTERS := bodyclose,govet,staticcheck,unparam,unused

# each runs a command in every module, and fails at the end if any did.
# The flags are in GOFLAGS so that tests, vet and lint share one build. All builds without the race detector have those of dist, to share another.
# The PGO profile is left out, since it would have every library compiled once more.
define each
failed=; flags=$$(go env GOFLAGS); \
for module in $(MODULES); do \
	case " $(PLAIN_MODULES) " in *" $$module "*) cgo=0 mode='-race=false -trimpath';; *) cgo=1 mode=-race;; esac; \
	echo "== $@ $$module"; \
	(cd $$module && export CGO_ENABLED=$$cgo GOFLAGS="$$flags -pgo=off $$mode" && $(1)) || failed="$$failed $$module"; \
done; \
[ -z "$$failed" ] || { echo "$@ failed in:$$failed" >&2; exit 1; }
endef

.DEFAULT_GOAL := help
.PHONY: help build install test precompile test-old test-new test-parity test-failover test-kcp test-k9s test-gitops test-pods test-java mutants lint vet fuzz demo bench bench-access pgo soak dist image release manifests

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-12s %s\n", $$1, $$2}' Makefile

build: ## Build bin/watchproxy
	go build -ldflags '$(STAMP)' -o bin/watchproxy ./cmd/watchproxy

install: ## Install watchproxy into Go's bin directory
	go install -ldflags '$(STAMP)' ./cmd/watchproxy

test: ## Fetch kube-apiserver and all else that the tests need, and run them
	$(FETCH) etcd kube-apiserver kubectl helm kustomize actionlint python3 chromium
	CGO_ENABLED=0 go test -count=1 -vet=off -race=false -trimpath -run ConvergesOrIsTold ./cache
	go build -race -pgo=off -o bin/race/watchproxy ./cmd/watchproxy
	@export WATCHPROXY_TEST_BINARY='$(CURDIR)/bin/race/watchproxy' GORACE="atexit_sleep_ms=0 $$GORACE"; \
	$(call each,case $$module in (.) cpu='$(ONE_THREAD)';; (*) cpu=;; esac && go test -count=1 -vet=off -p=3 -timeout=20m $$cpu ./...)

# precompile fills the build cache for the tests of MODULES.
precompile:
	@$(call each,go list -export -deps -test ./... >/dev/null)

test-old: ## Compare answers with kube-apiserver 1.29.4 and 1.25.3
	set -e; for version in 1.29.4 1.25.3; do \
		export WATCHPROXY_TEST_KUBE_VERSION=$$version; \
		$(FETCH) etcd kube-apiserver kubectl; \
		go -C test test -race -count=1 ./differential/...; \
	done

test-new: ## Compare answers, rights and diagnoses with kube-apiserver 1.37.2, which takes minutes to build the first time
	set -e; export WATCHPROXY_TEST_KUBE_VERSION=1.37.2; \
	$(FETCH) etcd kube-apiserver kubectl; \
	go -C test test -race -count=1 -timeout=20m ./differential/... ./core/... ./diagnosis/... ./parity/...

test-parity: ## Run the same consumers direct and through the proxy for ten minutes: ARGS='-rounds 5 -seed 2'
	$(FETCH) etcd kube-apiserver kubectl
	go -C test test -race -count=1 -timeout=0 -v ./parity -rounds 40 $(ARGS)

test-failover: ## Restart and freeze two API servers on one etcd, and kill that etcd, with the default timers
	$(FETCH) etcd kube-apiserver promtool
	go -C test test -race -count=1 -v -tags failover ./failover

test-kcp: ## Run against a real kcp, which takes minutes to build the first time
	$(FETCH) kcp kubectl
	go -C test test -race -count=1 -timeout=30m -tags kcp ./kcp

test-k9s: ## Run k9s, stern and Prometheus through views and the fleet; tmux must be on the PATH
	$(FETCH) etcd kube-apiserver k9s stern prometheus
	go -C test test -race -count=1 -tags k9s ./k9s

test-gitops: ## Run Argo CD's and Flux's controllers through the proxy, and measure what the cluster gets
	$(FETCH) etcd kube-apiserver argocd redis-server kustomize-controller apiextensions-apiserver
	go -C test/gitops test -race -count=1 -timeout=40m -v $(ARGS) .

# A cluster is used only if CLUSTER names its kubeconfig. Its nodes get the images by the command LOAD, or from IMAGE.
test-pods: ARCHES = $(shell go env GOARCH)
test-pods: TAG := $(if $(IMAGE),test-$(shell date +%s),$(TAG))
test-pods: ## Follow the manual in real pods: as root, or with CLUSTER=KUBECONFIG LOAD='kind load image-archive'
	$(FETCH) kubectl helm busybox-static $(if $(CLUSTER),,etcd kube-apiserver containerd coredns)
	$(MAKE) --no-print-directory image DIST=bin/pods ARCHES=$(ARCHES) TAG=$(TAG)
	$(STATIC) -o bin/pods/ ./cmd/watchproxy
	CGO_ENABLED=0 GOOS=linux GOARCH=$(ARCHES) go -C test build -race=false -trimpath -o ../bin/pods/ ./pods/probe $(if $(CLUSTER),,./pods/node)
	WATCHPROXY_TEST_BINARY='$(CURDIR)/bin/pods/watchproxy' WATCHPROXY_TEST_CLUSTER='$(abspath $(CLUSTER))' WATCHPROXY_TEST_LOAD='$(LOAD)' \
	go -C test test -race -count=1 -timeout=40m -v -tags pods $(if $(CLUSTER),,-exec '$(CURDIR)/bin/pods/node') ./pods \
		-image '$(IMAGE)' -tag $(TAG) -arch $(ARCHES) $(ARGS)

test-java: ## Run a fabric8 operator direct and behind its sidecar, through a silent connection and a restart
	$(FETCH) etcd kube-apiserver kustomize fabric8
	go -C test test -race -count=1 -timeout=0 -v -tags java ./java $(ARGS)

mutants: ## Break each rule of the cache in turn, and see the simulation catch it
	go test -count=1 -tags mutants -run CatchesEachBrokenRule -v ./cache

lint: ## Run golangci-lint on every module
	@linter=$$($(FETCH) golangci-lint) || exit; \
	$(call each,case $$module in (test/*) skip=--disable=$(DEEP_LINTERS);; (*) skip=;; esac && "$$linter" run $$skip ./...)

vet: ## Run go vet on every module
	@$(call each,go vet ./...)

fuzz: ## Run each fuzz target for FUZZTIME
	@set -e; for dir in $$(go list -f '{{.Dir}}' ./...) '$(CURDIR)/test/apipath'; do \
		for target in $$(sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\)(.*/\1/p' $$dir/*.go); do \
			echo "== $$target in $$dir"; \
			go -C $$dir test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME); \
		done; \
	done

demo: ## Show watchers riding out a restart of a throwaway control plane
	@go -C test build -o ../bin/demo ./demo
	@exec bin/demo $(ARGS)

bench: ## Measure against kube-apiserver and kubectl proxy (20 minutes at most)
	@go -C test build -race=false -o ../bin/bench ./bench
	@exec bin/bench $(ARGS)

bench-access: ## Measure access checks at full size, and make 100 random changes to RBAC (20 minutes)
	$(FETCH) etcd kube-apiserver
	go -C test test -race -count=1 -timeout=30m -v -run '^TestAccess|^TestAfterAnyChangeToRBAC' ./core -full -rbac-steps=100

# pprof is given a binary so that the profile names it, and not the one in this machine's cache.
pgo: build ## Profile the benchmark's hot paths, and write the profile that go build optimises for
	@set -e; profiles=$$(mktemp -d); trap 'rm -rf "$$profiles"' EXIT; \
	$(MAKE) --no-print-directory bench ARGS="-rows http2,nohttp2,busy,protobuf,get,pods,list,gzip,informers -cpuprofile-dir $$profiles"; \
	go tool pprof -proto -symbolize=none -output cmd/watchproxy/default.pgo bin/watchproxy "$$profiles"/*-cpu-*.pprof

# Without cgo, as in the image: the C library's thread stacks would count against the memory cap.
soak: ## Run the chaos test, and the cases of memory and fairness: ARGS='-only sizing'
	CGO_ENABLED=0 go -C test run ./soak $(ARGS)

dist: ## Write static archives for PLATFORMS, and their checksums, to DIST
	@set -e; mkdir -p '$(DIST)'; stage=$$(mktemp -d); trap 'rm -rf "$$stage"' EXIT; archives=; \
	for platform in $(PLATFORMS); do \
		os=$${platform%/*}; arch=$${platform#*/}; name=watchproxy_$(VERSION)_$${os}_$$arch; \
		echo '$(DIST)'/$$name.tar.gz; \
		GOOS=$$os GOARCH=$$arch $(STATIC) -o "$$stage/$$name/" ./cmd/watchproxy; \
		cp LICENSE $(wildcard README.md) "$$stage/$$name"; \
		tar -czf '$(DIST)'/$$name.tar.gz -C "$$stage/$$name" $$(ls "$$stage/$$name"); \
		archives="$$archives $$name.tar.gz"; \
	done; \
	cd '$(DIST)'; $(SHA256) $$archives > checksums.txt

image: ## Build the image for ARCHES into DIST/image.tar, or push it: IMAGE=registry.example/watchproxy
	@set -e; stage=$$(mktemp -d); trap 'rm -rf "$$stage"' EXIT; sources=; \
	for arch in $(ARCHES); do \
		GOOS=linux GOARCH=$$arch $(STATIC) -o "$$stage/$$arch/" ./cmd/watchproxy; \
		sources="$$sources linux/$$arch=$$stage/$$arch"; \
	done; \
	go -C deploy/image run . -version '$(VERSION)' -name '$(or $(IMAGE),registry.example/watchproxy):$(TAG)' \
		$(if $(IMAGE),-push,-output '$(abspath $(DIST))/image.tar') $$sources

# The packed chart names the image that was pushed, so it installs with no value set.
release: ## Push the image to IMAGE, and write the archives, the chart, an SBOM and their checksums to DIST
	@[ -n '$(IMAGE)' ] || { echo 'set IMAGE to the repository to push the image to' >&2; exit 1; }
	@[ -z "$$(ls -A '$(DIST)' 2>/dev/null)" ] || { echo '$(DIST) is not empty: remove it, or set DIST' >&2; exit 1; }
	@$(MAKE) --no-print-directory dist
	@set -e; stage=$$(mktemp -d); trap 'rm -rf "$$stage"' EXIT; helm=$$($(FETCH) helm); syft=$$($(FETCH) syft); \
	for archive in '$(DIST)'/*.tar.gz; do \
		unpacked="$$stage/programs/$$(basename "$$archive" .tar.gz)"; mkdir -p "$$unpacked"; tar -xzf "$$archive" -C "$$unpacked"; \
	done; \
	SYFT_CHECK_FOR_APP_UPDATE=false "$$syft" scan --quiet "dir:$$stage/programs" --source-name watchproxy --source-version '$(VERSION)' \
		--output spdx-json='$(DIST)/watchproxy_$(VERSION).spdx.json'; \
	cp -R deploy/chart "$$stage/chart"; \
	sed 's|repository: registry.example/watchproxy|repository: $(IMAGE)|' deploy/chart/values.yaml > "$$stage/chart/values.yaml"; \
	"$$helm" package "$$stage/chart" --app-version '$(TAG)' --destination '$(DIST)'; \
	$(MAKE) --no-print-directory image > '$(DIST)/image.txt'; \
	cd '$(DIST)'; cat image.txt; $(SHA256) watchproxy* image.txt > checksums.txt

manifests: ## Render deploy/kustomize/watchproxy.yaml from the chart
	@helm=$$($(FETCH) helm) && \
	yaml=$$("$$helm" template watchproxy deploy/chart --skip-tests --namespace watchproxy --values deploy/kustomize/values.yaml) && \
	printf '%s\n' "$$yaml" > deploy/kustomize/watchproxy.yaml
