kind: Platform
name: oci
description: Oracle Cloud, with RoCE through a Multus network
detect: [{providerId: ocid1.}]
fabrics: {default: [roce]}
topologyKeys:
  - oci.oraclecloud.com/rdma.local_block_id
  - oci.oraclecloud.com/rdma.network_block_id
  - oci.oraclecloud.com/rdma.hpc_island_id
defaults:
  gb200: {gpusPerNode: 4, mlnxPerNode: 0}
  gb300: {gpusPerNode: 4, mlnxPerNode: 4}
  l40s: {gpusPerNode: 4, mlnxPerNode: 2}
machines:
  BM.GPU4.8: NVIDIA-A100-SXM4-40GB
  BM.GPU.B4.8: NVIDIA-A100-SXM4-40GB
  BM.GPU.A100-v2.: NVIDIA-A100-SXM4-80GB
  BM.GPU.H100.: NVIDIA-H100-80GB-HBM3
  BM.GPU.H200.: NVIDIA-H200
  BM.GPU.B200.: NVIDIA-B200
  BM.GPU.B300.: NVIDIA-B300
  BM.GPU.GB200: NVIDIA-GB200
  BM.GPU.GB300: NVIDIA-GB300
  BM.GPU.L40S: NVIDIA-L40S
  BM.GPU.MI300X.: AMD-Instinct-MI300X
  BM.GPU.MI355X: AMD-Instinct-MI355X
gpusOfMachines:
  BM.GPU4.8: 8
  BM.GPU.B4.8: 8
  BM.GPU.A100-v2.8: 8
  BM.GPU.H100.8: 8
  BM.GPU.H200.8: 8
  BM.GPU.B200.8: 8
  BM.GPU.B300.8: 8
  BM.GPU.MI300X.8: 8
  BM.GPU.GB200.4: 4
  BM.GPU.GB300.4: 4
  BM.GPU.L40S.4: 4
# The counts of NICs are for a preview with no cluster. A run takes all that the nodes offer.
overlays:
  - when: {tests: [nccl, training]}
    nicResource: nvidia.com/mlnxnics
    attachNetwork: true
  # Another RDMA device, such as eth1, is not on the fabric.
  - when: {exceptArchitectures: [gb200]}
    nicDevices: {driver: dra.net, attributes: {rdma: "true", ifName: rdma*}}
  - when: {tests: [training], exceptTests: [rails], architectures: [a100, h100, h200, b200, b300]}
    nicsPerNode: 0
  - when: {architectures: [gb200, rtxpro6000]}
    nicsPerNode: 0
  # This shape has two RDMA ports, so any further units are virtual functions of the same two.
  - when: {architectures: [l40s]}
    nicsPerNode: 2
  # RoCEv2 is at GID index 3. At the default index, connections fail.
  - when: {tests: [nccl, training], exceptArchitectures: [gb200, gb300]}
    envSets: [oci]
  - when: {tests: [training], architectures: [l40, l40s]}
    envSets: [no-nvlink]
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
  - when: {tests: [nccl, training], vendors: [amd]}
    env: {NCCL_IB_QPS_PER_CONNECTION: 1}
  - when: {tests: [nccl, training], architectures: [mi300x]}
    env: {NCCL_CUMEM_ENABLE: 0, NCCL_NET_PLUGIN: none, NCCL_PXN_DISABLE: 0}
  - when: {tests: [collective], vendors: [amd]}
    mpiArgs: [--mca, btl_tcp_if_include, eth0]
  - when: {tests: [collective], architectures: [mi355x]}
    env: {NCCL_MIN_NCHANNELS: 32}
---
# As in Oracle's manifests. UCX carries only MPI's own traffic, and stays off the RoCE ports.
kind: Environment
name: oci
env:
  NCCL_IB_GID_INDEX: 3
  NCCL_IB_PCI_RELAXED_ORDERING: 1
  NCCL_IB_QPS_PER_CONNECTION: 4
  NCCL_IB_SL: 0
  NCCL_IB_SPLIT_DATA_ON_QPS: 0
  NCCL_IB_TC: 41
  NCCL_IB_TIMEOUT: 22
  NCCL_SOCKET_IFNAME: eth0
  OMPI_MCA_coll_hcoll_enable: 0
  UCX_NET_DEVICES: eth0
  UCX_TLS: tcp
