# nvcre's own program, from nvcre/checks/disk. Nodes have this image for the other tests already.
kind: Category
name: storage/disk
description: Each node's scratch disk, or a claim, written and read back
launch: pod
tool: disk
holdsGpus: false
timeout: 10m
takes: 30s
image: nvcr.io/nvidia/pytorch:26.01-py3
command: [python3, /nvcre/scripts/disk.py]
overlays:
  - {when: {vendors: [amd]}, image: "docker.io/rocm/primus:v26.4"}
