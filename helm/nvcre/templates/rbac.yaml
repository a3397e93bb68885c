{{- /* The controller's account, and its permissions outside the run namespaces. */ -}}
{{- $namespace := .Release.Namespace -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "nvcre.metadata" (list . "nvcre" $namespace) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "nvcre.metadata" (list . "nvcre" "") | nindent 2 }}
rules:
  # patch is for the finalizer, and delete for ttlAfterFinished.
  - apiGroups: [nvcre.nvidia.com]
    resources: [certifications]
    verbs: [list, watch, patch, delete]
  - apiGroups: [nvcre.nvidia.com]
    resources: [certifications/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  - apiGroups: [argoproj.io]
    resources: [workflows]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # What a run is checked against before it starts.
  - apiGroups: [k8s.cni.cncf.io]
    resources: [network-attachment-definitions]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [nvcre-runner]
    verbs: [get]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [get, list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, resourceclaims]
    verbs: [list, watch]
  {{- if .Values.nodeMarks.enabled }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
  # To learn whether a taint would keep the driver off a node.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  {{- end }}
  {{- if include "nvcre.policies" . }}
  - apiGroups: [nvcre.nvidia.com]
    resources: [certificationpolicies]
    verbs: [list, watch]
  - apiGroups: [nvcre.nvidia.com]
    resources: [certificationpolicies/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "nvcre.metadata" (list . "nvcre" "") | nindent 2 }}
{{ include "nvcre.binding" (list "ClusterRole" "nvcre" "nvcre" $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "nvcre.metadata" (list . "nvcre-leader-election" $namespace) | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [nvcre]
    verbs: [get, update]
  # RBAC cannot limit a create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "nvcre.metadata" (list . "nvcre-leader-election" $namespace) | nindent 2 }}
{{ include "nvcre.binding" (list "Role" "nvcre-leader-election" "nvcre" $namespace) }}
{{- if .Values.nodeMarks.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "nvcre.metadata" (list . "nvcre-node-marks" $namespace) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "nvcre.metadata" (list . "nvcre-node-marks" $namespace) | nindent 2 }}
{{ include "nvcre.binding" (list "Role" "nvcre-node-marks" "nvcre" $namespace) }}
{{- end }}
