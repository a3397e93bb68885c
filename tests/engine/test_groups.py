import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nvcre.api.records import Group, Plan
from nvcre.engine import groups
from nvcre.engine.pairings import by_workflow
from tests.controller.builders import RACK, fleet, ledger, passed, planned, play, recipe

PLAIN = recipe()
PACKED = PLAIN.model_copy(update={"packing_key": RACK})


def racks(**sizes):
    of = {f"{rack}{n}": rack for rack, size in sizes.items() for n in range(size)}
    return fleet(sorted(of), of)


def test_groups_are_runs_in_name_order_and_overflow_borrows_from_the_last():
    nodes, category = fleet("abcde"), planned(2)
    assert groups.regular(nodes, category) == [["a", "b"], ["c", "d"]]
    assert groups.overflow(nodes, category, set("abcd"), ()) == [["d", "e"]]


def test_overflow_borrows_no_doubtful_node_while_a_sound_one_is_free():
    assert groups.overflow(fleet("abcde"), planned(2), set("abcd"), set("cd")) == [["b", "e"]]


def test_intra_rack_takes_each_rack_at_its_own_size_largest_first():
    found = groups.regular(racks(a=1, b=3), planned(3, scale="intra-rack"))
    assert found == [["b0", "b1", "b2"], ["a0"]]


def test_packed_groups_span_as_few_racks_as_they_can():
    nodes, category = racks(a=3, b=4, c=3), planned(2, PACKED)
    regular = groups.regular(nodes, category)
    assert regular == [["b0", "b1"], ["a0", "a1"], ["c0", "c1"], ["b2", "b3"]]
    tested = {name for group in regular for name in group}
    assert groups.overflow(nodes, category, tested, ()) == [["a1", "a2"], ["c1", "c2"]]


def test_a_group_shrinks_when_nodes_leave_but_never_to_one():
    assert groups.regular(fleet("abc"), planned(4)) == [["a", "b", "c"]]
    assert groups.regular(fleet("a"), planned(4)) == []


def test_training_sizes_follow_the_models_rule():
    large = recipe("training/nemotron5-56b", gpusPerNode=4)
    assert (groups.smallest_size(large), groups.largest_size(large, 11)) == (8, 10)
    assert groups.largest_size(large, 7) is None


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [([2] * 256, [256]), ([2] * 600, [256, 256, 88]), ([2048], [1]), ([1, 600, 1], [1, 1, 1])],
)
def test_a_round_is_split_at_512_nodes_but_a_group_never(sizes, expected):
    assert [len(own) for own in by_workflow([Group(nodes=["n"] * n) for n in sizes])] == expected


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.integers(1, 12), st.booleans())
def test_every_node_is_tested_in_full_groups_that_are_disjoint_within_a_round(sizes, size, packed):
    nodes = racks(**{f"r{n}-": number for n, number in enumerate(sizes)})
    size = min(size, len(nodes))
    book = ledger([], planned(size, PACKED if packed else PLAIN))
    book.plan = Plan(**dict(book.plan) | {"nodes": nodes})

    play(book, lambda _: passed())

    for round_ in book.rounds(0):
        members = [name for group in round_.groups for name in group.nodes]
        assert len(members) == len(set(members))
        assert {len(group.nodes) for group in round_.groups} == {size}
    ran = {name for round_ in book.rounds(0) for group in round_.groups for name in group.nodes}
    assert ran == {node.name for node in nodes}
