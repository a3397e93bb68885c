"""Compresses a node's readings, so that a burn-in's inventory fits in a termination message."""

import zlib

_USUAL = (
    b'"notChecked":[{"what":"the kernel log","why":"reading it takes root with CAP_SYSLOG"},'
    b'{"what":"port error counters","why":"not every port shows them"},{"what":"PCIe error '
    b'counters","why":"the kernel has no AER for these devices"},{"what":"host memory errors",'
    b'"why":"the kernel has no EDAC driver"},{"what":"the PCIe path to the CPU","why":"the bridges '
    b'above the GPUs are hidden, so the floor is halved"}],"reducedLinks":["reason":"SlowGPU",'
    b'"message":" TFLOP/s, % below its siblings","warnings":["farEnd":"InfiniBand"rdmap'
    b'{"metrics":{"gemmTFLOPS":,"fp8TFLOPS":,"memoryBandwidthGBps":,"hostCopyGBps":,"peerCopyGBps":'
    b'},"devices":{"gemmTFLOPS":[],"parts":[{"kind":"gpu","index":0,"id":"GPU-","serial":"165",'
    b'"facts":{"product":"NVIDIA H100 80GB HBM3","busId":"00000000::00.0","vbios":"96.00.",'
    b'"driver":"580.","gsp":"580.","memory":" MiB","ecc":"Enabled","fabric":"Completed",'
    b'"pcieWidth":"16","pcieGen":"5","powerLimitW":"700","uncorrectableErrors":"0",'
    b'"remappedRows":"0","nvlinks":"18","nvlinkGBps":"26.562","slot":"1","digest":"",'
    b'"digestOf":"NVIDIA  SMs, PyTorch 2.10.0a0, with FP8","temperatureC":"","clockMHz":"",'
    b'"powerW":""}},{"kind":"nic","index":0,"id":"mlx5_0:1","serial":"MT2","facts":{"state":'
    b'"ACTIVE/LinkUp","gbps":"400","linkLayer":"Ethernet","board":"MT_0000000","card":"MT41",'
    b'"firmware":"28.","errors":"none","busId":"0000::00.0","guid":"","pcieGBps":"63"}}],'
    b'"machine":{"serial":"","vendor":"","model":""}}'
)
"""The preset dictionary. Never change it: a run that spans an upgrade keeps its first judge."""


def packed(data: bytes) -> bytes:
    packer = zlib.compressobj(9, zdict=_USUAL)
    return packer.compress(data) + packer.flush()


def unpacked(data: bytes) -> bytes:
    """Returns what `packed` or plain zlib compressed. Raises zlib.error if the data is damaged."""
    unpacker = zlib.decompressobj(zdict=_USUAL)
    text = unpacker.decompress(data)
    if not unpacker.eof:
        raise zlib.error("the data is cut short")
    return text
