# A Flux Kustomization (Flux 2.5 or newer) that is Ready only once its Certifications have Passed.
# Others can wait for it with dependsOn. Change the source and the path to yours.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: gpu-certification
  namespace: flux-system
spec:
  sourceRef:
    kind: GitRepository
    name: flux-system
  path: ./certifications
  interval: 10m
  prune: true
  # A spec cannot be changed, so a changed Certification is deleted and made again.
  force: true
  wait: true
  # Longer than the run.
  timeout: 4h
  healthCheckExprs:
    - apiVersion: nvcre.nvidia.com/v1alpha1
      kind: Certification
      inProgress: "!has(status.verdict)"
      failed: status.verdict != 'Passed'
      current: status.verdict == 'Passed'
