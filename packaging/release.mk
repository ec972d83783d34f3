# Release targets, included by the Makefile. They need Go, make and git, and no
# container engine. docs/development.md says how to make and verify a release.
#
# VERSION is stamped into the programs and the file names, and is the image's
# default tag. IMAGE is REGISTRY/NAME[:TAG]; `make push` requires it, and an
# archive is otherwise named localhost/aws-encryption-provider. PLATFORMS may be
# any of the defaults. Linux gets both programs as a tarball, a deb and an rpm;
# macOS gets kmsctl alone, so its demo needs a checkout. FIPS=1 adds -fips to the
# file names and the default tag.

# Asked once, so that a commit during the build cannot give it two versions.
VERSION   := $(VERSION)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
DIST      ?= dist
STAGE     ?= bin/release
# Every file is dated at the commit, so that two builds of it are identical.
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || echo 0)

DAEMONS := $(patsubst %,stage-daemon/%,$(filter linux/%,$(PLATFORMS)))
KMSCTLS := $(patsubst %,stage-kmsctl/%,$(PLATFORMS))
IMAGED  := $(DAEMONS) $(filter stage-kmsctl/linux/%,$(KMSCTLS))
# The processor levels are Go's defaults, named so that the environment cannot raise them.
CROSS   = GOOS=$(*D) GOARCH=$(*F) GOAMD64=v1 GOARM64=v8.0 go build -ldflags '$(LDFLAGS)'
RELEASE = -version '$(VERSION)' -epoch '$(SOURCE_DATE_EPOCH)' -platforms '$(PLATFORMS)' \
	-stage '$(STAGE)' -image '$(IMAGE)'
ifeq ($(FIPS),1)
$(DAEMONS) $(KMSCTLS): export GOFIPS140 := $(FIPS_MODULE)
RELEASE += -fips
endif

.PHONY: image push dist roots notices need-image $(DAEMONS) $(KMSCTLS)

image: $(IMAGED) ## Build the daemon's and kmsctl's images for amd64 and arm64, as OCI archives in dist/
	go run ./packaging image $(RELEASE) -out '$(DIST)'

push: need-image $(IMAGED) ## Publish them as IMAGE=REGISTRY/NAME[:TAG], and kmsctl's under the tag kmsctl-TAG
	go run ./packaging push $(RELEASE)

dist: $(DAEMONS) $(KMSCTLS) ## Build tarballs, packages, the images, an SBOM and checksums in dist/
	go run ./packaging dist $(RELEASE) -out '$(DIST)'

# The Dockerfile copies what these two write.
roots:
	go run ./packaging roots -out bin

notices:
	go run ./packaging notices -arch '$(ARCH)' -out bin

need-image:
	@test -n '$(IMAGE)' || { echo "name the image: make push IMAGE=registry.example.com/aws-encryption-provider" >&2; exit 2; }

$(DAEMONS): stage-daemon/%:
	$(CROSS) -o '$(STAGE)/$*/aws-encryption-provider' ./cmd/aws-encryption-provider

$(KMSCTLS): stage-kmsctl/%:
	$(CROSS) -o '$(STAGE)/$*/kmsctl' ./cmd/kmsctl
