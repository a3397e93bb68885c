"""What a Certification's `env` can ask of every stand-in."""

import json
import os
import time
from pathlib import Path

FAULT = os.environ.get("STAND_IN_FAULT", "")
RELEASE = Path("/tmp/release")


def say(*lines: str) -> None:
    """One write, so that the lines of ranks that share an output stay whole."""
    data = "".join(f"{line}\n" for line in lines).encode()
    while data:
        data = data[os.write(1, data) :]


def show_text() -> None:
    """Print the variables named SHOW_*, as this process got them."""
    shown = {name: value for name, value in os.environ.items() if name.startswith("SHOW_")}
    if shown:
        say(f"stand-in was given {json.dumps(shown)}")


def hold() -> None:
    """With the fault `hold`, stop here until someone makes the file."""
    if FAULT == "hold":
        say(f"stand-in waits for {RELEASE}")
        while not RELEASE.exists():
            time.sleep(0.2)
