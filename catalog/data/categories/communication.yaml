kind: Category
name: communication/nccl-all-reduce
description: NCCL all-reduce across the nodes of a group
launch: mpi
tool: nccl
tags: [nccl, collective]
image: nvcr.io/nvidia/pytorch:26.01-py3
command: [/usr/local/bin/all_reduce_perf_mpi]
capabilities: [IPC_LOCK]
# On AMD's GPUs these categories run rccl-tests, which is built for one kind of GPU at a time.
overlays:
  - when: {vendors: [amd]}
    image: iad.ocir.io/idxzjcdglx2s/rccl-tests:rocm-7.1.1-ubuntu22.04-rccl-2.27.7-011826.1
    programs:
      /usr/local/mpi/bin/mpirun: /opt/ompi/bin/mpirun
      /usr/local/bin/all_reduce_perf_mpi: /workspace/rccl-tests/build/all_reduce_perf
      /usr/local/bin/all_gather_perf_mpi: /workspace/rccl-tests/build/all_gather_perf
      /usr/local/bin/alltoall_perf_mpi: /workspace/rccl-tests/build/alltoall_perf
    envSets: [rocm]
    # MPI's own traffic stays on TCP, so that only RCCL's settings decide whether RDMA works.
    mpiArgs: [--bind-to, numa, --mca, pml, ob1, --mca, btl, "tcp,self", --mca, coll, ^hcoll]
  - when: {architectures: [mi355x]}
    image: iad.ocir.io/idxzjcdglx2s/rccl-tests:rocm-7.1.1-ubuntu22.04-rccl-2.27.7-012126.1
---
kind: Category
name: communication/nccl-all-gather
extends: communication/nccl-all-reduce
description: NCCL all-gather across the nodes of a group
command: [/usr/local/bin/all_gather_perf_mpi]
---
kind: Category
name: communication/nccl-alltoall
extends: communication/nccl-all-reduce
description: NCCL all-to-all across the nodes of a group
command: [/usr/local/bin/alltoall_perf_mpi, -d, uint8]
---
kind: Category
name: communication/nccl-loopback-nvswitch
extends: communication/nccl-all-reduce
description: NCCL all-reduce within each node, over NVLink or xGMI
launch: pod
tags: [nccl, loopback]
needsNvlink: true
---
kind: Category
name: communication/nccl-loopback
extends: communication/nccl-loopback-nvswitch
description: NCCL all-reduce within each node, forced through its NICs
needsNetwork: true
needsNvlink: false
sweep: {iterations: 10, cycles: 2}
env:
  NCCL_SHM_DISABLE: 1
  NCCL_P2P_DISABLE: 1
---
# This test is a PyTorch program, so it takes a platform's settings for training.
kind: Category
name: communication/rails
description: Each rail alone and all at once, to name a NIC, a leaf or its uplinks
launch: torchrun
tool: rails
tags: [training]
timeout: 10m
takes: 45s
image: nvcr.io/nvidia/pytorch:26.01-py3
command: [/nvcre/scripts/rails.py]
capabilities: [IPC_LOCK]
env: {NCCL_SOCKET_IFNAME: eth0, NCCL_NET_GDR_C2C: 1}
floors: {railGbps: 0.65}
# Of AMD's images with PyTorch, this one has the verbs libraries and Pollara's provider.
overlays:
  - {when: {vendors: [amd]}, image: "docker.io/rocm/primus:v26.4", envSets: [rocm]}
