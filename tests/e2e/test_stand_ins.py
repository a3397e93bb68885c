"""A pass on kind means something only if the stand-ins refuse what the real tools would."""

import pytest

from sandbox.errors import SandboxError

NCCL = "/usr/local/bin/all_reduce_perf_mpi"
TRAIN = "torchrun /srv/megatron-lm/pretrain_gpt.py"


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        (f"{NCCL} -b 8 -e 1T", "invalid size specified for 'maxbytes'"),
        (f"{NCCL} -b 8 -e 4", "invalid sizes for 'minbytes' and 'maxbytes'"),
        ("dcgmi diag --json --run 5", "invalid choice"),
        ("dcgmi diag --json -p targeted_power.duration=5", "invalid parameter"),
        ("dcgmi diag --json --host localhost:1", "unable to establish a connection"),
        (f"torchrun --nodes 2 {TRAIN.split()[1]}", "unrecognized arguments: --nodes"),
        (f"{TRAIN} --train-steps 5", "unrecognized arguments: --train-steps"),
        (
            f"{TRAIN} --tensor-model-parallel-size 2 --pipeline-model-parallel-size 1",
            "the world size is no multiple",
        ),
    ],
)
def test_a_stand_in_refuses_bad_arguments(kind, command, complaint):
    in_image = ("exec", "--namespace=gpu-operator", "daemonset/nvidia-dcgm", "--")

    with pytest.raises(SandboxError, match=complaint):
        kind.kubectl(*in_image, *command.split())
