# The APIs of Multus and of NVIDIA's DRA driver, with the fields that nvcre uses.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: network-attachment-definitions.k8s.cni.cncf.io
spec:
  group: k8s.cni.cncf.io
  scope: Namespaced
  names:
    kind: NetworkAttachmentDefinition
    plural: network-attachment-definitions
    singular: network-attachment-definition
    shortNames: [net-attach-def]
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                config: {type: string}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: computedomains.resource.nvidia.com
spec:
  group: resource.nvidia.com
  scope: Namespaced
  names: {kind: ComputeDomain, plural: computedomains, singular: computedomain}
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [channel, numNodes]
              x-kubernetes-validations:
                - {rule: self == oldSelf, message: the spec of a ComputeDomain cannot change}
              properties:
                numNodes: {type: integer, minimum: 0}
                channel:
                  type: object
                  required: [resourceClaimTemplate]
                  properties:
                    allocationMode: {type: string, enum: [All, Single], default: Single}
                    resourceClaimTemplate:
                      type: object
                      required: [name]
                      properties:
                        name: {type: string}
