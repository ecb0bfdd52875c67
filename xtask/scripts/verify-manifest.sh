#!/bin/bash
# Pid 1 of namespaces of its own, in the checkout. Has the real control plane from the folder $1 make the manifest's pod
# for a node, and prints the objects as it stored them.
set -euo pipefail
((BASHPID == 1)) || { echo "start this with: cargo xtask package --verify" >&2; exit 2; }
export PATH=$1:$PATH
manifest=$(<packaging/daemonset.yaml)

mount -t tmpfs tmpfs /tmp
cd /tmp
ip link set lo up
export HOME=/tmp KUBECONFIG=/tmp/kubeconfig NO_PROXY='*' no_proxy='*'
openssl genrsa -out accounts.key 2>/dev/null
echo 'token,admin,1,system:masters' >tokens.csv
# GKE's rule for the two critical priority classes.
cat >admission.yaml <<'END'
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes:
            - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
END
etcd >etcd.log 2>&1 &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certs --token-auth-file tokens.csv \
    --admission-control-config-file admission.yaml \
    --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
    --service-cluster-ip-range 10.0.0.0/24 --service-account-issuer https://localhost \
    --service-account-key-file accounts.key --service-account-signing-key-file accounts.key >apiserver.log 2>&1 &

kubectl config set-cluster local --server https://127.0.0.1:6443 --certificate-authority certs/apiserver.crt >/dev/null
kubectl config set-credentials admin --token token >/dev/null
kubectl config set-context local --cluster local --user admin --namespace procwarden >/dev/null
kubectl config use-context local >/dev/null

wait_for() {
    local deadline=$((SECONDS + 180))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || { echo "gave up waiting for: $*"; tail ./*.log; exit 1; } >&2
        sleep 0.5
    done
}
has() { kubectl get "$1" --output json | jq --exit-status ".items | any($2)"; }
apply() { kubectl apply --validate=strict --warnings-as-errors --filename - <<<"$manifest" >&2; }

wait_for kubectl get --raw /readyz
kubectl version >&2
kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
    --controllers daemonset,resourcequota,serviceaccount >controllers.log 2>&1 &
apply

# Without the quota, a node that joins gets no pod.
kubectl delete resourcequota procwarden >&2
wait_for kubectl get serviceaccount default
kubectl create --filename - >&2 <<'END'
apiVersion: v1
kind: Node
metadata: {name: node-1, labels: {kubernetes.io/os: linux}}
END
wait_for has events '.reason == "FailedCreate" and (.message | contains("insufficient quota to match these scopes"))'
kubectl get events --output custom-columns=:reason,:message --no-headers >&2
test -z "$(kubectl get pods --output name)"

apply
wait_for has pods true
pod=$(kubectl get pods --output name)
# There is no scheduler here.
jq --null-input --arg pod "${pod#pod/}" '{apiVersion: "v1", kind: "Binding", metadata: {name: $pod}, target: {name: "node-1"}}' |
    kubectl create --filename - >&2
kubectl get "$pod" configmap/procwarden --output json
