{{- /* A pod's class decides whether it preempts, so test pods need one that does not. */ -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {{- include "nvcre.metadata" (list . "nvcre-test" "") | nindent 2 }}
description: nvcre's test pods. As high as a pod without a class, but they preempt nobody.
value: 0
preemptionPolicy: Never
