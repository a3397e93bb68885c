# A default floor is a collective's share of a ceiling. docs/thresholds.md has the formulas.
{kind: Collective, name: all-reduce, domain: 0.6, network: 0.65}
---
{kind: Collective, name: all-gather, domain: 0.6, network: 0.65}
---
{kind: Collective, name: alltoall, domain: 0.6, network: 0.6}
---
# GB/s one way. PCIe cards of the same names have no floor.
{kind: Gpu, name: a100, link: 300, hostLink: 31.5}
---
{kind: Gpu, name: h100, link: 450, hostLink: 63}
---
{kind: Gpu, name: h200, link: 450, hostLink: 63}
---
{kind: Gpu, name: b200, link: 900, hostLink: 63}
---
{kind: Gpu, name: b300, link: 900}
---
{kind: Gpu, name: gb200, link: 900, hostLink: 225, perNode: 4}
---
{kind: Gpu, name: gb300, link: 900, hostLink: 225, perNode: 4}
---
{kind: Gpu, name: mi300x, link: 64, mesh: true, hostLink: 63}
---
{kind: Gpu, name: mi355x, link: 76.5, mesh: true, hostLink: 63}
