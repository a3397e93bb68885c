# Sizes for the estimate of a pull. The size that any node lists for an image comes first.
# A kubelet's Pulled event gave 8,568,718,769 bytes for nvcr.io/nvidia/pytorch:25.09-py3
# (sha256:6b2f480b0ad6), and other releases are assumed to be as large.
kind: Image
name: nvidia/pytorch
gigabytes: 8.6
