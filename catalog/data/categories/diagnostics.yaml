# The pod is a client of the host engine on its own node, or else starts one for itself.
kind: Category
name: diagnostics/dcgm-level1
description: DCGM's quick check of drivers, libraries and GPU state
launch: pod
tool: dcgm
tags: [dcgm]
dcgmLevel: 1
instead: {amd: diagnostics/rvs-level2}
timeout: 10m
takes: 30s
image: nvcr.io/nvidia/cloud-native/dcgm:4.5.2-1-ubuntu22.04
command: [dcgmi, diag]
hostNetwork: true
privileged: true
---
kind: Category
name: diagnostics/dcgm-level2
extends: diagnostics/dcgm-level1
description: DCGM level 1, and GPU memory, PCIe and NVLink
dcgmLevel: 2
timeout: 30m
takes: 10m
---
kind: Category
name: diagnostics/dcgm-level3
extends: diagnostics/dcgm-level1
description: DCGM level 2, and bandwidth, stress and power
dcgmLevel: 3
instead: {amd: diagnostics/rvs-level3}
timeout: 90m
takes: 35m
args: [-p, nvbandwidth.is_allowed=true]
---
kind: Category
name: diagnostics/dcgm-level4
extends: diagnostics/dcgm-level1
description: DCGM level 3 with longer stress, and memory patterns and power pulses
dcgmLevel: 4
instead: {amd: diagnostics/rvs-level4}
# On 8 GPUs plain level 4 takes 80 to 135 minutes, and these settings add 38.
timeout: 5h
takes: 2h
args: [
  -p, targeted_power.test_duration=1200s,
  -p, targeted_stress.test_duration=1200s,
  -p, nvbandwidth.is_allowed=true,
]
---
# RVS's level 1 only lists installed packages, which in a pod says nothing of the node.
kind: Category
name: diagnostics/rvs-level2
description: AMD's RVS, with the PCIe link and a brief load of memory, PCIe and xGMI
launch: pod
tool: rvs
tags: [rvs]
instead: {nvidia: diagnostics/dcgm-level2}
timeout: 10m
takes: 1m
image: docker.io/rocm/test-runner:v1.5.1
command: [rvs]
flags: {-r: 2}
env: {PATH: "$PATH:/opt/rocm/bin"}
---
kind: Category
name: diagnostics/rvs-level3
extends: diagnostics/rvs-level2
description: AMD's RVS, with the bandwidth of memory, PCIe and xGMI, and matrix products
instead: {nvidia: diagnostics/dcgm-level3}
timeout: 30m
takes: 5m
flags: {-r: 3}
---
kind: Category
name: diagnostics/rvs-level4
extends: diagnostics/rvs-level2
description: RVS level 3, and memory patterns and power
instead: {nvidia: diagnostics/dcgm-level4}
timeout: 3h
takes: 40m
flags: {-r: 4}
