kind: Platform
name: mistral
description: Every Metal3 cluster; on GB300, with the settings of Mistral Compute
detect: [{providerId: "metal3://"}]
fabrics: {gb300: [ib]}
overlays:
  - when: {tests: [nccl], architectures: [gb300]}
    dropEnvSets: [grace]
  - when: {tests: [nccl, training], architectures: [gb300]}
    devices: {rdma/ib: 1}
    envSets: [infiniband]
    env:
      CUDA_CACHE_DISABLE: 1
      NCCL_DMABUF_ENABLE: 0
      NCCL_IB_HCA: mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1
      UCX_NET_DEVICES: mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1
    tolerations: [{key: kubernetes.io/arch, value: arm64, effect: NoSchedule}]
