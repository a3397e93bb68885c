# What kubeadm must know about the locally built node image.
kind: ClusterConfiguration
imageRepository: localhost
dns: {imageTag: sandbox}
# etcd 3.4 cannot report a watch's progress on request, which streamed lists rely on.
etcd:
  local:
    imageTag: 3.4.16
    extraArgs: {unsafe-no-fsync: "true", experimental-watch-progress-notify-interval: 1s}
apiServer:
  extraArgs: {feature-gates: WatchList=false}
# With one of each there is nobody to elect, and a busy host could cost them their Leases.
controllerManager:
  extraArgs: {feature-gates: WatchListClient=false, leader-elect: "false"}
scheduler:
  extraArgs: {leader-elect: "false"}
---
kind: InitConfiguration
patches: {directory: /kind/patches}
---
kind: KubeletConfiguration
cgroupDriver: cgroupfs
cgroupRoot: /
oomScoreAdj: 0
protectKernelDefaults: true
---
kind: KubeProxyConfiguration
oomScoreAdj: 0
