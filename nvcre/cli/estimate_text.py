"""Words a preview's estimate: a first run, a later one, and what a faster Argo would save."""

from nvcre.api.quantities import format_duration
from nvcre.api.records import Plan
from nvcre.api.text import rounded
from nvcre.controller.admission.estimates import PULL_RATE
from nvcre.engine import estimate

_WORTH_TUNING = 30
"""The seconds that a raised rate must save to be mentioned."""


def lines(plan: Plan, on_cluster: bool) -> list[str]:
    indexes = range(len(plan.categories))
    gpu_hours = rounded(sum(estimate.gpu_seconds(plan, index) for index in indexes) / 3600)
    later, first = estimate.later_run(plan), estimate.first_run(plan)
    found = [
        f"{format_duration(later)} and {gpu_hours} GPU-hours, an estimate for healthy nodes that "
        "have the images",
        f"{format_duration(first)} for a first run, which pulls them at an assumed "
        f"{PULL_RATE / 1e6:g} MB/s a node",
    ]
    if on_cluster:
        now = format_duration(estimate.this_run(plan))
        found.append(f"{now} for this run, with the images that the nodes list now")
    if later - (raised := estimate.later_run(plan, estimate.RAISED_RATE)) >= _WORTH_TUNING:
        found.append(f"{format_duration(raised)} with the images, if Argo's --qps is raised")
    return found
