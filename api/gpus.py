"""What the planner and the judge must agree on, for a test to be sized as it is judged."""

import re

MIN_BYTES, MIN_BYTES_PER_RANK = 4 << 30, 32 << 20
"""Of a message that is held to a default floor. Below either, latency hides the links' speed."""
_CARD = re.compile(r"PCIE|\bNVL\b|\b(?:L\d+S?|A(?:2|10G?|16|30|40)|T4|RTX|GEFORCE)\b", re.I)


def on_card(gpu: str) -> bool:
    """A PCIe card. A bridge may join a pair of them, but NVLink does not join them all."""
    return bool(_CARD.search(gpu))
