{{- range $command, $hook := include "nvcre.hooks" . | fromYaml }}
{{- $name := print "nvcre-" $command }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "nvcre.metadata" (list $ $name $.Release.Namespace) | nindent 2 }}
  annotations: {{- include "nvcre.hookAnnotations" (list $hook.events 0) | nindent 4 }}
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: {{ $hook.retries }}
  template:
    metadata: {{- include "nvcre.podMetadata" (list $ "hook" dict) | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "nvcre.podSpec" (list $ "hook") | nindent 6 }}
      containers:
        - name: hook
          {{- include "nvcre.container" $ | nindent 10 }}
          command: [python3, -m, nvcre.cli.hook]
          args: [{{ $command }}]
          resources: {{- $.Values.hooks.resources | default dict | toYaml | nindent 12 }}
{{- end }}
