# What a GPU cluster has before any node joins.
apiVersion: v1
kind: Namespace
metadata: {name: argo}
---
apiVersion: v1
kind: Namespace
metadata: {name: gpu-operator}
---
# It has no selector, since no host engine runs: the sandbox writes the EndpointSlices.
apiVersion: v1
kind: Service
metadata: {name: nvidia-dcgm, namespace: gpu-operator}
spec:
  internalTrafficPolicy: Local
  ports: [{name: dcgm, port: 5555, protocol: TCP}]
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: compute-domain-default-channel.nvidia.com}
spec:
  selectors:
    - cel:
        expression: device.driver == 'compute-domain.nvidia.com'
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: simulated
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: sandbox.nvcre.nvidia.com/volumes
