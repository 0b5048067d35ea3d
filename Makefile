# `make help` lists the targets; docs/development.md describes them.

# Without this, some versions of make look for programs in the PATH that they started with.
SHELL := /usr/bin/env bash

VERSION  ?= $(shell sed -n 's/^appVersion: "\(.*\)"/\1/p' manifests/chart/Chart.yaml)
# A count: at the end of a duration, Go 1.26 may fail a target that found nothing (go.dev/issue/75804).
FUZZTIME ?= 50000x
RUN      ?=
SUITES   ?= atrest rotation stress

# One set of flags for everything but the race detector, so that dependencies compile only twice.
export CGO_ENABLED := 0
export GOFLAGS := $(shell go env GOFLAGS) -trimpath
export PATH := $(PATH):$(CURDIR)/.tools/conda/bin:$(CURDIR)/.tools/envtest:$(CURDIR)/.tools/debian
export AWS_EC2_METADATA_DISABLED := true
# No test asks a real image registry. internal/test/kit sets this too, for a plain `go test`.
export LATCHKEY_NO_IMAGE_LOOKUPS := true
# One cache for each place of the checkout: cached findings hold absolute paths, which the exclusions would not match elsewhere.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache$(CURDIR)
export VERSION

CONTROL_PLANE := etcd kube-apiserver
STORES := vault moto_server postgres docker-registry
SIGNING := cosign syft oras
NODE := kube-controller-manager kube-scheduler kube-proxy kubelet kubectl jq
OLDEST_TESTS = ^($(shell grep '^Test' internal/test/e2e/cluster/oldest.txt | paste -sd '|' -))\b
# `make lint` runs vet; running it here too would analyse every dependency again.
# TESTFLAGS follows the packages, where go test also takes a test's own flags.
GO_TEST = go test -vet=off -timeout 30m -run '$(value RUN)'

.PHONY: help tools build demo test e2e e2e-cluster e2e-oldest e2e-host e2e-release bench bench-start bench-host fuzz lint images dist release manifests clean
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "%-12s %s\n", $$1, $$2}' Makefile

tools: ## Install every program that lint and the tests need; each target also installs its own
	@hack/tools $(CONTROL_PLANE) $(STORES) $(NODE) $(SIGNING) helm kustomize promtool linux.uml golangci-lint actionlint

build: ## Build the commands into bin/
	hack/build bin ./cmd/...

demo: ## Admit and run a pod that reads a Vault secret; needs no root and no Docker
	@hack/tools $(CONTROL_PLANE) vault
	@go run ./hack/demo

test: ## Run every test that needs no kubelet, with the race detector (RUN=regexp)
	@hack/tools $(CONTROL_PLANE) $(STORES) kubectl helm kustomize
	CGO_ENABLED=1 $(GO_TEST) -race -exec 'env CGO_ENABLED=0' ./... $(TESTFLAGS)

e2e: e2e-cluster e2e-oldest e2e-host e2e-release ## Run the end-to-end tests; needs root (RUN=regexp)

e2e-cluster: ## Only those that run pods
	@hack/tools $(CONTROL_PLANE) $(STORES) $(NODE) $(SIGNING) helm promtool linux.uml
	@hack/with-cluster --check
	REGISTRY=localhost PLATFORMS= PUSH= go run ./hack/release images bin/images
	@# The test of a release builds every command, and the cluster has no route to a module proxy.
	go mod download
	hack/last-release images bin/last-release
	$(GO_TEST) -tags e2e -count=1 -parallel 8 -exec '$(CURDIR)/hack/with-cluster' ./internal/test/e2e/cluster $(TESTFLAGS)

e2e-oldest: ## Only the main paths, on Kubernetes 1.30 with Helm 3
	oldest=$$(hack/tools --oldest) && PATH=$$oldest:$$PATH $(MAKE) e2e-cluster RUN='$(or $(value RUN),$(OLDEST_TESTS))'

e2e-host: ## Only those that need no kubelet (SUITES="atrest rotation stress")
	@hack/tools $(CONTROL_PLANE) kubectl helm kustomize vault postgres
	for suite in $(SUITES); do $(GO_TEST) -tags e2e -count=1 ./internal/test/e2e/$$suite $(TESTFLAGS) || exit; done

e2e-release: ## Only those of what is shipped, from a clone of HEAD and with no network
	@hack/tools $(SIGNING) docker-registry helm promtool
	go mod download
	$(GO_TEST) -tags e2e -count=1 -exec '$(CURDIR)/hack/offline' ./internal/test/e2e/release $(TESTFLAGS)

bench: bench-start bench-host ## Measure the figures in docs/performance.md

bench-start: ## Only the time until a pod's app starts; needs root
	$(MAKE) e2e-cluster RUN=NoTest TESTFLAGS='-bench PodStart -benchtime 1x $(TESTFLAGS)'

bench-host: ## Only admission and the fetcher, which need no kubelet
	@hack/tools $(CONTROL_PLANE) $(STORES) helm
	go run ./hack/bench $(BENCHFLAGS)
	go test -vet=off -timeout 30m -run '^$$' -bench . -benchtime 1x ./internal/fetch/... ./internal/keeper/benchmarks ./internal/test/integration
	go test -vet=off -run '^$$' -bench Entrypoints ./webhook

fuzz: ## Run every fuzz target (FUZZTIME=50000x each)
	hack/fuzz $(FUZZTIME)

lint: ## Run golangci-lint, which includes go vet, and actionlint and apidiff
	@hack/tools golangci-lint actionlint
	actionlint
	golangci-lint run
	hack/apidiff

images: ## Build both images, unsigned, into bin/images or for PUSH=1 (REGISTRY, PLATFORMS)
	go run ./hack/release images bin/images

# A release's digests must not depend on this machine's Go, or on its settings.
dist release: export GOTOOLCHAIN := $(shell sed -n 's/^toolchain //p' go.mod)
dist release: export GOFLAGS := -trimpath -buildvcs=false
dist release: export GOWORK := off
dist release: export GOAMD64 := v1
dist release: export GOARM64 := v8.0
dist release: export GOFIPS140 := off
dist release: export GOEXPERIMENT :=

dist: ## Build a release into dist/ and print its digests; sign and push nothing (REGISTRY, PLATFORMS)
	go run ./hack/release dist dist

release: ## Build, sign and push a release (REGISTRY, and COSIGN_KEY or KEYLESS=1)
	@hack/tools cosign syft
	go run ./hack/release publish dist

manifests: ## Render manifests/plain/latchkey.yaml from the chart
	@hack/tools helm
	hack/render-plain >manifests/plain/latchkey.yaml.new
	mv manifests/plain/latchkey.yaml.new manifests/plain/latchkey.yaml

clean: ## Remove what was built or installed
	rm -rf bin dist .tools
