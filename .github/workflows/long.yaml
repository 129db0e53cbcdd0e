name: Long tests

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test-long:
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0, persist-credentials: false}
      - uses: actions/setup-go@v5
        with: {go-version: stable, cache: false}
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      # The lab needs root, which keeps this user's toolchains.
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" make test-long SHARD=${{ matrix.shard }}/4
