"""The deck of faults, and the kinds of write that the proxy tells apart."""

import json

import pytest

from bench.chaos.faults import Fault, deck
from bench.chaos.proxy import kind_of_write
from nvcre.api import kinds, names


def test_the_seed_fixes_the_deck():
    assert deck(7, 500) == deck(7, 500) != deck(8, 500)


@pytest.mark.parametrize("size", [1, 20, 99, 100, 500, 777])
def test_a_deck_is_never_short_of_cards_or_kinds(size):
    cards = deck(1, size)
    assert len(cards) >= size
    assert {card.fault for card in cards} >= set(Fault) - {Fault.NODE_DELETED}


@pytest.mark.parametrize(
    ("method", "path", "body", "kind"),
    [
        ("PATCH", kinds.NODE.path("n"), {}, "PATCH nodes"),
        (
            "PATCH",
            kinds.WORKFLOW.path("w", "ns"),
            [{"op": "remove", "path": "/a"}],
            "PATCH workflows remove /a",
        ),
        ("PATCH", kinds.POD.path("p", "ns", "status"), {}, "PATCH pods/status"),
        (
            "POST",
            kinds.CONFIG_MAP.path("", "ns"),
            {"metadata": {"labels": {names.RECORD: "plan"}}},
            "POST configmaps plan",
        ),
        (
            "PATCH",
            kinds.CERTIFICATION.path("c", "ns"),
            {"metadata": {"finalizers": []}},
            "PATCH certifications release",
        ),
        (
            "PUT",
            kinds.CERTIFICATION.path("c", "ns", "status"),
            {"status": {"verdict": "Passed"}},
            "PUT certifications/status verdict",
        ),
    ],
)
def test_writes_are_told_apart(method, path, body, kind):
    assert kind_of_write(method, path, json.dumps(body).encode()) == kind
