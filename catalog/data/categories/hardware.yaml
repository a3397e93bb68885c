# nvcre's own programs, from nvcre/checks/inventory and nvcre/checks/burn_in.
kind: Category
name: hardware/inventory
description: The identity, state and links of each GPU and NIC
launch: pod
tool: inventory
timeout: 10m
takes: 15s
image: nvcr.io/nvidia/pytorch:26.01-py3
command: [python3, /nvcre/scripts/inventory.py]
overlays:
  - {when: {vendors: [amd]}, image: "docker.io/rocm/primus:v26.4"}
---
kind: Category
name: compute/burn-in
extends: hardware/inventory
description: Each GPU's speed and arithmetic under a sustained load
tool: burn-in
takes: 45s
command: [python3, /nvcre/scripts/burn_in.py]
floors:
  gemmTFLOPS: 0.55
  fp8TFLOPS: 0.35
  memoryBandwidthGBps: 0.7
  hostCopyGBps: 0.65
  peerCopyGBps: 0.75
