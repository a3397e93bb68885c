kind: Platform
name: oci
description: Oracle Cloud, with RoCE through a Multus network
detect: [{providerId: ocid1.}]
fabrics: {default: [roce]}
topologyKeys: [oci.oraclecloud.com/rdma.local_block_id]
defaults:
  gb200: {gpusPerNode: 4, mlnxPerNode: 0}
  gb300: {gpusPerNode: 4, mlnxPerNode: 4}
  l40s: {gpusPerNode: 4, mlnxPerNode: 2}
overlays:
  - when: {tests: [nccl]}
    nicResource: nvidia.com/mlnxnics
    attachNetwork: true
  - when: {tests: [training], architectures: [l40, l40s, gb200, gb300]}
    nicResource: nvidia.com/mlnxnics
    attachNetwork: true
  # RoCEv2 is at GID index 3. At the default index, connections fail.
  - when: {tests: [nccl], exceptArchitectures: [gb200, gb300]}
    envSets: [oci]
  - when: {tests: [training], architectures: [l40, l40s]}
    envSets: [oci, no-nvlink]
  - when: {tests: [nccl, training], architectures: [gb200, gb300]}
    env: {NCCL_IB_GID_INDEX: 3, UCX_IB_GID_INDEX: 3}
  - when: {tests: [collective, training], architectures: [gb200]}
    envSets: [oci]
  - when: {tests: [collective], architectures: [gb300]}
    dropEnvSets: [grace]
    envSets: [oci]
  # Without the topology file, NCCL pairs GPUs with the wrong rails.
  - when: {tests: [collective, training], architectures: [gb300]}
    topology: oci-gb300
    env:
      NCCL_TOPO_FILE: /etc/nccl/topo.xml
      NCCL_IB_ADAPTIVE_ROUTING: 1
      NCCL_IB_SPLIT_DATA_ON_QPS: 1
  # MPI's own traffic stays on TCP, or MPI_Init can crash on RoCE.
  - when: {tests: [collective], architectures: [gb200, gb300]}
    mpiArgs: [
      --mca, pml, ob1, --mca, btl, "tcp,self", --mca, btl_tcp_if_include, eth0,
      --mca, oob, tcp, --mca, oob_tcp_if_include, eth0,
      --mca, coll_ucc_enable, 0, --mca, coll_hcoll_enable, 0,
    ]
  # CRI-O refuses a privileged container whose GPUs come from the device plugin.
  - when: {tests: [dcgm]}
    privileged: false
---
kind: Environment
name: oci
env:
  NCCL_IB_GID_INDEX: 3
  NCCL_IB_PCI_RELAXED_ORDERING: 1
  NCCL_IB_QPS_PER_CONNECTION: 4
  NCCL_IB_SL: 0
  NCCL_IB_SPLIT_DATA_ON_QPS: 0
  NCCL_IB_TC: 41
  NCCL_SOCKET_IFNAME: eth0
  OMPI_MCA_coll_hcoll_enable: 0
