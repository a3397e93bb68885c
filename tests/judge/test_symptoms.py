import pytest

from tests.judge.logs import in_pod, nccl, nccl_start, outcome, row

CUDA = "gpu-b: Test CUDA failure common.cu:100 '{}'\n"
WARN = "gpu-b:8:9 [1] misc/ibvwrap.cc:90 NCCL WARN {}\n"


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize(
    ("line", "reason", "fault"),
    [
        (CUDA.format("uncorrectable ECC error encountered"), "GPUError", "node"),
        ("NVRM: Xid (PCI:0000:1b:00): 79, pid=5", "GPUError", "node"),
        (CUDA.format("system not yet initialized"), "FabricManagerNotReady", "node"),
        (CUDA.format("out of memory"), "OutOfMemory", "configuration"),
        (CUDA.format("CUDA driver version is insufficient"), "DriverMismatch", "configuration"),
        (CUDA.format("invalid device ordinal"), "GPUsNotVisible", "configuration"),
        (
            WARN.format("Call to ibv_reg_mr failed with error Cannot allocate memory"),
            "LockedMemoryLimit",
            "configuration",
        ),
        (
            WARN.format("Error while creating shared memory segment /dev/shm/nccl-x (size 9)"),
            "SharedMemoryTooSmall",
            "configuration",
        ),
        (WARN.format("Error: network IB not found."), "NetworkNotConfigured", "configuration"),
        ("bash: line 1: mpirun: command not found", "CommandNotFound", "tool"),
        ("ModuleNotFoundError: No module named 'megatron'", "ImportFailed", "tool"),
        ("all_reduce_perf: invalid option -- 'N'", "BadArgument", "configuration"),
        ("ssh: Could not resolve hostname g0-1: Try again", "PeerUnreachable", "configuration"),
    ],
)
def test_a_death_is_classed_by_its_cause_at_any_size(line, reason, fault, nodes):
    assert outcome(in_pod("nccl", line, exit_code=1, nodes=nodes)) == ("Failed", reason, fault)


@pytest.mark.parametrize(("nodes", "fault"), [(1, "tool"), (2, "fabric"), (None, "fabric")])
def test_a_death_of_unknown_cause_blames_no_node_by_itself(nodes, fault):
    result = in_pod("nccl", "the last words\n", exit_code=139, nodes=nodes)

    assert outcome(result) == ("Failed", "WorkloadFailed", fault)
    assert result.message == "Last line: the last words. Exit code 139."


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (127, ("Failed", "CommandNotFound", "tool")),
        (137, ("Failed", "WorkloadKilled", "configuration")),
        (143, ("NoResult", "Interrupted", None)),
    ],
)
def test_some_exit_codes_clear_a_node_by_themselves(code, expected):
    assert outcome(in_pod("nccl", "", exit_code=code, nodes=1)) == expected


def test_a_gpu_error_names_its_host():
    line = CUDA.format("uncorrectable ECC error encountered")

    assert in_pod("nccl", line, exit_code=1, nodes=2).host == "gpu-b"


def test_trouble_that_the_run_outlived_is_not_the_cause_of_its_death():
    retry = "ssh: connect to host g0-1 port 22: Connection refused\n"

    assert in_pod("nccl", retry + nccl()).verdict == "Passed"
    assert in_pod("nccl", retry + nccl_start() + row(8, 1), exit_code=1).reason == "WorkloadFailed"


@pytest.mark.parametrize(
    ("text", "code", "reason"),
    [
        ("ALL OK\n", 0, "Passed"),
        ("  ALL OK \r\n", 0, "Passed"),
        ("[1,0]<stdout>:ALL OK\n", 0, "Passed"),
        ("ALL OK\n", 2, "WorkloadFailed"),
        ("ALL OK\n", None, "Interrupted"),
        ("NOT ALL OK\n", 0, "PassLineMissing"),
        ("ALL OKAY\n", 0, "PassLineMissing"),
        ("+ echo 'ALL OK'\n", 0, "PassLineMissing"),
        ("burn: ALL\nOK\n", 0, "PassLineMissing"),
    ],
)
def test_a_sites_command_needs_exit_0_and_its_pass_line(text, code, reason):
    assert in_pod("command", text, exit_code=code, pass_line="ALL OK").reason == reason


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (WARN.format("Call to ibv_reg_mr_iova2 failed with error Bad address"), "WorkloadFailed"),
        (
            WARN.format("Call to ibv_modify_qp failed with 22, local GID ::, remote GID ::1"),
            "NetworkNotConfigured",
        ),
        ("Traceback (most recent call last):\nAssertionError: bad size\n", "WorkloadFailed"),
    ],
)
def test_what_a_mistake_can_cause_is_no_evidence_against_a_lone_node(line, reason):
    result = in_pod("nccl", line, exit_code=1, nodes=1)

    assert (result.verdict, result.reason, result.host) == ("Failed", reason, None)
    assert result.fault in ("configuration", "tool")


@pytest.mark.parametrize(
    ("line", "reason", "everywhere"),
    [
        (CUDA.format("uncorrectable NVLink error detected"), "GPUError", "node"),
        ("gpu-b kernel: NVRM: Xid (PCI:0000:1b:00): 79, pid=5\n", "GPUError", "node"),
        (CUDA.format("unspecified launch failure"), "KernelFailed", "configuration"),
        (CUDA.format("system not yet initialized"), "FabricManagerNotReady", "configuration"),
        (WARN.format("Failed to bind NVLink SHARP (NVLS)"), "NVLinkError", "configuration"),
    ],
)
def test_a_hosts_own_error_names_it_and_only_hardwares_can_name_all(line, reason, everywhere):
    one = in_pod("nccl", line, exit_code=1, nodes=2)
    both = in_pod("nccl", line + line.replace("gpu-b", "gpu-a"), exit_code=1, nodes=2)

    assert (one.reason, one.fault, one.host) == (reason, "node", "gpu-b")
    assert (both.fault, both.hosts) == (everywhere, ["gpu-a"] if everywhere == "node" else [])
