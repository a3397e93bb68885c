{{- range $command, $hook := include "nvcre.hooks" . | fromYaml }}
{{- $name := print "nvcre-" $command }}
{{- $annotations := include "nvcre.hookAnnotations" (list $hook.events -1) }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "nvcre.metadata" (list $ $name $.Release.Namespace) | nindent 2 }}
  annotations: {{- $annotations | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "nvcre.metadata" (list $ $name "") | nindent 2 }}
  annotations: {{- $annotations | nindent 4 }}
rules: {{- toYaml $hook.rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "nvcre.metadata" (list $ $name "") | nindent 2 }}
  annotations: {{- $annotations | nindent 4 }}
{{ include "nvcre.binding" (list "ClusterRole" $name $name $.Release.Namespace) }}
{{- end }}
