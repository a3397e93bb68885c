kind: Platform
name: gcp
description: Google GKE, with GPUDirect-TCPXO on H100, and RoCE from H200 on
detect: [{providerId: "gce://"}]
fabrics: {h100: [tcpxo], h200: [roce], b200: [roce], gb200: [roce], gb300: [roce]}
topologyKeys: [cloud.google.com/gce-topology-subblock, cloud.google.com/gce-topology-block]
gpusOfMachines:
  a2-highgpu-8g: 8
  a2-ultragpu-8g: 8
  a3-highgpu-8g: 8
  a3-megagpu-8g: 8
  a3-ultragpu-8g: 8
  a4-highgpu-8g: 8
  a4x-highgpu-4g: 4
overlays:
  # GKE's device plugin mounts the driver there, but does not tell the loader about it.
  - env:
      PATH: $PATH:/usr/local/nvidia/bin
      LD_LIBRARY_PATH: $LD_LIBRARY_PATH:/usr/local/nvidia/lib64
  # That folder has the host's libcuda and may have an older NCCL, which must not hide the image's.
  - when: {tests: [nccl, training, burn-in]}
    envSets: [image-libraries-first]

  # H100. The host's plugin loads the image's CUDA runtime, so the image follows its release.
  - when: {tests: [nccl, training], architectures: [h100], nics: gke}
    image: nvcr.io/nvidia/pytorch:25.06-py3
    envSets: [fastrak]
    fixedAlgorithm: true
    nicGbps: 200
    detectGkeNetworks: true
    gkeInterfaces: {
      eth1: gpu-nic0, eth2: gpu-nic1, eth3: gpu-nic2, eth4: gpu-nic3,
      eth5: gpu-nic4, eth6: gpu-nic5, eth7: gpu-nic6, eth8: gpu-nic7,
    }
    mounts:
      /usr/local/nvidia: &libraries {hostPath: /home/kubernetes/bin/nvidia, readOnly: true}
      /dev/aperture_devices: {hostPath: /dev/aperture_devices}
    annotations:
      devices.gke.io/container.tcpxo-daemon: |
        - path: /dev/nvidia0
        - path: /dev/nvidia1
        - path: /dev/nvidia2
        - path: /dev/nvidia3
        - path: /dev/nvidia4
        - path: /dev/nvidia5
        - path: /dev/nvidia6
        - path: /dev/nvidia7
        - path: /dev/nvidiactl
        - path: /dev/nvidia-uvm
        - path: /dev/dmabuf_import_helper
    sidecars:
      tcpxo-daemon: &daemon
        image: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21
        command:
          - /bin/sh
          - -c
          - chmod 755 /fts/entrypoint_rxdm_container.sh && exec /fts/entrypoint_rxdm_container.sh --num_hops=2
        env: {LD_LIBRARY_PATH: /usr/local/nvidia/lib64}
        capabilities: [NET_ADMIN, NET_BIND_SERVICE]
        mounts:
          /usr/local/nvidia: *libraries
          /hostsysfs: {hostPath: /sys}
          /hostprocsysfs: {hostPath: /proc/sys}
  - when: {tests: [training]}
    env: {TRITON_LIBCUDA_PATH: /usr/local/nvidia/lib64}
  - when: {tests: [nccl, training], architectures: [h100], nics: gke, tcpxoFrom: v1.0.15}
    sidecars: {tcpxo-daemon: *daemon}
  - when: {tests: [nccl, training], architectures: [h100], nics: gke, tcpxoFrom: v1.0.16}
    sidecars:
      tcpxo-daemon:
        <<: *daemon
        image: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.22
  - when: {tests: [nccl, training], architectures: [h100], nics: gke, tcpxoFrom: v1.0.17}
    image: nvcr.io/nvidia/pytorch:26.01-py3
    sidecars:
      tcpxo-daemon:
        <<: *daemon
        image: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.23
  - when: {tests: [training], architectures: [h100], nics: gke, tcpxoFrom: v1.0.17}
    image: nvcr.io/nvidia/pytorch:25.08-py3

  # H200, B200 and GB200, where Google's installer has put the gIB plugin on the host
  - when: {tests: [nccl, training], architectures: [h200, b200, gb200], nics: gke}
    envSets: [gib]
    nicGbps: 400
    fixedAlgorithm: true
    mounts:
      /usr/local/nvidia: *libraries
      /usr/local/gib: {hostPath: /home/kubernetes/bin/gib, readOnly: true}
  - when: {tests: [nccl, training], architectures: [h200, b200], nics: gke}
    gkeInterfaces: {
      eth2: rdma-0, eth3: rdma-1, eth4: rdma-2, eth5: rdma-3,
      eth6: rdma-4, eth7: rdma-5, eth8: rdma-6, eth9: rdma-7,
    }
  # Google's own recipes for GB200 name the file of H200.
  - when: {tests: [nccl, training], architectures: [h200, gb200], nics: gke}
    env: {NCCL_TUNER_CONFIG_PATH: /usr/local/gib/configs/tuner_config_a3u.txtpb}
  - when: {tests: [nccl, training], architectures: [b200], nics: gke}
    env: {NCCL_TUNER_CONFIG_PATH: /usr/local/gib/configs/tuner_config_a4.txtpb}
  - when: {tests: [collective], architectures: [h200, b200, gb200], nics: gke}
    mpiArgs: [
      --mca, pml, ob1, --mca, btl, "tcp,self", --mca, btl_tcp_if_include, eth0,
      --mca, oob_tcp_if_include, eth0, --mca, coll_ucc_enable, 0, --mca, coll_hcoll_enable, 0,
    ]

  # GB200 and GB300
  - when: {tests: [nccl, training], architectures: [gb300]}
    gkeClaims: 8
  - when: {tests: [collective, nccl-loopback], architectures: [gb200, gb300]}
    dropEnvSets: [grace]
  - when: {tests: [nccl, training], architectures: [gb200, gb300]}
    env: {NCCL_NET_GDR_LEVEL: 5}
    gkeInterfaces: {rdma0: rdma-0, rdma1: rdma-1, rdma2: rdma-2, rdma3: rdma-3}
    devices:
      networking.gke.io.networks/rdma-0: 1
      networking.gke.io.networks/rdma-1: 1
      networking.gke.io.networks/rdma-2: 1
      networking.gke.io.networks/rdma-3: 1
    tolerations: [{key: kubernetes.io/arch, value: arm64, effect: NoSchedule}]

  # RTX PRO 6000
  - when: {tests: &tcp [collective, rails, nemotron5-8b], architectures: [rtxpro6000], nics: none}
    envSets: [tcp-only]
  - when: {tests: *tcp, architectures: [rtxpro6000], gpusPerNode: [8]}
    env: {NCCL_P2P_LEVEL: SYS}
  - when: {tests: *tcp, architectures: [rtxpro6000], gpusPerNode: [2, 4]}
    env: {NCCL_P2P_LEVEL: PHB}
---
# NVIDIA's images link compat/lib only where the host's driver is older than their CUDA.
kind: Environment
name: image-libraries-first
env:
  LD_LIBRARY_PATH: /usr/local/cuda/compat/lib:/usr/lib/x86_64-linux-gnu:/usr/lib/aarch64-linux-gnu:/usr/local/nvidia/lib64:$LD_LIBRARY_PATH
---
# The plugin aborts on a value that differs from its guest configuration file.
kind: Environment
name: fastrak
env:
  CUDA_DEVICE_MAX_CONNECTIONS: 1
  LD_LIBRARY_PATH: /usr/local/cuda/compat/lib:/usr/lib/x86_64-linux-gnu:/usr/local/nvidia/lib64
  NCCL_BUFFSIZE: 8388608
  NCCL_CROSS_NIC: 0
  NCCL_CUMEM_ENABLE: 1
  NCCL_DYNAMIC_CHUNK_SIZE: 524288
  NCCL_FASTRAK_CTRL_DEV: eth0
  NCCL_FASTRAK_ENABLE_CONTROL_CHANNEL: 0
  NCCL_FASTRAK_ENABLE_HOTPATH_LOGGING: 0
  NCCL_FASTRAK_IFNAME: eth1,eth2,eth3,eth4,eth5,eth6,eth7,eth8
  NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY: /dev/aperture_devices
  NCCL_FASTRAK_NUM_FLOWS: 2
  NCCL_FASTRAK_PLUGIN_ACCEPT_TIMEOUT_MS: 600000
  NCCL_FASTRAK_USE_LLCM: 1
  NCCL_FASTRAK_USE_SNAP: 1
  NCCL_MIN_NCHANNELS: 4
  NCCL_NET_GDR_C2C: 1
  NCCL_NET_GDR_LEVEL: PIX
  NCCL_NVLSTREE_MAX_CHUNKSIZE: 131072
  NCCL_NVLS_ENABLE: 0
  NCCL_P2P_NET_CHUNKSIZE: 524288
  NCCL_P2P_NVL_CHUNKSIZE: 1048576
  NCCL_P2P_PCI_CHUNKSIZE: 524288
  NCCL_PROTO: Simple,LL128
  NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE: /usr/local/nvidia/lib64/a3plus_guest_config.textproto
  NCCL_SOCKET_IFNAME: eth0
  NCCL_TUNER_CONFIG_PATH: /usr/local/nvidia/lib64/a3plus_tuner_config.textproto
  NCCL_TUNER_PLUGIN: libnccl-tuner.so
---
kind: Environment
name: gib
env:
  NCCL_CROSS_NIC: 0
  NCCL_IB_ADAPTIVE_ROUTING: 1
  NCCL_IB_FIFO_TC: 84
  NCCL_IB_GID_INDEX: 3
  NCCL_IB_QPS_PER_CONNECTION: 4
  NCCL_IB_TC: 52
  NCCL_NET: gIB
  NCCL_NET_GDR_LEVEL: PIX
  NCCL_NVLS_CHUNKSIZE: 524288
  NCCL_P2P_NET_CHUNKSIZE: 131072
  NCCL_P2P_NVL_CHUNKSIZE: 524288
  NCCL_P2P_PCI_CHUNKSIZE: 131072
  NCCL_SOCKET_IFNAME: eth0
