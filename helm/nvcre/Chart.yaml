apiVersion: v2
name: nvcre
description: Tells an operator whether a GPU cluster is fit for work, and which nodes are not
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [gpu, nccl, dcgm, certification]
