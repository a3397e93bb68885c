kind: Platform
name: akamai
description: Akamai Cloud, over TCP
detect: [{providerId: "linode://"}]
overlays:
  - when: {tests: &tcp [collective, rails, nemotron5-8b], architectures: [rtxpro6000], nics: none}
    envSets: [tcp-only]
  - when: {tests: *tcp, architectures: [rtxpro6000], minGpusPerNode: 2}
    env: {NCCL_P2P_DISABLE: 1}
  - when: {tests: [collective], architectures: [rtxpro6000]}
    warnings:
      - >-
        on Akamai the default sweep takes over an hour;
        maxBytes: 1G, numIterations: 20 and numCycles: 1 finish in time
