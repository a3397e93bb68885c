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
