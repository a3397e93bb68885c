"""The flags of Megatron-LM core_v0.15.2 that nvcre uses, and the rules that it holds them to."""

import argparse
import os

SWITCHES = """
    async-save bf16 ckpt-assume-constant-structure ckpt-fully-parallel-load ckpt-fully-parallel-save
    disable-bias-linear disable-straggler-on-startup group-query-attention log-num-zeros-in-grad
    log-params-norm log-progress log-straggler log-throughput manual-gc mock-data
    no-create-attention-mask-in-dataloader no-mmap-bin-files overlap-grad-reduce
    overlap-param-gather sequence-parallel squared-relu
    untie-embeddings-and-output-weights use-distributed-optimizer use-mcore-models
"""
VALUES = {
    int: """
        check-weight-hash-across-dp-replicas-interval distributed-timeout-minutes eval-interval
        eval-iters exit-duration-in-mins ffn-hidden-size global-batch-size hidden-size kv-channels
        log-interval lr-decay-iters lr-warmup-iters max-position-embeddings micro-batch-size
        num-attention-heads num-layers num-query-groups num-workers pipeline-model-parallel-size
        recompute-num-layers rotary-base save-interval save-retain-interval seq-length
        straggler-minmax-count tensor-model-parallel-size train-iters vocab-size
    """,
    float: """
        adam-beta1 adam-beta2 attention-dropout clip-grad hidden-dropout init-method-std lr min-lr
        rotary-percent weight-decay
    """,
    str: "data-cache-path load save tensorboard-dir",
}
CHOICES = {
    "attention-backend": "flash fused unfused local auto",
    "ckpt-format": "torch torch_dist zarr torch_dcp fsdp_dtensor",
    "lr-decay-style": "constant linear cosine inverse-square-root WSD",
    "normalization": "LayerNorm RMSNorm",
    "position-embedding-type": "learned_absolute rope mrope relative none",
    "recompute-granularity": "full selective",
    "recompute-method": "uniform block",
    "timing-log-option": "max minmax all",
    "tokenizer-type": "NullTokenizer",
}


def parse(world: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser("pretrain_gpt.py", allow_abbrev=False)
    for name in SWITCHES.split():
        parser.add_argument(f"--{name}", action="store_true")
    for kind, names in VALUES.items():
        for name in names.split():
            parser.add_argument(f"--{name}", type=kind)
    for name, choices in CHOICES.items():
        parser.add_argument(f"--{name}", choices=choices.split())
    options = parser.parse_args()
    _check(options, world)
    return options


def _check(options: argparse.Namespace, world: int) -> None:
    tensor = options.tensor_model_parallel_size
    replicas, spare = divmod(world, tensor * options.pipeline_model_parallel_size)
    assert not spare, "the world size is no multiple of the model's parallel size"
    assert options.global_batch_size % (options.micro_batch_size * replicas) == 0
    assert options.num_query_groups % tensor == 0
    assert options.seq_length <= options.max_position_embeddings
    assert options.min_lr <= options.lr
    assert options.train_iters > 0
    assert tensor == 1 or os.environ.get("CUDA_DEVICE_MAX_CONNECTIONS") == "1"
    if options.save and options.save_retain_interval:
        assert options.save_retain_interval % options.save_interval == 0
