kind: Platform
name: aws
description: Amazon EKS, with EFA, or RoCE on some GB300 machines
detect: [{providerId: "aws://"}]
fabrics: {default: [efa], gb300: [roce, efa]}
# Layer 1 is the top of the network. A machine's last layer, 3 or 4, is its nearest switch.
topologyKeys:
  - topology.k8s.aws/network-node-layer-4
  - topology.k8s.aws/network-node-layer-3
  - topology.k8s.aws/network-node-layer-2
machines:
  p4d.: NVIDIA-A100-SXM4-40GB
  p4de.: NVIDIA-A100-SXM4-80GB
  p5.: NVIDIA-H100-80GB-HBM3
  p5e.: NVIDIA-H200
  p5en.: NVIDIA-H200
  p6-b200.: NVIDIA-B200
  p6-b300.: NVIDIA-B300
  p6e-gb200.: NVIDIA-GB200
  p6e-gb300.: NVIDIA-GB300
  g6e.: NVIDIA-L40S
  g7e.: NVIDIA-RTX-PRO-6000
gpusOfMachines:
  p4d.24xlarge: 8
  p4de.24xlarge: 8
  p5.48xlarge: 8
  p5e.48xlarge: 8
  p5en.48xlarge: 8
  p6-b200.48xlarge: 8
  p6-b300.48xlarge: 8
  g6e.48xlarge: 8
  g6e.12xlarge: 4
  g6e.24xlarge: 4
  g7e.12xlarge: 2
  g7e.24xlarge: 4
  g7e.48xlarge: 8
# The counts of EFA devices below are for a preview with no cluster. A run takes all that there are.
overlays:
  - when: {tests: [nccl], exceptArchitectures: [gb300, rtxpro6000]}
    image: public.ecr.aws/hpc-cloud/nccl-tests:cuda12.8.1-efa1.43.2-ofiv1.16.3-ncclv2.27.7-1-testsv2.16.9
    programs: &programs
      /usr/local/mpi/bin/mpirun: /opt/amazon/openmpi/bin/mpirun
      /usr/local/bin/all_reduce_perf_mpi: /opt/nccl-tests/build/all_reduce_perf
      /usr/local/bin/all_gather_perf_mpi: /opt/nccl-tests/build/all_gather_perf
      /usr/local/bin/alltoall_perf_mpi: /opt/nccl-tests/build/alltoall_perf

  - when: {fabric: efa}
    nicDevices: {driver: dra.net, attributes: {pciDevice: Elastic Fabric Adapter (EFA)}}

  # NVIDIA's PyTorch images load the EFA plugin only by name, which was aws-ofi before release 1.15.
  - when: {tests: [training], exceptArchitectures: [rtxpro6000], fabric: efa}
    env: {NCCL_NET_PLUGIN: "ofi,aws-ofi"}

  # x86 machines
  - when: {tests: [nccl], exceptArchitectures: [gb200, gb300, rtxpro6000]}
    devices: {vpc.amazonaws.com/efa: 32}
    env:
      FI_PROVIDER: efa
      FI_EFA_USE_DEVICE_RDMA: 1
      NCCL_SOCKET_IFNAME: eth0
      PATH: $PATH:/opt/amazon/efa/bin:/usr/bin
      LD_LIBRARY_PATH: $LD_LIBRARY_PATH
  - when: {tests: [training], exceptArchitectures: [gb200, gb300, rtxpro6000]}
    devices: {vpc.amazonaws.com/efa: 32}
    envSets: [efa]
  - when: {tests: [nccl, training], exceptArchitectures: [h100, b300, gb200, gb300, rtxpro6000]}
    detectEfa: true
  - when: {tests: [training], exceptTests: [rails], architectures: [h100, b300], minGpusPerNode: 8}
    requests: {cpu: 128, memory: 1200Gi}
    limits: {cpu: 192, memory: 1800Gi}
  - when: {tests: [training], architectures: [h100, b300]}
    env: {ATTENTION_BACKEND: auto}
  - when: {tests: [nccl], architectures: [b300]}
    image: public.ecr.aws/hpc-cloud/nccl-tests:cuda13.0.2-efa1.48.0-ofiv1.19.0-ncclv2.30.4-1-testsv2.18.3
    devices: {vpc.amazonaws.com/efa: 16}
  - when: {tests: [training], architectures: [b300]}
    image: nvcr.io/nvidia/pytorch:26.04-py3@sha256:be06a21bd95a46bce1a5cfc0576051a40209f328440edaa2ba5cd35abf85ca1a
    devices: {vpc.amazonaws.com/efa: 16}
  - when: {tests: [training], exceptTests: [rails], architectures: [b300]}
    warnings: ["training on AWS B300 borrows the H100 variables, which are unconfirmed there"]
    setup: &one-stream [nvcre_one_stream /mnt/workspace/megatron-lm]

  # GB200
  - when: {tests: [nccl], architectures: [gb200]}
    devices: {vpc.amazonaws.com/efa: 4}
    requests: &hugepages {hugepages-2Mi: 10256Mi, memory: 800Gi}
    limits: *hugepages
    dropEnvSets: [grace]
    envSets: [efa]
    env:
      PATH: $PATH:/opt/amazon/efa/bin:/usr/bin
      LD_LIBRARY_PATH: /opt/amazon/openmpi/lib:/opt/nccl/build/lib:/opt/amazon/efa/lib:/opt/aws-ofi-nccl/install/lib:/usr/local/nvidia/lib:/opt/amazon/ofi-nccl/lib/aarch64-linux-gnu:$LD_LIBRARY_PATH
    mpiArgs: [
      --bind-to, none, --mca, pml, "^cm,ucx", --mca, btl, "tcp,self",
      --mca, btl_tcp_if_exclude, "lo,docker0,veth_def_agent", --mca, plm_rsh_agent, ssh,
    ]
  - when: {tests: [training], architectures: [gb200]}
    devices: {vpc.amazonaws.com/efa: 4}
    envSets: [efa]
    env:
      ATTENTION_BACKEND: auto
      CUDA_DEVICE_MAX_CONNECTIONS: 32
      NCCL_NET_GDR_LEVEL: PHB
      NCCL_NVLS_ENABLE: 0

  # GB300, on either fabric
  - when: {tests: [collective], architectures: [gb300]}
    image: public.ecr.aws/hpc-cloud/nccl-tests:cuda13.1.2-efa1.50.0-ofiv1.21.1-ncclv2.31.2-1-testsv2.20.0
    programs: *programs
    dropEnvSets: [grace]
    # Open MPI refuses to have both an include and an exclude list of interfaces.
    unsetEnv: [
      OMPI_MCA_btl_tcp_if_include, OMPI_MCA_btl_tcp_if_exclude,
      OMPI_MCA_oob_tcp_if_include, OMPI_MCA_oob_tcp_if_exclude,
    ]
    mpiArgs: [
      --prefix, /opt/amazon/openmpi, --bind-to, none,
      --mca, pml, ob1, --mca, btl, "tcp,self", --mca, btl_tcp_if_include, eth0,
      --mca, oob, tcp, --mca, oob_tcp_if_include, eth0,
    ]

  # GB300 on RoCE, where the EFA plugin of the image would crash
  - when: {tests: [nccl, training], architectures: [gb300], fabric: roce}
    claims: {roce: {deviceClass: roce.networking.k8s.aws, count: 8}}
    unsetEnv: [NCCL_NET_PLUGIN, NCCL_TUNER_PLUGIN, AWS_OFI_NCCL_VERSION]
  - when: {tests: [loopback, training], architectures: [gb300], fabric: roce}
    setup: [rm -rf /opt/amazon]
  - when: {tests: [nccl-loopback], architectures: [gb300], fabric: roce}
    dropEnvSets: [grace]
  - when: {tests: [collective], architectures: [gb300], fabric: roce}
    setup: [rm -rf /opt/amazon/efa /opt/amazon/ofi-nccl /opt/aws-ofi-nccl]
    env:
      NCCL_CUMEM_ENABLE: 1
      NCCL_DEBUG_SUBSYS: NET,INIT
      NCCL_IB_GID_INDEX: 3
      NCCL_NET_GDR_C2C: 1
      NCCL_NVLS_ENABLE: 1
      NCCL_SOCKET_IFNAME: eth0
      PATH: $PATH:/usr/bin:/bin
      LD_LIBRARY_PATH: /opt/amazon/openmpi/lib:/opt/nccl/build/lib:/usr/local/nvidia/lib:$LD_LIBRARY_PATH

  # GB300 on EFA
  - when: {tests: [nccl, training], architectures: [gb300], fabric: efa}
    devices: {vpc.amazonaws.com/efa: 1}
    detectEfa: true
    envSets: [efa]
    warnings: [the variables for AWS GB300 on EFA are unconfirmed]
  - when: {tests: [collective], architectures: [gb300], fabric: efa}
    env:
      PATH: $PATH:/opt/amazon/efa/bin:/usr/bin:/bin
      LD_LIBRARY_PATH: /opt/amazon/openmpi/lib:/opt/nccl/build/lib:/opt/amazon/efa/lib:/opt/aws-ofi-nccl/install/lib:/opt/amazon/ofi-nccl/lib/aarch64-linux-gnu:/usr/local/nvidia/lib:$LD_LIBRARY_PATH

  # RTX PRO 6000
  - when: {tests: [collective, nccl-loopback, rails, nemotron5-8b], architectures: [rtxpro6000]}
    image: nvcr.io/nvidia/pytorch:26.03-py3@sha256:3c90e38f5ec51e51d1c73bd7eb3d83674a254f451147c5cadc4344314258a112
    devices: {vpc.amazonaws.com/efa: halfOfGpus}
    envSets: [efa, no-nvlink]
    env: {NCCL_NET_PLUGIN: ofi, NCCL_SOCKET_IFNAME: eth0}
  - when: {tests: [collective], architectures: [rtxpro6000]}
    env: {PATH: $PATH, LD_LIBRARY_PATH: $LD_LIBRARY_PATH}
    mpiArgs: [
      --mca, pml, ob1, --mca, btl, "tcp,self", --mca, btl_tcp_if_include, eth0,
      --mca, oob, tcp, --mca, oob_tcp_if_include, eth0,
      --mca, coll_ucc_enable, 0, --mca, coll_hcoll_enable, 0,
    ]
  - when: {tests: [nccl-loopback], architectures: [rtxpro6000]}
    programs: {/usr/local/bin/all_reduce_perf_mpi: /usr/local/bin/all_reduce_perf}
  - when: {tests: [nemotron5-8b], architectures: [rtxpro6000]}
    setup: *one-stream
---
kind: Environment
name: efa
env:
  FI_PROVIDER: efa
  FI_EFA_USE_DEVICE_RDMA: 1
  FI_EFA_FORK_SAFE: 1
