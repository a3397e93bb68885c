# Sets of variables that several files use. A set that only one platform uses is in its file.
kind: Environment
name: grace
env:
  NCCL_CUMEM_ENABLE: 1
  NCCL_P2P_NET_CHUNKSIZE: 2097152
---
kind: Environment
name: no-nvlink
env:
  NCCL_NVLS_ENABLE: 0
  NCCL_MNNVL_ENABLE: 0
---
# This set names no HCA, because their names differ from site to site.
kind: Environment
name: infiniband
env:
  NCCL_IB_PCI_RELAXED_ORDERING: 1
  SHARP_COLL_ENABLE_PCI_RELAXED_ORDERING: 1
  OMPI_MCA_btl_openib_warn_default_gid_prefix: 0
  PMIX_MCA_gds: ^ds12
---
kind: Environment
name: tcp-only
env:
  NCCL_IB_DISABLE: 1
  NCCL_NET_PLUGIN: none
  NCCL_SOCKET_IFNAME: eth0
---
kind: Environment
name: rocm
env:
  HSA_NO_SCRATCH_RECLAIM: 1
  NCCL_IGNORE_CPU_AFFINITY: 1
