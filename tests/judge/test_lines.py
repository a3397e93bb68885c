import pytest

from nvcre.judge.lines import Lines

INFO = ["g0-0:7:7 [0] NCCL INFO Bootstrap", "10:00:00 g0-0:7:7 [0] NCCL INFO Bootstrap"]


@pytest.mark.parametrize("after", INFO)
@pytest.mark.parametrize("line", ["Out of memory", "Killed", "Segmentation fault", "[1] Aborted"])
def test_skipping_nccls_info_lines_skips_no_other_line(line, after):
    log = f"start\n{line}\n{after}\n{after}\nend\n"

    assert list(Lines(skip_flood=True).feed(log.encode())) == ["start", line, "end"]
