kind: Platform
name: togetherai
description: Together AI, with InfiniBand
detect: [{providerId: "kubevirt://", label: node-role.together.ai/worker}]
fabrics: {default: [ib]}
overlays:
  - when: {tests: [nccl, training]}
    nicResource: nvidia.com/mlnxnics
  - when: {tests: [nccl], exceptArchitectures: [gb200, gb300]}
    envSets: [together]
  - when: {tests: [training]}
    envSets: [together]
---
kind: Environment
name: together
env:
  NCCL_CUMEM_ENABLE: 1
  NCCL_IB_AR_THRESHOLD: 0
  # The leading = asks NCCL for exact names, not prefixes.
  NCCL_IB_HCA: "=mlx5_7:1,mlx5_8:1,mlx5_9:1,mlx5_10:1,mlx5_11:1,mlx5_12:1,mlx5_5:1,mlx5_6:1,mlx5_2:1,mlx5_3:1,mlx5_0:1,mlx5_1:1"
  NCCL_IB_PCI_RELAXED_ORDERING: 1
  NCCL_IB_QPS_PER_CONNECTION: 2
  NCCL_IB_SPLIT_DATA_ON_QPS: 0
  NCCL_IGNORE_CPU_AFFINITY: 1
  NCCL_SOCKET_IFNAME: eth0
