kind: Platform
name: onprem
description: Any cluster that no other platform claims
overlays:
  - when: {tests: [nccl, training], architectures: [gb200, gb300]}
    envSets: [infiniband]
    tolerations: [{key: kubernetes.io/arch, value: arm64, effect: NoSchedule}]
