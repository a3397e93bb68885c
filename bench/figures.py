"""A measurement beside its baseline, and how it is printed."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, quantiles


def outcome(target: str, met: bool) -> str:
    return f"Target {target}: {'met' if met else 'MISSED'}."


@dataclass(frozen=True)
class Figure:
    what: str
    ours: Sequence[float]
    baseline: Sequence[float]
    """Measured in turn with `ours`, so that each pair saw the same load."""
    unit: str
    target: float

    def __str__(self) -> str:
        ratios = sorted(a / b for a, b in zip(self.ours, self.baseline, strict=True))
        ratio = median(self.ours) / median(self.baseline)
        met = ratio <= self.target
        if len(ratios) >= 8:
            low, _, high = quantiles(ratios)
            spread = f"quartiles {low:.2f} to {high:.2f} of {len(ratios)}"
        else:
            spread = (
                f"{ratios[0]:.2f} to {ratios[-1]:.2f} in {len(ratios)}" if ratios[1:] else "one run"
            )
        goal = f"at most {self.target:g}x"
        return (
            f"{self.what}: {ratio:.2f}x ({spread}); {median(self.ours):.4g} against "
            f"{median(self.baseline):.4g} {self.unit}. {outcome(goal, met)}"
        )
