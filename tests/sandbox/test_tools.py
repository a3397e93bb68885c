"""The cache makes a thing once, whoever asks and whatever interrupts."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox import tools


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NVCRE_CACHE", str(tmp_path))


def test_callers_at_once_share_one_finished_folder(tmp_path):
    made, together = [], threading.Barrier(4)

    def make(folder):
        made.append(folder)
        threading.Event().wait(0.2)
        (folder / "program").write_text("whole")

    def ask(_):
        together.wait()
        return (tools.cached("thing", "Making it", make) / "program").read_text()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(4))) == ["whole"] * 4
    assert made == [tmp_path / "thing"]


def test_an_interrupted_folder_is_made_afresh_and_only_a_cold_start_speaks(capsys):
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tools.cached("thing", "Making it", interrupted)
    folder = tools.cached("thing", "Making it", lambda folder: (folder / "whole").touch())

    assert [path.name for path in folder.glob("[!.]*")] == ["whole"]
    assert "Making it" in capsys.readouterr().err
    assert tools.cached("thing", "Making it", interrupted) == folder
    assert capsys.readouterr().err == ""
