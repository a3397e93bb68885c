"""Who must run beside a node with a finding, so that a pass can cover it or a failure be placed."""

from collections.abc import Collection, Iterator, Sequence

from nvcre.controller.isolation.evidence import WITNESSES
from nvcre.controller.policy.scene import Member, Scene


def is_in_doubt(member: Member) -> bool:
    return member.has_findings


def with_room_for_witnesses(queue: Sequence[Member], places: int) -> list[Member]:
    """The first that fit. Nodes in doubt cannot vouch for each other, so good ones must too."""
    first = list(queue[:places])
    if first and all(map(is_in_doubt, first)):
        return first[: max(2, places - WITNESSES)]
    return first


def partners(
    scene: Scene, due: Sequence[Member], free: Sequence[Member], spare: Sequence[Member], least: int
) -> list[Member]:
    """The most needed first. `spare` are those of the `free` that have nothing against them."""
    groups = {group for member in due for group in _groups(member)}
    mates = [each for each in free if each.mark and not groups.isdisjoint(each.mark.member_of)]
    chosen = {each.name: each for each in [*mates, *_beyond_switches(due, spare)]}
    good = sum(not is_in_doubt(each) for each in [*due, *chosen.values()])
    lacking = WITNESSES - good if least > 1 and any(map(is_in_doubt, due)) else 0
    lacking = max(0, lacking, least - len(due) - len(chosen))
    return [*chosen.values(), *[each for each in spare if each.name not in chosen][:lacking]]


def node_groups(members: Collection[Member], category: str) -> list[list[str]]:
    """The groups that failed in a category, as far as they are here and do not overlap."""
    found: list[list[str]] = []
    taken: set[str] = set()
    for group in sorted({group for member in members for group in _groups(member, category)}):
        names = [each.name for each in members if each.mark and group in each.mark.member_of]
        if names[1:] and taken.isdisjoint(names):
            found.append(sorted(names))
            taken.update(names)
    return found


def _groups(member: Member, category: str | None = None) -> Iterator[str]:
    owed = member.mark.owed if member.mark and member.has_findings else ()
    return (each.group for each in owed if each.group and category in (None, each.demand.category))


def _beyond_switches(due: Sequence[Member], spare: Sequence[Member]) -> Iterator[Member]:
    switches = {
        (key, member.node.labels.get(key))
        for member in due
        for each in (member.mark.owed if member.mark and member.has_findings else ())
        if (key := each.demand.across)
    }
    for key, value in sorted(switches, key=str):
        beyond = [each for each in spare if each.node.labels.get(key) not in (None, value)]
        yield from beyond[:WITNESSES]
