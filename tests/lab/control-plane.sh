# shellcheck shell=bash
# The control plane, which runs on the hub.

make_credentials() {
    local token host=$HUB names=DNS:kubernetes,DNS:kubernetes.default,DNS:kubernetes.default.svc
    token=$(openssl rand -hex 16)
    echo "$token,admin,admin,system:masters" >"$LAB_DIR/tokens.csv"
    openssl genrsa -out "$LAB_DIR/sa.key" 2048 2>/dev/null
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj /CN=lab-ca \
        -keyout "$LAB_DIR/ca.key" -out "$LAB_DIR/ca.crt" 2>/dev/null
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj /CN=api \
        -CA "$LAB_DIR/ca.crt" -CAkey "$LAB_DIR/ca.key" -addext basicConstraints=CA:FALSE \
        -addext "subjectAltName=IP:127.0.0.1,IP:$HUB,IP:$(address api "${FAMILIES[0]}"),$names,DNS:kubernetes.default.svc.$LAB_DOMAIN" \
        -keyout "$LAB_DIR/api.key" -out "$LAB_DIR/api.crt" 2>/dev/null
    {
        kubectl config set-cluster lab --server=https://127.0.0.1:6443 \
            --certificate-authority="$LAB_DIR/ca.crt" --embed-certs
        kubectl config set-credentials admin --token="$token"
        kubectl config set-context lab --cluster=lab --user=admin
        kubectl config use-context lab
    } >/dev/null
    [[ $host != *:* ]] || host="[$host]"
    sed "s/127.0.0.1:6443/$host:6443/" "$KUBECONFIG" >"$LAB_DIR/node.kubeconfig"
}

api_init() {
    local mutating=()
    cd "$LAB_DIR" || exit
    # Tests change pods by policy, as other platforms do.
    [[ $(kube-apiserver --version) != *v1.34.* ]] ||
        mutating=(--feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true)
    daemon apiserver kube-apiserver "${mutating[@]}" --etcd-servers=http://127.0.0.1:2379 \
        --advertise-address="$HUB" --service-cluster-ip-range="$(addresses services)" \
        --tls-cert-file=api.crt --tls-private-key-file=api.key --token-auth-file=tokens.csv \
        --authorization-mode=RBAC --enable-admission-plugins=OwnerReferencesPermissionEnforcement \
        --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=sa.key \
        --service-account-signing-key-file=sa.key --kubelet-preferred-address-types=InternalIP
}

api_start() {
    [[ -e $LAB_DIR/pid/apiserver ]] || on hub setsid "$SELF" api-init
    wait_for "the API server" hub kubectl get --raw /readyz
}

api_stop() {
    local pid
    pid=$(cat "$LAB_DIR/pid/apiserver" 2>/dev/null) || return 0
    on hub kill -KILL "$pid"
    wait_for "the API server to stop" on hub test ! -e "/proc/$pid"
    rm "$LAB_DIR/pid/apiserver"
}

hub_init() {
    cd "$LAB_DIR" || exit
    mount -t tmpfs tmpfs store
    daemon store etcd --data-dir store/data
    api_init
    wait_for "the API server" kubectl get --raw /readyz
    # At the default of 20 requests a second, one test's clean-up would delay another's pods.
    # A dead node is noticed after five missed lease renewals, as usual, but these come every 3 s.
    daemon controller-manager kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false \
        --secure-port=0 --root-ca-file=ca.crt --service-account-private-key-file=sa.key \
        --flex-volume-plugin-dir="$LAB_DIR/flex" --kube-api-qps=100 --kube-api-burst=200 \
        --node-monitor-period=1s --node-monitor-grace-period=15s
    daemon scheduler kube-scheduler --kubeconfig=kubeconfig --leader-elect=false --secure-port=0
    daemon proxy kube-proxy --kubeconfig=kubeconfig --hostname-override=node1 --proxy-mode=iptables \
        --masquerade-all --oom-score-adj=0 --conntrack-max-per-core=0 \
        --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
    dns_init
    wait
}
