# Kinds of simulated node. In `providerID`, {id} stands for a token that is unique to the node.
oci-gb300:
  product: NVIDIA-GB300
  providerID: ocid1.instance.oc1.iad.{id}
  architecture: arm64
  instanceType: BM.GPU.GB300.4
  resources: {cpu: "144", memory: 960Gi, nvidia.com/gpu: "4", nvidia.com/mlnxnics: "4"}
  nicGbps: 800
  nodesPerClique: 16
  switchLabels: [oci.oraclecloud.com/rdma.local_block_id]
  networkResource: nvidia.com/mlnxnics

onprem-h100:
  product: NVIDIA-H100-80GB-HBM3
  instanceType: hgx-h100
  resources: {cpu: "224", memory: 2000Gi, nvidia.com/gpu: "8", rdma/ib: "8"}

aws-h100:
  product: NVIDIA-H100-80GB-HBM3
  providerID: aws:///us-east-1a/i-{id}
  instanceType: p5.48xlarge
  resources: {cpu: "192", memory: 2000Gi, nvidia.com/gpu: "8", vpc.amazonaws.com/efa: "32"}
  nicGbps: 100

# The rest are as each provider's own manifests and default installs leave them, with no DCGM
# Service. An entry whose name starts with a dot only lends its fields.
.gpu-taint: &gpu-taint [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]
.ipam: &ipam {type: nv-ipam, poolName: rdma}

# EKS with NVIDIA's and AWS's device plugins, and no GPU Operator
eks-p4d: &eks
  product: NVIDIA-A100-SXM4-40GB
  providerID: aws:///us-east-1a/i-{id}
  instanceType: p4d.24xlarge
  resources: {cpu: 95690m, memory: 1106Gi, nvidia.com/gpu: "8", vpc.amazonaws.com/efa: "4"}
  nicGbps: 100
  gpuOperator: false
  dcgm: false
  taints: *gpu-taint
eks-p5en:
  <<: *eks
  product: NVIDIA-H200
  instanceType: p5en.48xlarge
  resources: {cpu: 191450m, memory: 1950Gi, nvidia.com/gpu: "8", vpc.amazonaws.com/efa: "16"}
  nicGbps: 200
eks-p6-b200:
  <<: *eks
  product: NVIDIA-B200
  instanceType: p6-b200.48xlarge
  resources: {cpu: 191450m, memory: 1950Gi, nvidia.com/gpu: "8", vpc.amazonaws.com/efa: "8"}
  nicGbps: 400

# GKE with its own driver and device plugin: GoogleCloudPlatform/container-engine-accelerators
gke-a3-mega: &gke
  product: NVIDIA-H100-80GB-HBM3
  providerID: gce://project/us-east4-a/{id}
  instanceType: a3-megagpu-8g
  labels: {cloud.google.com/gke-accelerator: nvidia-h100-mega-80gb}
  annotations: {cloud.google.com/cuda.driver-version.full: 580.126.20}
  resources:
    cpu: 207410m
    memory: 1800Gi
    nvidia.com/gpu: "8"
    networking.gke.io.networks/vpc1: "1"
    networking.gke.io.networks/vpc2: "1"
    networking.gke.io.networks/vpc3: "1"
    networking.gke.io.networks/vpc4: "1"
    networking.gke.io.networks/vpc5: "1"
    networking.gke.io.networks/vpc6: "1"
    networking.gke.io.networks/vpc7: "1"
    networking.gke.io.networks/vpc8: "1"
  nicGbps: 200
  switchLabels: [cloud.google.com/gce-topology-subblock]
  gpuOperator: false
  dcgm: false
  taints: *gpu-taint
gke-a3-ultra: &gke-rdma
  <<: *gke
  product: NVIDIA-H200
  instanceType: a3-ultragpu-8g
  labels: {cloud.google.com/gke-accelerator: nvidia-h200-141gb}
  resources:
    cpu: 223370m
    memory: 2850Gi
    nvidia.com/gpu: "8"
    networking.gke.io.networks/gvnic-1: "1"
    networking.gke.io.networks/rdma-0: "1"
    networking.gke.io.networks/rdma-1: "1"
    networking.gke.io.networks/rdma-2: "1"
    networking.gke.io.networks/rdma-3: "1"
    networking.gke.io.networks/rdma-4: "1"
    networking.gke.io.networks/rdma-5: "1"
    networking.gke.io.networks/rdma-6: "1"
    networking.gke.io.networks/rdma-7: "1"
  nicGbps: 400
gke-a4:
  <<: *gke-rdma
  product: NVIDIA-B200
  instanceType: a4-highgpu-8g
  labels: {cloud.google.com/gke-accelerator: nvidia-b200}

# AKS with either of the device plugins of Azure/aks-rdma-infiniband
aks-h100: &aks
  product: NVIDIA-H100-80GB-HBM3
  providerID: azure:///subscriptions/0/virtualMachines/{id}
  instanceType: Standard_ND96isr_H100_v5
  resources: {cpu: 95340m, memory: 1840Gi, nvidia.com/gpu: "8", rdma/ib: "8"}
  dcgm: false
aks-h200-shared:
  <<: *aks
  product: NVIDIA-H200
  instanceType: Standard_ND96isr_H200_v5
  resources: {cpu: 95340m, memory: 1790Gi, nvidia.com/gpu: "8", rdma/shared_ib: "63"}

# OKE with a virtual function for each port: oracle-quickstart/oci-hpc-oke
oke-h100:
  product: NVIDIA-H100-80GB-HBM3
  providerID: ocid1.instance.oc1.iad.{id}
  instanceType: BM.GPU.H100.8
  resources: {cpu: "224", memory: 2000Gi, nvidia.com/gpu: "8", nvidia.com/rdma-vf: "16"}
  nicGbps: 200
  switchLabels: [oci.oraclecloud.com/rdma.local_block_id]
  dcgm: false
  taints: *gpu-taint
  networks:
    - name: rdma-vf
      resource: nvidia.com/rdma-vf
      config: {plugins: [{type: sriov, ipam: *ipam}, {type: tuning}, {type: rdma}, {type: sbr}]}

# On premises, with the plugins and networks of Mellanox/network-operator
onprem-ipoib: &onprem
  product: NVIDIA-H100-80GB-HBM3
  instanceType: hgx-h100
  resources: &shared {cpu: "224", memory: 2000Gi, nvidia.com/gpu: "8", rdma/rdma_shared_device_a: "63"}
  dcgm: false
  networks: [{name: ipoib, config: {type: ipoib, master: ibs1f0, ipam: *ipam}}]
onprem-macvlan:
  <<: *onprem
  networks:
    - {name: roce-0, config: {type: macvlan, master: ens0f0np0, mode: bridge, ipam: *ipam}}
    - {name: roce-1, config: {type: macvlan, master: ens1f0np0, mode: bridge, ipam: *ipam}}
    - {name: roce-2, config: {type: macvlan, master: ens2f0np0, mode: bridge, ipam: *ipam}}
    - {name: roce-3, config: {type: macvlan, master: ens3f0np0, mode: bridge, ipam: *ipam}}
    - {name: roce-4, config: {type: macvlan, master: ens4f0np0, mode: bridge, ipam: *ipam}}
    - {name: roce-5, config: {type: macvlan, master: ens5f0np0, mode: bridge, ipam: *ipam}}
    - {name: roce-6, config: {type: macvlan, master: ens6f0np0, mode: bridge, ipam: *ipam}}
    - {name: roce-7, config: {type: macvlan, master: ens7f0np0, mode: bridge, ipam: *ipam}}
onprem-sriov:
  <<: *onprem
  resources: {cpu: "224", memory: 2000Gi, nvidia.com/gpu: "8", nvidia.com/hostdev: "8"}
  networks: [{name: hostdev, resource: nvidia.com/hostdev, config: {type: host-device, ipam: *ipam}}]
onprem-rails:
  <<: *onprem
  resources:
    cpu: "224"
    memory: 2000Gi
    nvidia.com/gpu: "8"
    nvidia.com/rail0: "8"
    nvidia.com/rail1: "8"
    nvidia.com/rail2: "8"
    nvidia.com/rail3: "8"
    nvidia.com/rail4: "8"
    nvidia.com/rail5: "8"
    nvidia.com/rail6: "8"
    nvidia.com/rail7: "8"
  networks:
    - {name: rail0, resource: nvidia.com/rail0, config: {type: sriov, ipam: *ipam}}
    - {name: rail1, resource: nvidia.com/rail1, config: {type: sriov, ipam: *ipam}}
    - {name: rail2, resource: nvidia.com/rail2, config: {type: sriov, ipam: *ipam}}
    - {name: rail3, resource: nvidia.com/rail3, config: {type: sriov, ipam: *ipam}}
    - {name: rail4, resource: nvidia.com/rail4, config: {type: sriov, ipam: *ipam}}
    - {name: rail5, resource: nvidia.com/rail5, config: {type: sriov, ipam: *ipam}}
    - {name: rail6, resource: nvidia.com/rail6, config: {type: sriov, ipam: *ipam}}
    - {name: rail7, resource: nvidia.com/rail7, config: {type: sriov, ipam: *ipam}}
onprem-h800:
  <<: *onprem
  product: NVIDIA-H800
  instanceType: hgx-h800
  labels: {nvidia.com/gpu.memory: "81559"}
  resources: {cpu: "224", memory: 2000Gi, nvidia.com/gpu: "8", rdma/ib: "8"}
  networks: []
metal3-b200:
  <<: *onprem
  product: NVIDIA-B200
  providerID: metal3://site/{id}/{id}
  instanceType: hgx-b200
  resources: *shared
  networks: []

# The GPU Operator's DRA stack has no device plugin and no feature discovery. The GPUs are only in
# ResourceSlices, and no label of NVIDIA's names their product, count or driver.
dra-h100:
  product: NVIDIA-H100-80GB-HBM3
  instanceType: hgx-h100
  resources: {cpu: "224", memory: 2000Gi, rdma/ib: "8"}
  draGpus: 8
  gpuOperator: false
  dcgm: false
  labels:
    feature.node.kubernetes.io/pci-10de.present: "true"
    nvidia.com/gpu.present: "true"
    nvidia.com/gpu.deploy.driver: "true"
    nvidia.com/gpu.deploy.dra-driver: "true"
    nvidia.com/gpu.deploy.dra-validator: "true"

# With the device plugin and the node labeller of ROCm/gpu-operator
onprem-mi300x:
  product: AMD-Instinct-MI300X
  instanceType: ubb-mi300x
  resources: {cpu: "224", memory: 2000Gi, amd.com/gpu: "8", rdma/rdma_shared_device_a: "63"}
  gpuOperator: false
  dcgm: false
  labels:
    feature.node.kubernetes.io/amd-gpu: "true"
    amd.com/gpu.device-id: 74a1
    amd.com/gpu.driver-version: 6.16.6
    amd.com/gpu.family: AI
    amd.com/gpu.product-name: AMD_Instinct_MI300X_OAM
    amd.com/gpu.vram: 192G

mixed:
  product: NVIDIA-H100-80GB-HBM3
  instanceType: hgx-h100
  resources: &infiniband {cpu: "224", memory: 2000Gi, nvidia.com/gpu: "8", rdma/ib: "8"}
  mixedWith:
    - {product: NVIDIA-B200, instanceType: hgx-b200, resources: *infiniband}
    - product: NVIDIA-L40S
      instanceType: pcie-l40s
      resources: {cpu: "128", memory: 1000Gi, nvidia.com/gpu: "4"}
      nicGbps: 0
