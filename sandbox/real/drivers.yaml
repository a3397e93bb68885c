# What the GPU Operator and NVIDIA's DRA driver would run, as programs of the stand-in image.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nvidia-dcgm, namespace: gpu-operator}
spec:
  selector:
    matchLabels: {app: nvidia-dcgm}
  template:
    metadata:
      labels: {app: nvidia-dcgm}
    spec:
      containers:
        - name: engine
          image: localhost/stand-in:sandbox
          command: [nv-hostengine, $(NODE), $(GPUS)]
          env:
            - name: NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: GPUS
              valueFrom: {configMapKeyRef: {name: fleet, key: gpus}}
          startupProbe: {tcpSocket: {port: 5555}, periodSeconds: 1, failureThreshold: 120}
---
apiVersion: v1
kind: Service
metadata: {name: nvidia-dcgm, namespace: gpu-operator}
spec:
  selector: {app: nvidia-dcgm}
  internalTrafficPolicy: Local
  ports: [{name: dcgm, port: 5555}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: compute-domains, namespace: gpu-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: compute-domains}
rules:
  - {apiGroups: [resource.nvidia.com], resources: [computedomains], verbs: [watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: compute-domains}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: compute-domains}
subjects: [{kind: ServiceAccount, name: compute-domains, namespace: gpu-operator}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: compute-domains, namespace: gpu-operator}
spec:
  selector:
    matchLabels: {app: compute-domains}
  template:
    metadata:
      labels: {app: compute-domains}
    spec:
      serviceAccountName: compute-domains
      containers:
        - {name: driver, image: "localhost/stand-in:sandbox", command: [compute-domains]}
