kind: Platform
name: akamai
description: Akamai Cloud, over TCP
detect: [{providerId: "linode://"}]
overlays:
  - when: {tests: &tcp [collective, rails, nemotron5-8b], architectures: [rtxpro6000], nics: none}
    envSets: [tcp-only]
  - when: {tests: *tcp, architectures: [rtxpro6000], minGpusPerNode: 2}
    env: {NCCL_P2P_DISABLE: 1}
