kind: Platform
name: onprem
description: Any cluster that no other platform claims
overlays:
  - when: {tests: [nccl, training]}
    nicResource: detect
  - when: {tests: [nccl, training], architectures: [gb200, gb300]}
    envSets: [infiniband]
    tolerations:
      - {key: kubernetes.io/arch, value: arm64, effect: NoSchedule}
      - {key: nvidia.com/gpu, value: present, effect: NoSchedule}
  - when: {tests: [nccl, training], architectures: [b200, b300]}
    tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
