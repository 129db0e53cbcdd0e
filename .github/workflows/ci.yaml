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
    shell: bash

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      # The upgrade test builds the last release from history.
      - uses: actions/checkout@v4
        with: {fetch-depth: 0, persist-credentials: false}
      - uses: actions/setup-go@v5
        with: {go-version: stable, cache: false}
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile default
      # The lab needs root, which keeps this user's toolchains.
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" make test

  build:
    if: github.ref_type == 'tag'
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0, persist-credentials: false}
      - name: The tag is the version in Cargo.toml
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: sudo apt-get update -q && sudo apt-get install -y -q protobuf-compiler buildah
      - run: make release REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}"
      - run: scripts/check-install --debug
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist/release

  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none}
      - uses: actions/download-artifact@v4
        with: {path: dist/built}
      - name: Join the architectures
        run: |
          mkdir dist/release && cd dist/release
          for built in ../built/*; do cp "$built"/* .; done
          sort -u -k2 -k1 ../built/*/SHA256SUMS >SHA256SUMS
          sha256sum --check SHA256SUMS
      - name: Push the images and the chart
        run: |
          buildah login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          scripts/tools helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" scripts/publish
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/release/*
