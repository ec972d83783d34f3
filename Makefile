# `make help` lists the targets.

MODULE  := github.com/aws-encryption-provider/aws-encryption-provider
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
PREFIX  ?= /usr/local
LDFLAGS := -s -w -X $(MODULE)/internal/version.stamp=$(VERSION)

# Builds, tests and the linter share these settings, and so one build cache.
# The race detector alone needs cgo.
export CGO_ENABLED := 0
export GOFLAGS     += -trimpath -buildvcs=false
# FIPS=1 builds with the validated version of Go's cryptographic module.
FIPS_MODULE := v1.0.0
ifeq ($(FIPS),1)
daemon kmsctl: export GOFIPS140 := $(FIPS_MODULE)
else ifneq ($(filter-out 0,$(FIPS)),)
$(error FIPS=$(FIPS): give FIPS=1, or leave it out)
endif
GOTEST := $(if $(RACE),CGO_ENABLED=1 go test -race,go test)
# These packages only read and write files, on one goroutine. The race detector
# would make their tests ten times slower.
SERIAL := /kmsctl/internal/(check|encconfig|files|plan|render|verify|command/(check|generate))(/|$$)

# The linter caches findings with the paths of the checkout that made them. In
# a shared cache, it looks for //nolint in another checkout, which may be gone.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.cache/lint

# Nothing but test-aws may find a real AWS account.
OFFLINE := AWS_EC2_METADATA_DISABLED=true AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test \
	AWS_ENDPOINT_URL=http://127.0.0.1:9 AWS_ENDPOINT_URL_STS=http://127.0.0.1:9

E2E     := ./test/e2e/... ./cmd/kmsctl/internal/storage/...
NO_PEER := test -n "$$PEER_BINARY" || echo "NOT RUN: the swap with the upstream plugin; set PEER_BINARY to a build of it"
NO_CRD  := test -n "$$KOPS_CRD" || echo "NOT RUN: the kops spec against its CRD; set KOPS_CRD to that file"

.PHONY: build daemon kmsctl install demo test lint lint-kops e2e e2e-full e2e-cluster cluster cluster-down bench soak fuzz test-aws reference clean help

build: daemon kmsctl ## Build bin/aws-encryption-provider and bin/kmsctl (FIPS=1: with Go's validated module)

daemon: ## Build the daemon alone
	go build -ldflags '$(LDFLAGS)' -o bin/aws-encryption-provider ./cmd/aws-encryption-provider

kmsctl:
	go build -ldflags '$(LDFLAGS)' -o bin/kmsctl ./cmd/kmsctl

install: build ## Copy both programs to PREFIX/bin (default /usr/local)
	install -d '$(DESTDIR)$(PREFIX)/bin'
	install -m 0755 bin/aws-encryption-provider bin/kmsctl '$(DESTDIR)$(PREFIX)/bin'

demo: build ## Store and read a Secret through the daemon; needs only Go
	bin/kmsctl demo

test: ## Run the tests that need only Go (RACE=1 adds the race detector)
	$(OFFLINE) go test -timeout 30m $$(go list ./... | grep -E '$(SERIAL)')
	$(OFFLINE) $(GOTEST) -timeout 30m $$(go list ./... | grep -vE '$(SERIAL)')

lint: ## Check formatting, then run go vet and golangci-lint
	@unformatted=$$(gofmt -l $$(go list -tags e2e -f '{{.Dir}}' ./...) test/kops test/clusterapi test/kubernetes137); \
		test -z "$$unformatted" || { echo "run gofmt -w on: $$unformatted"; exit 1; }
	go vet -tags e2e ./...
	golangci-lint run
	cd test/clusterapi && go vet ./... && golangci-lint run

# kops needs a newer Go than golangci-lint reads, and many minutes to compile. Its
# flags are those of rig.Kops, so that the tests reuse what vet compiles.
lint-kops:
	cd test/kops && GOTOOLCHAIN=auto go vet '-gcflags=all=-N -l -dwarf=false' ./...

e2e: ## Test against a real kube-apiserver, etcd, kubeadm, OpenTofu, dpkg and moto
	$(OFFLINE) go test -tags e2e -count=1 -timeout 30m $(E2E)
	@$(NO_PEER)
	@$(NO_CRD)
	@echo "NOT RUN: older releases, kops, Cluster API's libraries, etcd 3.7 and the tests that wait minutes; see make e2e-full"

e2e-full: lint-kops ## The same, with older Kubernetes releases, kops, Cluster API, etcd 3.7 and the tests that wait minutes
	$(OFFLINE) E2E_FULL=1 go test -tags e2e -count=1 -parallel 4 -timeout 60m $(E2E)
	$(OFFLINE) E2E_FULL=1 go test -count=1 -timeout 60m ./cmd/kmsctl/internal/plan/planner ./cmd/kmsctl/internal/command/generate
	@$(NO_PEER)
	@$(NO_CRD)

e2e-cluster: ## Test on real kubeadm control planes (root, Linux); RUN picks tests, and SHORT=1 only the README's path
	$(OFFLINE) go test -tags e2e -count=1 -parallel 8 -timeout 90m -v $(if $(SHORT),-short -run '^TestReadme$$',-run '$(RUN)') ./test/cluster
	@$(NO_PEER)

cluster: ## Leave three real nodes running, to try the product with no AWS account (root, Linux)
	@$(OFFLINE) test/cluster/standing/cluster.sh up

cluster-down: ## End and remove that cluster
	@test/cluster/standing/cluster.sh down

bench: ## Measure the daemon and kmsctl; PEER_BINARY adds the upstream plugin
	$(OFFLINE) go test -tags e2e -p 1 -run '^$$' -bench '$(or $(BENCH),.)' -benchtime 1x -timeout 90m -v ./test/bench/...

soak: ## Run three API servers under faults for SOAK_TIME (default 20m), from SOAK_SEED
	$(OFFLINE) go test -tags e2e -count=1 -timeout 0 -v ./test/soak

fuzz: ## Fuzz every parser for FUZZ_TIME each (default 10m)
	@set -e; for pkg in $$(go list ./...); do \
		for target in $$(go test -list '^Fuzz' $$pkg | grep '^Fuzz'); do \
			echo "$$pkg $$target"; \
			$(OFFLINE) go test -run '^$$' -fuzz "^$$target\$$" -fuzzminimizetime 10x -fuzztime $(or $(FUZZ_TIME),10m) $$pkg; \
		done; \
	done

test-aws: ## Run the KMS behaviour tests against the real key that KMS_KEY names
	@test -n "$$KMS_KEY" || { echo "name a key: make test-aws KMS_KEY=arn:aws:kms:..."; exit 2; }
	go test -tags e2e -count=1 -v -run '^TestAWS' ./test/kms

reference: ## Write docs/reference.md from the programs' flags and commands
	go test ./cmd/kmsctl -count=1 -run '^TestReferenceIsCurrent$$' -update

-include packaging/release.mk

clean: ## Remove what the build made
	rm -rf bin dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-13s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
