{{- with .Values.catalog -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "nvcre.metadata" (list $ "nvcre-catalog" $.Release.Namespace) | nindent 2 }}
data:
  {{- range $name, $content := . }}
  {{ $name }}.yaml: {{ kindIs "string" $content | ternary $content (toYaml $content) | toJson }}
  {{- end }}
{{- end }}
