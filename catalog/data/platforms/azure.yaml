kind: Platform
name: azure
description: Azure AKS, with InfiniBand
detect: [{providerId: "azure://"}]
fabrics: {default: [ib]}
machines:
  Standard_ND96asr_v4: NVIDIA-A100-SXM4-40GB
  Standard_ND96amsr_A100_v4: NVIDIA-A100-SXM4-80GB
  Standard_ND96isr_H100_v5: NVIDIA-H100-80GB-HBM3
  Standard_ND96isr_H200_v5: NVIDIA-H200
  Standard_ND128isr_NDR_GB200_v6: NVIDIA-GB200
  Standard_ND96isr_MI300X_v5: AMD-Instinct-MI300X
gpusOfMachines:
  Standard_ND96asr_v4: 8
  Standard_ND96amsr_A100_v4: 8
  Standard_ND96isr_H100_v5: 8
  Standard_ND96isr_H200_v5: 8
  Standard_ND96isr_MI300X_v5: 8
  Standard_ND128isr_NDR_GB200_v6: 4
overlays:
  - when: {tests: [nccl, training]}
    nicResource: nvidia.com/mlnxnics
  - when: {tests: [nccl], vendors: [nvidia], exceptArchitectures: [gb200, gb300]}
    topology: azure-h100
    envSets: [azure]
  - when: {tests: [collective], architectures: [h100]}
    env:
      CUDA_DEVICE_ORDER: PCI_BUS_ID
      NCCL_IB_QPS_PER_CONNECTION: 4
      NCCL_IGNORE_CPU_AFFINITY: 1
      NCCL_MIN_NCHANNELS: 32
      NCCL_NET_GDR_LEVEL: 5
      NCCL_NVLS_ENABLE: 1
      NCCL_P2P_NET_CHUNKSIZE: 2097152
      OMPI_MCA_coll_hcoll_enable: 0
      UCX_IB_PCI_RELAXED_ORDERING: "on"
      UCX_MEM_EVENTS: "n"
      UCX_NET_DEVICES: eth0
      UCX_TLS: tcp
  - when: {tests: [collective], architectures: [a100]}
    envSets: [azure-rc]
  - when: {tests: [training], architectures: [a100, h100, h200, gb200, gb300]}
    topology: azure-h100
    envSets: [azure, azure-rc]
  - when: {tests: [training], architectures: [gb200, gb300]}
    warnings: [training on Azure GB200 and GB300 uses the H100 topology file; that is unconfirmed]
  - when: {tests: [nccl, training], architectures: [a100]}
    topology: azure-a100
  - when: {tests: [nccl, training], vendors: [amd]}
    env: {NCCL_IB_PCI_RELAXED_ORDERING: 1, NCCL_SOCKET_IFNAME: eth0}
---
kind: Environment
name: azure
env:
  NCCL_IB_PCI_RELAXED_ORDERING: 1
  NCCL_SOCKET_IFNAME: eth0
  NCCL_TOPO_FILE: /etc/nccl/topo.xml
---
kind: Environment
name: azure-rc
env:
  NCCL_COLLNET_ENABLE: 1
  NCCL_IB_AR_THRESHOLD: 0
  NCCL_IB_HCA: mlx5
  NCCL_IB_QPS_PER_CONNECTION: 4
  NCCL_IB_SPLIT_DATA_ON_QPS: 0
  NCCL_IGNORE_CPU_AFFINITY: 1
  UCX_NET_DEVICES: all
  UCX_TLS: rc,cuda_copy,cuda_ipc
