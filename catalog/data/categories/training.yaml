kind: Environment
name: megatron
env:
  PYTHONPATH: /mnt/workspace/megatron-lm
  PYTORCH_CUDA_ALLOC_CONF: expandable_segments:True
  CUDA_DEVICE_MAX_CONNECTIONS: 1
  NCCL_DEBUG_SUBSYS: NET,INIT,GRAPH,NVLS
  NCCL_IB_TIMEOUT: 19
  NCCL_NET_GDR_C2C: 1
  NCCL_SOCKET_IFNAME: eth0
  NVTE_BWD_LAYERNORM_SM_MARGIN: 16
  NVTE_FWD_LAYERNORM_SM_MARGIN: 16
  TORCHINDUCTOR_WORKER_START: fork
  TORCH_NCCL_AVOID_RECORD_STREAMS: 1
  TORCH_NCCL_HIGH_PRIORITY: 1
  UCX_ERROR_SIGNALS: ""
  UCX_MEM_CUDA_HOOK_MODE: none
  UCX_MEM_MALLOC_HOOKS: "n"
  UCX_MEM_MMAP_HOOK_MODE: none
---
kind: Category
name: training/nemotron5-8b
description: Megatron-LM pre-training of an 8B model on mock data
launch: torchrun
tool: training
tags: [training]
timeout: 24h
takes: 15m
floors: {avgTFLOPsPerGPU: 0.2}
minGpus: 4
image: nvcr.io/nvidia/pytorch:25.08-py3
setup:
  - . "$nvcre_scripts/megatron.sh"
  - nvcre_megatron /mnt/workspace/megatron-lm core_v0.15.2
command: [/mnt/workspace/megatron-lm/pretrain_gpt.py]
capabilities: [IPC_LOCK]
requests: {cpu: 64, memory: 500Gi}
limits: {cpu: 128, memory: 800Gi}
envSets: [grace, megatron]
args: [
  --use-mcore-models, --bf16, --group-query-attention, --squared-relu, --disable-bias-linear,
  --untie-embeddings-and-output-weights,
  --sequence-parallel, --use-distributed-optimizer, --overlap-grad-reduce, --overlap-param-gather,
  --mock-data, --no-mmap-bin-files, --no-create-attention-mask-in-dataloader,
  --log-throughput, --log-progress, --log-params-norm, --log-num-zeros-in-grad, --log-straggler,
  --disable-straggler-on-startup,
  --async-save, --ckpt-fully-parallel-save, --ckpt-fully-parallel-load,
  --ckpt-assume-constant-structure, --manual-gc,
]
flags:
  --num-layers: 32
  --hidden-size: 4096
  --ffn-hidden-size: 21504
  --num-attention-heads: 32
  --num-query-groups: 8
  --kv-channels: 128
  --seq-length: 8192
  --max-position-embeddings: 8192
  --attention-backend: flash
  --normalization: RMSNorm
  --position-embedding-type: rope
  --rotary-base: 1000000
  --rotary-percent: 1.0
  --init-method-std: 0.014
  --attention-dropout: 0.0
  --hidden-dropout: 0.0

  --tensor-model-parallel-size: 1
  --pipeline-model-parallel-size: 1
  --micro-batch-size: 1
  --distributed-timeout-minutes: 60

  --lr: 6e-4
  --min-lr: 6e-6
  --lr-decay-style: cosine
  --lr-decay-iters: 1830030
  --lr-warmup-iters: 5
  --weight-decay: 0.1
  --clip-grad: 1.0
  --adam-beta1: 0.9
  --adam-beta2: 0.95

  --tokenizer-type: NullTokenizer
  --vocab-size: 131072
  --num-workers: 1
  --eval-iters: 1
  --timing-log-option: minmax
  --straggler-minmax-count: 16
  --ckpt-format: torch_dist
  --check-weight-hash-across-dp-replicas-interval: 20000
envFlags:
  --attention-backend: ATTENTION_BACKEND
  --tensor-model-parallel-size: TENSOR_PARALLELISM
  --pipeline-model-parallel-size: PIPELINE_PARALLELISM
  --micro-batch-size: MICRO_BATCH_SIZE
  --global-batch-size: GLOBAL_BATCH_SIZE
  --seq-length: SEQ_LENGTH
  --max-position-embeddings: SEQ_LENGTH
envArgs: RECOMPUTE_ARGS
overlays:
  - when: {vendors: [amd]}
    refusal: this test trains with NVIDIA's PyTorch image, which cannot run on AMD GPUs
  # A GPU of unknown size gets the split that needs the least memory without leaving the node.
  - when: {exceptArchitectures: &large [h200, b200, b300, gb200, gb300], gpusPerNode: [2, 6]}
    flags: {--tensor-model-parallel-size: 2}
  - when: {exceptArchitectures: *large, gpusPerNode: [4]}
    flags: {--tensor-model-parallel-size: 4}
  - when: {exceptArchitectures: *large, gpusPerNode: [8, 16]}
    flags: {--tensor-model-parallel-size: 8}
  - {when: {architectures: [h100]}, flags: {--tensor-model-parallel-size: 2}}
  - {when: {architectures: [a100]}, flags: {--tensor-model-parallel-size: 8}}
  - {when: {architectures: [l40, l40s, rtxpro6000]}, flags: {--tensor-model-parallel-size: 4}}
  - {when: {architectures: [l40, l40s]}, envSets: [no-nvlink]}
  # With no other replica to share the optimiser's state, the model must be made to fit 48 GB.
  - when: {architectures: [l40, l40s], nodesPerJob: 1}
    env:
      SEQ_LENGTH: 2048
      RECOMPUTE_ARGS: --recompute-granularity full --recompute-method block --recompute-num-layers 32
---
kind: Category
name: training/nemotron5-56b
extends: training/nemotron5-8b
description: Megatron-LM pre-training of a 56B model on mock data
minGpus: 32
flags:
  --num-layers: 79
  --hidden-size: 8192
  --ffn-hidden-size: 32768
  --num-attention-heads: 64
  --tensor-model-parallel-size: 4
  --distributed-timeout-minutes: 230
overlays:
  - when: {vendors: [amd]}
    refusal: this test trains with NVIDIA's PyTorch image, which cannot run on AMD GPUs
  - {when: {architectures: [a100, h100]}, flags: {--tensor-model-parallel-size: 8}}
