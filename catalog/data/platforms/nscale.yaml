kind: Platform
name: nscale
description: Nscale, where GPUs and InfiniBand come through DRA claims
detect: [{providerId: "nscale://"}]
fabrics: {default: [ib]}
defaults:
  gb300: {gpusPerNode: 4, mlnxPerNode: 4}
overlays:
  - when: {architectures: [b200, gb300]}
    claims: {gpu: {deviceClass: gpu.nvidia.com, count: gpusPerNode}}
    dcgmHost: nvidia-dcgm-dra.nvidia-platform.svc:5555
  - when: {architectures: [gb300]}
    rackKey: topology.nks.nscale.com/accelerator-domain
  - when: {tests: [nccl, training], architectures: [b200, gb300]}
    envSets: [grace, infiniband]
    env: {NCCL_NVLS_ENABLE: 1, NCCL_SOCKET_IFNAME: eth0}
  - when: {tests: [collective, nccl-loopback, training], architectures: [b200, gb300]}
    claims: {rdma: {deviceClass: rdma.nscale.com, count: mlnxPerNode}}
    tolerations: [{key: kubernetes.io/arch, value: arm64, effect: NoSchedule}]
  - when: {tests: [collective], architectures: [b200]}
    env: {NCCL_IB_QPS_PER_CONNECTION: 8, NCCL_MIN_CTAS: 64, NCCL_MIN_NCHANNELS: 32}
