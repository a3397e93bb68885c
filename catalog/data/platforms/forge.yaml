kind: Platform
name: forge
description: NVIDIA Forge
detect:
  - {providerId: "", label: nke.nvidia.com/site-name}
  - {providerId: "", hostnameContains: forge}
fabrics: {default: [ib]}
overlays:
  - when: {tests: [collective], architectures: [l40]}
    nicResource: nvidia.com/mlnxnics
    env:
      CUDA_DEVICE_ORDER: PCI_BUS_ID
      NCCL_IB_GID_INDEX: 3
      NCCL_IB_PCI_RELAXED_ORDERING: 1
      NCCL_IB_QPS_PER_CONNECTION: 4
      NCCL_IB_SL: 0
      NCCL_IB_SPLIT_DATA_ON_QPS: 0
      NCCL_SOCKET_IFNAME: eth0
      OMPI_MCA_coll_hcoll_enable: 0
      OMPI_MCA_coll_ucc_enable: 0
      UCX_IB_PCI_RELAXED_ORDERING: "on"
      UCX_MEM_EVENTS: "n"
      UCX_NET_DEVICES: eth0
      UCX_TLS: tcp
  - when: {tests: [nccl-loopback], architectures: [l40]}
    env: {CUDA_DEVICE_ORDER: PCI_BUS_ID}
  # Pods see HCAs that they did not request, and MPI_Init aborts if it tries one.
  - when: {tests: [collective], architectures: [gb200, gb300]}
    mpiArgs: [
      --mca, pml, ob1, --mca, btl, "tcp,self", --mca, btl_tcp_if_include, eth0,
      --mca, oob, tcp, --mca, oob_tcp_if_include, eth0,
      --mca, coll_ucc_enable, 0, --mca, coll_hcoll_enable, 0,
    ]
