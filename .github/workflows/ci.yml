name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash # with pipefail

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
          check-latest: true
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # The tests make network namespaces and change users, which takes root.
      - run: sudo env "PATH=$PATH" .ci/run

  govulncheck:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
          check-latest: true
      - run: go run golang.org/x/vuln/cmd/govulncheck@v1.11.0 ./...

  release:
    if: github.ref_type == 'tag'
    needs: [test, govulncheck]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write # the release
      packages: write # the image
      id-token: write # signing without a stored key
    env:
      VERSION: ${{ github.ref_name }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
          check-latest: true
          cache: false # a release builds from source alone
      - uses: sigstore/cosign-installer@v3

      - name: Build
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}"
          echo "IMAGE=$image" >>"$GITHUB_ENV"
          make dist IMAGE="$image"

      - name: Sign the checksums
        run: cosign sign-blob --yes --bundle dist/SHA256SUMS.bundle dist/SHA256SUMS

      - name: Push and sign the image
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          pushed=$(make --silent push | tail -n 1)
          cosign sign --yes --recursive "$pushed"
          echo "PUSHED=$pushed" >>"$GITHUB_ENV"

      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          prerelease=false
          if [[ $VERSION == *-* ]]; then prerelease=true; fi
          gh release create "$VERSION" dist/* --verify-tag --prerelease="$prerelease" --generate-notes \
            --notes "Image: \`$PUSHED\`. Built with $(go env GOVERSION)."
