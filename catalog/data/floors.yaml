# A default floor is a collective's share of a ceiling. docs/thresholds.md has the formulas.
{kind: Collective, name: all-reduce, domain: 0.6, network: 0.65}
---
{kind: Collective, name: all-gather, domain: 0.6, network: 0.65}
---
{kind: Collective, name: alltoall, domain: 0.6, network: 0.6}
---
# Links are in GB/s one way, and TFLOP/s are dense BF16. PCIe cards of the same names have only
# the ceilings of their variant.
kind: Gpu
name: a100
link: 300
hostLink: 31.5
ceilings: {gemmTFLOPS: 312, memoryBandwidthGBps: 2000, nvlinks: 12}
variants:
  pcie: {gemmTFLOPS: 312, memoryBandwidthGBps: 1940}
  40gb: {memoryBandwidthGBps: 1555}
---
kind: Gpu
name: h100
link: 450
hostLink: 63
ceilings: {gemmTFLOPS: 989, memoryBandwidthGBps: 3350, nvlinks: 18}
variants:
  pcie: {memoryBandwidthGBps: 2000}
---
kind: Gpu
name: h200
link: 450
hostLink: 63
ceilings: {gemmTFLOPS: 989, memoryBandwidthGBps: 4800, nvlinks: 18}
---
kind: Gpu
name: b200
link: 900
hostLink: 63
ceilings: {gemmTFLOPS: 2250, memoryBandwidthGBps: 8000, nvlinks: 18}
---
kind: Gpu
name: b300
link: 900
ceilings: {gemmTFLOPS: 2250, memoryBandwidthGBps: 8000, nvlinks: 18}
---
kind: Gpu
name: gb200
link: 900
hostLink: 225
perNode: 4
ceilings: {gemmTFLOPS: 2500, memoryBandwidthGBps: 8000, nvlinks: 18}
---
kind: Gpu
name: gb300
link: 900
hostLink: 225
perNode: 4
ceilings: {gemmTFLOPS: 2500, memoryBandwidthGBps: 8000, nvlinks: 18}
---
{kind: Gpu, name: mi300x, link: 64, mesh: true, hostLink: 63}
---
{kind: Gpu, name: mi355x, link: 76.5, mesh: true, hostLink: 63}
