# shellcheck shell=bash
# The nodes: a kubelet and a containerd each, with their own mounts and cgroups.

node_init() {
    enter_node_cgroups "$1"
    exec unshare --cgroup "$SELF" node-main "$1"
}

isolate_node_mounts() {
    local root=$1 resolv dir setting
    mount_node_cgroups
    # Under systemd-resolved this is a link into /run.
    resolv=$(realpath -m /etc/resolv.conf)
    mount -t tmpfs tmpfs /run
    [[ $resolv != /run/* ]] || install -D /dev/null "$resolv"
    mount --bind "$LAB_DIR/resolv.conf" "$resolv"
    for dir in lib log; do mount --bind "$root/$dir" "/var/$dir"; done
    # The kubelet insists on these host-wide settings; it gets stand-ins.
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        [[ -e /proc/sys/${setting%=*} ]] || continue
        dir=$(mktemp -p /run)
        echo "${setting#*=}" >"$dir"
        mount --bind "$dir" "/proc/sys/${setting%=*}"
    done
    mount --make-rshared /
}

node_main() {
    local n=$1 root=$LAB_DIR/node$1
    hostname "node$n"
    isolate_node_mounts "$root"
    # containerd keeps the files of each exec there, but a login's directory is in the host's /run.
    unset XDG_RUNTIME_DIR
    daemon "containerd$n" containerd --config "$root/containerd.toml"
    wait_for containerd ctr version
    ctr -n k8s.io images import "$LAB_TOOLS/pause.tar"
    daemon "kubelet$n" kubelet --config="$root/kubelet.yaml" --kubeconfig="$LAB_DIR/node.kubeconfig" \
        --node-ip="$(addresses node "$n")" --node-labels="topology.kubernetes.io/zone=zone$n"
    wait
}

configure_node() {
    local n=$1 root=$LAB_DIR/node$1 family ranges='' routes=''
    mkdir -p "$root"/{lib,log,cni}
    for family in "${FAMILIES[@]}"; do
        ranges+="[{\"subnet\": \"$(address pods "$family" "$n")\"}],"
        routes+="{\"dst\": \"$(address default "$family")\"},"
    done
    cat >"$root/cni/10-lab.conflist" <<CONF
{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "ptp",
  "ipam": {"type": "host-local", "ranges": [${ranges%,}], "routes": [${routes%,}]}}]}
CONF
    cat >"$root/containerd.toml" <<CONF
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PAUSE"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "$LAB_TOOLS/lib/cni", conf_dir = "$root/cni" }
CONF
    cat >"$root/kubelet.yaml" <<CONF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: ["$HUB"]
clusterDomain: $LAB_DOMAIN
resolvConf: ""
cgroupDriver: cgroupfs
failSwapOn: false
nodeLeaseDurationSeconds: 12
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
featureGates: {KubeletInUserNamespace: true}
volumePluginDir: $root/flex
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi, nodefs.available: "0%", imagefs.available: "0%"}
CONF
}

is_on() { [[ -e $LAB_DIR/node$1.pid ]]; }

power_on() {
    is_on "$1" && return
    plug_in_node "$1"
    boot "node$1" node-init "$1"
}

power_off() {
    is_on "$1" || return 0
    ip -n lab-hub link del "node$1"
    halt "node$1"
    drop_cgroups "node$1"
}

# images_of NODE VERB...
images_of() {
    ctr -a "/proc/$(init_of "node$1")/root/run/containerd/containerd.sock" -n k8s.io images "${@:2}" >/dev/null
}

load() {
    local n archive job jobs=()
    for archive; do [[ -f $archive ]] || die "there is no image archive $archive"; done
    for n in "${NODES[@]}"; do is_on "$n" || die "node $n is off; images are loaded into all nodes or none"; done
    for n in "${NODES[@]}"; do
        for archive; do
            images_of "$n" import "$archive"
        done &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do wait "$job"; done
}

# tag IMAGE NAME
tag() {
    local n
    for n in "${NODES[@]}"; do images_of "$n" tag --force "$1" "$2"; done
}
