#!/bin/bash
# Does for a locally built node what systemd and kindnet do for a stock one.
set -euo pipefail

# The kubelet would change these for the whole host, so it is shown the values that it wants.
pretend() {
  [ -e "/proc/sys/$1" ] || return 0
  local copy
  copy=$(mktemp -p /run)
  echo "$2" >"$copy"
  mount --bind "$copy" "/proc/sys/$1"
}

# Each node numbers its pods by the last byte of its own address, so routes need no agent.
connect_pods() {
  local address other
  read -r _ _ _ address _ < <(ip -4 -oneline address show dev eth0)
  address=${address%/*}
  local network=${address%.*} self=${address##*.}
  for other in $(seq 2 16); do
    ((other == self)) || ip route add "10.244.$other.0/24" via "$network.$other"
  done
  mkdir -p /etc/cni/net.d
  cat >/etc/cni/net.d/10-pods.conflist <<JSON
{
  "cniVersion": "1.0.0",
  "name": "pods",
  "plugins": [
    {
      "type": "bridge",
      "isDefaultGateway": true,
      "hairpinMode": true,
      "ipam": {"type": "host-local", "subnet": "10.244.$self.0/24"}
    }
  ]
}
JSON
}

start_containerd() {
  containerd &>/var/log/containerd.log &
  until ctr version &>/dev/null; do sleep 0.2; done
  ctr --namespace k8s.io images import /kind/every-node.tar
  if [[ $HOSTNAME == *-control-plane ]]; then
    ctr --namespace k8s.io images import /kind/control-plane.tar
  fi
}

# It fails until kubeadm has written everything that it reads.
try_kubelet() {
  source /var/lib/kubelet/kubeadm-flags.env || return
  # shellcheck disable=SC2086
  kubelet $KUBELET_KUBEADM_ARGS --max-open-files="$(ulimit -Hn)" \
    --config=/var/lib/kubelet/config.yaml \
    --kubeconfig=/etc/kubernetes/kubelet.conf \
    --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf
}

mount --make-rshared /
pretend kernel/keys/root_maxbytes 25000000
pretend kernel/keys/root_maxkeys 1000000
pretend kernel/panic 10
pretend kernel/panic_on_oops 1
pretend vm/overcommit_memory 1
pretend vm/panic_on_oom 0
connect_pods
echo "detected cgroup v1" # The words by which kind knows that a node is up.
start_containerd
while true; do
  try_kubelet &>>/var/log/kubelet.log || sleep 0.5
done
