# How each maker's GPUs show in Kubernetes. A node that shows none of them counts as the first's.
kind: Vendor
name: nvidia
title: NVIDIA
resource: nvidia.com/gpu
taint: nvidia.com/gpu
dra: {driver: gpu.nvidia.com, deviceClass: gpu.nvidia.com, attributes: {type: gpu}}
presentLabels: [nvidia.com/gpu.present]
hardwareLabels: [feature.node.kubernetes.io/pci-0302_10de.present]
productLabel: nvidia.com/gpu.product
gkeAccelerator: nvidia-
countLabel: nvidia.com/gpu.count
memoryLabel: nvidia.com/gpu.memory
driverLabels:
  - nvidia.com/cuda.driver-version.full
  - nvidia.com/cuda.driver-version.major
  - nvidia.com/cuda.driver.major
  - cloud.google.com/cuda.driver-version.full
upgradeLabel: nvidia.com/gpu-driver-upgrade-state
whereToTolerate: >-
  In the GPU Operator's values, add it to daemonsets.tolerations and
  node-feature-discovery.worker.tolerations.
labeller: NVIDIA's GPU Feature Discovery
sharing:
  - message: has GPUs that are partitioned by MIG; turn MIG off
    labels: {nvidia.com/gpu.product: .*-MIG-.*, cloud.google.com/gke-gpu-partition-size: .*}
    resources: [nvidia.com/mig-]
    deviceTypes: [mig]
  - message: shares its GPUs by {value}; turn sharing off
    labels:
      nvidia.com/gpu.sharing-strategy: (?!none$).+
      cloud.google.com/gke-gpu-sharing-strategy: (?!none$).+
  - message: shares its GPUs by time-slicing; turn sharing off
    labels: {nvidia.com/gpu.product: .*-SHARED, nvidia.com/gpu.replicas: "[2-9]|[1-9][0-9]+"}
    resources: [nvidia.com/gpu.shared]
    moreThan: 8
# NVIDIA's images ask the runtime for every GPU, which a pod that requests none would get.
envWithoutGpus: {NVIDIA_VISIBLE_DEVICES: void}
# As dcgm-exporter does, this asks the runtime for nvidia-smi on every GPU, and keeps CUDA out.
envToLook:
  NVIDIA_VISIBLE_DEVICES: all
  NVIDIA_DRIVER_CAPABILITIES: utility
  NVIDIA_DISABLE_REQUIRE: "true"
  CUDA_VISIBLE_DEVICES: ""
overlays:
  - {when: {allocation: claim}, dcgmHost: "nvidia-dcgm-dra.gpu-operator.svc:5555"}
---
kind: Vendor
name: amd
title: AMD
architecturePattern: mi[0-9]+[a-z]*
resource: amd.com/gpu
taint: amd.com/gpu
dra: {driver: gpu.amd.com, deviceClass: gpu.amd.com, attributes: {type: amdgpu}}
presentLabels:
  - amd.com/gpu
  - feature.node.kubernetes.io/amd-gpu
  - feature.node.kubernetes.io/amd-vgpu
productLabel: amd.com/gpu.product-name
deviceIdLabel: amd.com/gpu.device-id
# The second ID of each pair is that of a VM's virtual function.
deviceIds:
  74a1: AMD-Instinct-MI300X
  74b5: AMD-Instinct-MI300X
  74a5: AMD-Instinct-MI325X
  74b9: AMD-Instinct-MI325X
  75a3: AMD-Instinct-MI355X
  75b3: AMD-Instinct-MI355X
memoryLabel: amd.com/gpu.vram
driverLabels: [amd.com/gpu.driver-version]
unhealthyLabel: metricsexporter.amd.com.gpu.{index}.state
whereToTolerate: >-
  In AMD's DeviceConfig, add it to driver.tolerations, devicePlugin.devicePluginTolerations,
  devicePlugin.nodeLabellerTolerations and draDriver.tolerations. In the operator's values, add it
  to node-feature-discovery.worker.tolerations.
labeller: AMD's node labeller
sharing:
  - message: has GPUs that are partitioned; set their compute partition to SPX
    labels: {amd.com/compute-memory-partition: "[cdqt]px.*"}
    resources: [amd.com/cpx_, amd.com/dpx_, amd.com/qpx_, amd.com/tpx_]
    deviceTypes: [amdgpu-partition]
    moreThan: 8
