"""A batch is masked each time that one of its groups ends, so each group is read only once."""

from unittest.mock import patch

from nvcre.api.privacy import Mask
from nvcre.api.records import Group, Round
from nvcre.engine.rounds import as_batches
from tests.controller.builders import NOW, OWNER, passed, planned


def group(message):
    return Group(nodes=["a"], result=passed().model_copy(update={"message": message}))


def test_a_clean_group_is_read_once_and_one_with_a_secret_is_always_masked():
    groups = [group("All is well."), group("It printed hunter2-hunter2.")]
    (batch,) = as_batches(OWNER, 0, planned(1), Round("test", groups), 0, None, {}, NOW)
    mask = Mask(["hunter2-hunter2"])

    with patch.object(mask, "text", wraps=mask.text) as text:
        masked = [mask.record(batch) for _ in range(3)]

    assert [call.args for call in text.call_args_list].count(("All is well.",)) == 1
    assert not any("hunter2" in each.model_dump_json() for each in masked)
