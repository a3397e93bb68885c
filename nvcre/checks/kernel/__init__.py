"""The kernel log and the error counters, which are read around other checks' loads."""

from dataclasses import replace
from pathlib import Path

from nvcre.checks.check import Check, Invocation, SavedLog, Setup
from nvcre.checks.kernel.reader import KernelReader
from nvcre.judge import kernel_log
from nvcre.judge.wording import AMD

FILES = (Path(__file__).with_name("read_host.py"), Path(kernel_log.__file__))


def watching(check: Check) -> Check:
    """Returns the check with the program that reads its hosts, if it uses GPUs or NICs."""

    def invoke(setup: Setup) -> Invocation:
        own = check.invoke(setup)
        vendor = AMD if setup.site.vendor == AMD else None
        return replace(own, expects=own.expects | {"reads_host": True, "vendor": vendor})

    if not (check.uses_nccl or "gpu" in check.examines):
        return check
    return replace(check, invoke=invoke, files=(*check.files, *FILES))


CHECK = Check(
    name="kernel",
    reader=KernelReader,
    invoke=lambda setup: Invocation(),
    launch="pod",
    uses_network=False,
    saved_log=SavedLog(
        summary="Judge a kernel log, or error counters from sysfs.",
        examples=(
            "sudo dmesg | nvcre judge kernel -",
            "journalctl -k -b -1 | nvcre judge kernel -",
        ),
        flags=(),
    ),
)
