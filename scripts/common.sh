# shellcheck shell=bash
# What every script here shares: the paths, and getting hold of a missing tool.

ROOT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/etcd-launcher
# shellcheck disable=SC2034 # for the scripts that source this file
LAB=$ROOT/tests/lab/lab TARGET=${CARGO_TARGET_DIR:-$ROOT/target}
export PATH="$PATH:$HOME/.cargo/bin:$CACHE/tools/bin"
cd "$ROOT" || exit
mkdir -p "$CACHE"

die() { echo "${0##*/}: $*" >&2; exit 1; }
step() { printf '==> [%d:%02d] %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$*" >&2; }
have() { command -v "$1" >/dev/null; }

# need COMMAND PACKAGE: installs the Debian package where that is possible.
need() {
    have "$1" && return
    { ((EUID == 0)) && have apt-get; } || die "$1 is missing: install the package $2"
    step "installing $2"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$2" >/dev/null 2>&1 || die "$1 is missing: install the package $2"
}

need_rust() {
    have cargo || die "cargo is missing: install Rust 1.95 or later, with rustup"
    need cc gcc
    need protoc protobuf-compiler
}

# Sets BUILDER to the first image builder there is, unless the caller chose one.
need_builder() {
    local tool
    for tool in buildah podman; do
        if [[ -z ${BUILDER:-} ]] && have $tool; then BUILDER=$tool; fi
    done
    # The docker command alone builds nothing: it needs a daemon.
    if [[ -z ${BUILDER:-} ]] && have docker && docker info &>/dev/null; then BUILDER=docker; fi
    need "${BUILDER:=buildah}" "$BUILDER"
}

# build_image DOCKERFILE CONTEXT NAME ARCHIVE [BUILDER-OPTION...]
build_image() {
    rm -f "$4.part"
    if [[ $BUILDER == buildah ]]; then
        # Straight into the archive, so that no image piles up in local storage.
        buildah build -q "${@:5}" --timestamp 0 -f "$1" -t "docker-archive:$4.part:$3" "$2" >/dev/null
    else
        "$BUILDER" build -q "${@:5}" -f "$1" -t "$3" "$2" >/dev/null
        "$BUILDER" save -o "$4.part" "$3"
    fi
    mv "$4.part" "$4"
}

# Says what the lab lacks now, not after minutes of building.
need_lab() { "$LAB" check; }

# executable CARGO-ARGS...: builds one target and prints the path of its executable.
executable() {
    need jq jq
    cargo "$1" --locked --message-format=json-render-diagnostics "${@:2}" |
        jq -rs 'map(select(.executable)) | (map(select(.profile.test)) + .)[0].executable // empty'
}

# static_binary PACKAGE DIR: builds DIR/PACKAGE, which needs no libc at run time.
static_binary() {
    local built profile=${PROFILE:-} selection=(--workspace)
    [[ $profile == @(dev|release) ]] || die "PROFILE must be dev or release, not '$profile'"
    # With the whole workspace selected, the dependencies are those that the tests use. Built alone, a program
    # gets no feature that only the others ask for. An unoptimised launcher takes more CPU than its etcd.
    case $1:$profile in
    etcd-launcher:dev) selection=(-p "$1") profile=lab ;;
    etcd-launcher:release | etcd-controller:release) selection=(-p "$1") profile=image ;;
    esac
    built=$(RUSTC_WORKSPACE_WRAPPER=$ROOT/scripts/static-rustc \
        executable build --profile "$profile" "${selection[@]}" --bin "$1")
    install -D -m 755 "$built" "$2/$1"
}

need_registry() {
    [[ ${REGISTRY:=localhost} =~ ^[a-z0-9][a-z0-9._:/-]*$ && $REGISTRY != */ && $REGISTRY != *//* ]] ||
        die "REGISTRY must look like registry.example.com/team, not '$REGISTRY'"
}

host_architecture() { uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/'; }

version() { sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml; }
