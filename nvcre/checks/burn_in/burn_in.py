"""Loads every GPU at once, and prints each GPU's measurements for the judge.

It needs only PyTorch, for CUDA or ROCm, and read_host.py beside it.
`--device cpu` runs the same code with a process in place of each GPU.
"""

import hashlib
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count, permutations
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from multiprocessing.synchronize import Barrier
from pathlib import Path
from threading import BrokenBarrierError
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from nvcre.checks.kernel import read_host
else:
    import read_host

SEED = 20260101
PRODUCTS = 16
"""Matrix products in a timed batch. Each has its own output, which is checked after the timing."""
WINDOWS, LONGEST_WINDOW = 12, 30
"""The run is cut into windows of at most 30 s. Each prints its speed, so that a fall shows."""
FP8_SHARE = 1 / 3
"""The part of each window that multiplies in FP8, on a GPU that can."""
COPIES = 8
PATTERNS = (0x5555555555555555, ~0x5555555555555555, 0, -1)
"""Odd windows write one of these. Even windows write addresses, to find a bad address line."""
ODD = 0x2545F4914F6CDD1D
"""A multiplier that spreads an address over all the bits of a word."""

_FORK = multiprocessing.get_context("fork")
"""Forking is safe, since this process never starts CUDA."""


def emit(**record: object) -> None:
    """Prints a record in a single write, so that the lines of several processes do not mix."""
    os.write(1, f"NVCRE_BURN {json.dumps(record)}\n".encode())


class Timer:
    """Adds up the device's own time for spans of work, and waits for it only when asked."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        self._marks: list[Any] = []
        """The start and the end of each span: CUDA events, or times on the CPU."""

    def __enter__(self) -> None:
        self._mark()

    def __exit__(self, *_: object) -> None:
        self._mark()

    def _mark(self) -> None:
        if self._stream is None:
            self._marks.append(time.perf_counter())
        else:
            self._marks.append(self._stream.record_event(torch.cuda.Event(enable_timing=True)))

    def seconds(self) -> float:
        spans = zip(self._marks[::2], self._marks[1::2], strict=True)
        if self._stream is None:
            return float(sum(end - start for start, end in spans))
        self._marks[-1].synchronize()
        return float(sum(start.elapsed_time(end) for start, end in spans)) / 1000


def device_of(options: Namespace, gpu: int) -> torch.device:
    """Returns the GPU that nvidia-smi or amd-smi gives this number."""
    if options.device == "cpu":
        return torch.device("cpu")
    if torch.version.hip and gpu < torch.cuda.device_count():
        # HIP has an order of its own, and no variable that changes it.
        def place(index: int) -> tuple[int, str]:
            address = address_of(torch.device("cuda", index))
            return options.amd[address].number if address in options.amd else 0, address

        gpu = sorted(range(torch.cuda.device_count()), key=place)[gpu]
    return torch.device("cuda", gpu)


def random_words(size: int, device: torch.device) -> torch.Tensor:
    return torch.empty(size // 8, dtype=torch.int64, device=device).random_(-(2**63), None)


def differing(found: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """Counts the integers that differ. The count stays on the device, so nothing waits for it."""
    return torch.count_nonzero(found != expected)


def copy_speed(target: torch.Tensor, source: torch.Tensor, device: torch.device) -> float:
    """Returns the GB/s of a copy, by the clock of the device that makes it."""
    target.copy_(source, non_blocking=True)
    timer = Timer(device)
    with timer:
        for _ in range(COPIES):
            target.copy_(source, non_blocking=True)
    return float(COPIES * source.numel() * source.element_size() / timer.seconds() / 1e9)


def address_of(device: torch.device) -> str:
    card = torch.cuda.get_device_properties(device) if device.type == "cuda" else None
    if card is None or not hasattr(card, "pci_bus_id"):  # Older PyTorch does not report it.
        return ""
    return f"{card.pci_domain_id:04x}:{card.pci_bus_id:02x}:{card.pci_device_id:02x}.0"


def pci_folder(device: torch.device) -> Path | None:
    address = address_of(device)
    return Path("/sys/bus/pci/devices", address).resolve() if address else None


def uuid_of(options: Namespace, device: torch.device) -> str:
    """Returns the UUID that the inventory shows. HIP gives a GPU another one than amd-smi does."""
    if not torch.version.hip:
        return f"GPU-{torch.cuda.get_device_properties(device).uuid}"
    listed = options.amd.get(address_of(device))
    return str(listed.uuid) if listed else ""


def fp8_of(device: torch.device) -> torch.dtype:
    """Returns the FP8 format that the GPU multiplies in. MI300X and MI325X have their own."""
    card = torch.cuda.get_device_properties(device) if device.type == "cuda" else None
    is_cdna3 = getattr(card, "gcnArchName", "").startswith("gfx94")
    return torch.float8_e4m3fnuz if is_cdna3 else torch.float8_e4m3fn


def pin_to_numa_node(card: Path | None, allowed: set[int]) -> None:
    """Runs this thread near the card, so that new memory comes from the card's NUMA node."""
    near: set[int] = set()
    with suppress(OSError, ValueError):
        for span in (card / "local_cpulist").read_text().split(",") if card else ():
            first, _, last = span.strip().partition("-")
            near.update(range(int(first), int(last or first) + 1))
    os.sched_setaffinity(0, near & allowed or allowed)


def copies(options: Namespace) -> None:
    """Tests copies to the host and between GPUs, one at a time since they share links."""
    devices = [device_of(options, gpu) for gpu in range(options.gpus)]
    allowed, data, pinned = os.sched_getaffinity(0), [], []
    for gpu, device in enumerate(devices):
        pin_to_numa_node(card := pci_folder(device), allowed)
        data.append(random_words(options.chunk, device))
        # Each buffer is kept, or PyTorch would give the next GPU the same pages.
        pinned.append(torch.empty(data[gpu].shape, dtype=torch.int64, pin_memory=data[gpu].is_cuda))
        back = torch.zeros_like(data[gpu])
        speeds = copy_speed(pinned[gpu], data[gpu], device), copy_speed(back, pinned[gpu], device)
        wrong = int(differing(back, data[gpu]))
        link = card and read_host.narrowest_link(card)
        emit(gpu=gpu, test="host", speed=min(speeds), wrong=wrong, link=link)

    for gpu, peer in permutations(range(options.gpus), 2):
        ends = devices[gpu].index, devices[peer].index
        if options.device == "cuda" and not torch.cuda.can_device_access_peer(*ends):
            emit(gpu=gpu, test="peer", peer=peer, speed=None, wrong=0)
            continue
        target = torch.zeros_like(data[peer])
        speed = copy_speed(target, data[gpu], devices[gpu])
        # The reference comes from the host, so the link under test cannot hide its own error.
        wrong = int(differing(target, pinned[gpu].to(devices[peer])))
        emit(gpu=gpu, test="peer", peer=peer, speed=speed, wrong=wrong)


class Gemm:
    """Products of two matrices, which must all give the same bits."""

    def __init__(self, product: Callable[..., torch.Tensor], outputs: list[torch.Tensor]) -> None:
        self._product, self._outputs, self._batches = product, outputs, 1
        self.first = product(out=torch.empty_like(outputs[0]))

    def run(self, seconds: float) -> tuple[float, int]:
        """Returns the TFLOP/s and the wrong values. The next run is sized to take `seconds`."""
        began, batches = time.monotonic(), self._batches
        timer, wrong = Timer(self.first.device), torch.count_nonzero(~torch.isfinite(self.first))
        for _ in range(batches):
            with timer:
                for output in self._outputs:
                    self._product(out=output)
            # Comparing four values at a time leaves more of the window to the products.
            for output in self._outputs:
                wrong += differing(output.view(torch.int64), self.first.view(torch.int64))
        operations = batches * PRODUCTS * 2 * len(self.first) ** 3
        found = operations / timer.seconds() / 1e12, int(wrong)
        self._batches = max(1, round(batches * seconds / (time.monotonic() - began)))
        return found


def products(size: int, device: torch.device) -> tuple[dict[str, Gemm], str]:
    """Returns the BF16 and FP8 products by test, and why FP8 is left out on a GPU that has it."""
    # The matrices are drawn on the host, as integers, so every GPU of every node gets the same.
    seeded = torch.Generator().manual_seed(SEED)
    drawn = torch.randint(-32767, 32768, (2, size, size), generator=seeded, dtype=torch.int16)
    a, b = drawn.to(device).bfloat16() / 32768
    outputs = [torch.empty_like(a) for _ in range(PRODUCTS)]
    found = {"gemm": Gemm(partial(torch.mm, a, b), outputs)}
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 9):
        return found, ""
    try:
        one, fp8 = torch.ones((), device=device), fp8_of(device)
        # cuBLAS takes the second FP8 matrix only in column-major order.
        matrices = a.to(fp8), b.to(fp8).t()
        product = partial(torch._scaled_mm, *matrices, one, one, out_dtype=torch.bfloat16)
        return found | {"fp8": Gemm(product, outputs)}, ""
    except (AttributeError, TypeError, RuntimeError) as error:
        # An older PyTorch refuses the call. A fault of the GPU fails the BF16 products too.
        return found, str(error)[:80] or type(error).__name__


def digest(gemms: dict[str, Gemm]) -> str:
    found = hashlib.sha256()
    for gemm in gemms.values():
        found.update(gemm.first.view(torch.int16).cpu().numpy())
    return found.hexdigest()[:12]


class Memory:
    """Most of the free memory, which holds a pattern while the products run."""

    def __init__(self, options: Namespace, device: torch.device) -> None:
        self._addresses = torch.arange(options.chunk // 8, device=device) * ODD
        self._expected = torch.empty_like(self._addresses)
        free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 8 * options.chunk
        # A comparison needs room of its own, however small the GPU.
        chunks = max(2, int(min(0.92 * free, free - 3 * options.chunk)) // options.chunk)
        self._chunks = [torch.empty_like(self._addresses) for _ in range(chunks)]
        self.size = chunks * options.chunk

    def speed(self) -> float:
        """Returns the memory's GB/s. A copy counts twice, as it reads and writes each byte."""
        return 2 * copy_speed(self._chunks[0], self._addresses, self._addresses.device)

    def write(self, window: int) -> None:
        for number, chunk in enumerate(self._chunks):
            self._pattern(window, number, chunk)

    def wrong(self, window: int) -> int:
        return int(
            sum(
                differing(chunk, self._pattern(window, number, self._expected))
                for number, chunk in enumerate(self._chunks)
            )
        )

    def _pattern(self, window: int, number: int, into: torch.Tensor) -> torch.Tensor:
        if window % 2:
            return into.fill_(PATTERNS[window // 2 % len(PATTERNS)])
        key = (window << 32 | number) * ODD % 2**63
        return torch.bitwise_xor(self._addresses, key, out=into)


def burn(options: Namespace, gpu: int, together: Barrier) -> None:
    device = device_of(options, gpu)
    about: dict[str, object] = {"device": device.type, "torch": str(torch.__version__)}
    if device.type == "cuda":
        torch.cuda.set_device(device)
        card = torch.cuda.get_device_properties(device)
        about |= {"name": card.name, "sms": card.multi_processor_count}
        about["uuid"] = uuid_of(options, device)
    emit(gpu=gpu, test="start", **about)
    gemms, refusal = products(options.size, device)
    for gemm in gemms.values():
        gemm.run(0)
    memory = Memory(options, device)
    emit(gpu=gpu, test="digest", digest=digest(gemms), fp8="fp8" in gemms, refusal=refusal)
    with suppress(BrokenBarrierError):  # If one GPU has failed, the others go on without it.
        together.wait(options.patience / 2)

    length = min(options.seconds / WINDOWS, LONGEST_WINDOW)
    shares = {"gemm": 1 - FP8_SHARE, "fp8": FP8_SHARE} if "fp8" in gemms else {"gemm": 1}
    end = time.monotonic() + options.seconds
    for window in count():
        memory.write(window)
        for test, gemm in gemms.items():
            tflops, wrong = gemm.run(shares[test] * length)
            # The first window only warms up, and finds how many batches fill one.
            emit(gpu=gpu, test=test, speed=tflops if window else None, wrong=wrong)
        emit(gpu=gpu, test="memory", wrong=memory.wrong(window), speed=memory.speed())
        if window and time.monotonic() >= end:
            break
    seconds = time.monotonic() - end + options.seconds
    emit(gpu=gpu, test="end", seconds=seconds, bytes=memory.size, windows=window + 1)


def start(work: Callable[[], None], gpu: int | None, together: Barrier | None) -> BaseProcess:
    def guarded() -> None:
        torch.set_num_threads(1)
        try:
            work()
        except Exception as error:
            if together:
                together.abort()
            emit(gpu=gpu, test="error", error=f"{type(error).__name__}: {error}"[:400])
            raise SystemExit(1) from None

    process = _FORK.Process(target=guarded)
    process.start()
    return process


def wait_for(process: BaseProcess, gpu: int | None, deadline: float) -> bool:
    process.join(max(0, deadline - time.monotonic()))
    if process.exitcode is None:
        process.kill()
        emit(gpu=gpu, test="hung")
    elif process.exitcode < 0:
        emit(gpu=gpu, test="error", error=f"its process exited on signal {-process.exitcode} ")
    return process.exitcode == 0


def take_inventory(options: Namespace, folder: str) -> None:
    if options.device == "cuda":
        program = [sys.executable, str(Path(__file__).with_name("inventory.py"))]
        program += [f"--state={folder}/host.json", *(["--vendor=amd"] if torch.version.hip else [])]
        # Write line by line, since the GPUs' processes could write into a longer block.
        for line in subprocess.run(program, capture_output=True).stdout.splitlines(keepends=True):
            os.write(1, line)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--size", type=int, default=8192, help="rows of each square matrix")
    parser.add_argument("--chunk", type=int, default=1 << 30, help="bytes of a copy or a pattern")
    parser.add_argument("--patience", type=float, default=180, help="seconds until a GPU is hung")
    options = parser.parse_args()
    # Number the GPUs as nvidia-smi does, and make cuBLAS give the same bits every time.
    os.environ.update(CUDA_DEVICE_ORDER="PCI_BUS_ID", CUBLAS_WORKSPACE_CONFIG=":4096:8")
    options.amd = read_host.amd_gpus() if torch.version.hip else {}

    emit(test="plan", gpus=options.gpus, seconds=options.seconds)
    folder = tempfile.TemporaryDirectory()
    take_inventory(options, folder.name)
    copier = start(lambda: copies(options), None, None)
    succeeded = [wait_for(copier, None, time.monotonic() + options.patience)]
    together = _FORK.Barrier(options.gpus)
    burners = [
        start(partial(burn, options, gpu, together), gpu, together) for gpu in range(options.gpus)
    ]
    deadline = time.monotonic() + options.seconds + options.patience
    # Take an inventory under load too, since older drivers do not count past clock events.
    wait([burner.sentinel for burner in burners], 0.75 * options.seconds)
    take_inventory(options, folder.name)
    succeeded += [wait_for(burner, gpu, deadline) for gpu, burner in enumerate(burners)]
    take_inventory(options, folder.name)
    folder.cleanup()
    os._exit(0 if all(succeeded) else 1)  # A plain exit would wait for a process that cannot die.


if __name__ == "__main__":
    main()
