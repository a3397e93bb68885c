{kind: Architecture, name: a100, gpusPerNode: 8, mlnxPerNode: 8, memoryGiB: 80}
---
{kind: Architecture, name: h100, gpusPerNode: 8, mlnxPerNode: 8, memoryGiB: 80}
---
{kind: Architecture, name: h200, gpusPerNode: 8, mlnxPerNode: 8, memoryGiB: 140}
---
{kind: Architecture, name: b200, gpusPerNode: 8, mlnxPerNode: 8, memoryGiB: 180}
---
{kind: Architecture, name: b300, gpusPerNode: 8, mlnxPerNode: 8, memoryGiB: 288}
---
{kind: Architecture, name: l40, gpusPerNode: 8, mlnxPerNode: 4, memoryGiB: 45}
---
{kind: Architecture, name: l40s, gpusPerNode: 8, mlnxPerNode: 8, memoryGiB: 45}
---
{kind: Architecture, name: rtxpro6000, gpusPerNode: 8, mlnxPerNode: 0, memoryGiB: 96}
---
kind: Architecture
name: gb200
memoryGiB: 186
gpusPerNode: 4
mlnxPerNode: 8
enableMNNVL: true
overlays:
  - {when: {tests: [nccl]}, computeDomain: true, envSets: [grace]}
  - {when: {tests: [training], exceptTests: [rails]}, computeDomain: true, packByRack: true}
---
kind: Architecture
name: gb300
memoryGiB: 288
gpusPerNode: 4
mlnxPerNode: 8
enableMNNVL: true
overlays:
  - {when: {tests: [nccl]}, computeDomain: true, envSets: [grace]}
  - {when: {tests: [training], exceptTests: [rails]}, computeDomain: true, packByRack: true}
---
{kind: Architecture, name: mi300x, gpusPerNode: 8, mlnxPerNode: 8, memoryGiB: 192}
---
{kind: Architecture, name: mi325x, gpusPerNode: 8, mlnxPerNode: 8, memoryGiB: 256}
---
{kind: Architecture, name: mi355x, gpusPerNode: 8, mlnxPerNode: 8, memoryGiB: 288}
