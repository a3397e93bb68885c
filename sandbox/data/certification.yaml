# Passes on every fleet of the sandbox. The demo applies it.
apiVersion: nvcre.nvidia.com/v1alpha1
kind: Certification
metadata:
  name: acceptance
spec:
  target:
    nodeSelector:
      nvidia.com/gpu.present: "true"
  categories:
    - domain: communication
      variant: nccl-all-reduce
      options:
        thresholds:
          busBandwidthGBps: value >= 300
    - domain: diagnostics
      variant: dcgm-level4
