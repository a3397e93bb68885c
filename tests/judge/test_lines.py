import pytest

from nvcre.judge.lines import Lines

INFO = ["g0-0:7:7 [0] NCCL INFO Bootstrap", "10:00:00 g0-0:7:7 [0] NCCL INFO Bootstrap"]


@pytest.mark.parametrize("after", INFO)
@pytest.mark.parametrize("line", ["Out of memory", "Killed", "Segmentation fault", "[1] Aborted"])
def test_skipping_nccls_info_lines_skips_no_other_line(line, after):
    log = f"start\n{line}\n{after}\n{after}\nend\n"

    assert list(Lines(skip_flood=True).feed(log.encode())) == ["start", line, "end"]


@pytest.mark.parametrize("prefix", ["", "[1,3]<stdout>:", "2026-03-14T09:15:00.123456789Z "])
@pytest.mark.parametrize("other", ["g0-1", "g" * 20, "g" * 36, "g" * 63])
def test_a_row_that_an_info_line_broke_into_is_kept_whatever_the_hosts_names(prefix, other):
    flood = [f"{prefix}{host}:7:7 [0] NCCL INFO Bootstrap" for host in ("g0-0", other)]
    broken = f"{prefix}   5965.2  180.00  337.50      0g0-0:7:7 [0] NCCL INFO Bootstrap"
    wanted = f"{prefix}{other}:7:7 [0] NCCL INFO Using network Socket"
    log = "\r\n".join([*flood, *flood, broken, *flood, wanted, *flood, ""])

    assert list(Lines(skip_flood=True).feed(log.encode())) == [broken, wanted]
