# What the chart would add.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: nvcre-test}
value: 0
preemptionPolicy: Never
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: nvcre-idle}
value: -1000
preemptionPolicy: Never
