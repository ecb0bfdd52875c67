#!/bin/bash
# Pid 1 of namespaces of its own, in the checkout. Has a real kube-apiserver from the folder $1 accept the manifest,
# and prints the objects as it stored them.
set -euo pipefail
((BASHPID == 1)) || { echo "start this with: cargo xtask package --verify" >&2; exit 2; }
export PATH=$1:$PATH
manifest=$(<packaging/daemonset.yaml)

mount -t tmpfs tmpfs /tmp
cd /tmp
ip link set lo up
export HOME=/tmp KUBECONFIG=/dev/null NO_PROXY='*' no_proxy='*'
openssl genrsa -out accounts.key 2>/dev/null
echo 'token,admin,1,system:masters' >tokens.csv
etcd >etcd.log 2>&1 &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certs --token-auth-file tokens.csv \
    --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
    --service-cluster-ip-range 10.0.0.0/24 --service-account-issuer https://localhost \
    --service-account-key-file accounts.key --service-account-signing-key-file accounts.key >apiserver.log 2>&1 &

k() { kubectl --server https://127.0.0.1:6443 --certificate-authority certs/apiserver.crt --token token "$@"; }
until k get --raw /readyz >/dev/null 2>&1; do
    ((SECONDS < 180)) || { tail apiserver.log >&2; exit 1; }
    sleep 1
done
k version >&2
k apply --validate=strict --warnings-as-errors --filename - <<<"$manifest" >&2

# Admission judges pods and not their templates, and there is no controller here to make one.
k --namespace procwarden create serviceaccount default >&2
k --namespace procwarden get daemonset procwarden --output json |
    jq '.spec.template | .apiVersion = "v1" | .kind = "Pod" | .metadata.name = "procwarden"' |
    k --namespace procwarden create --validate=strict --warnings-as-errors --filename - >&2
k --namespace procwarden get pod/procwarden configmap/procwarden --output json
