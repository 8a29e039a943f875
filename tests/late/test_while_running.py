"""A job's trace is written piece by piece, as a reader on another machine would see it."""

import runpy

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gradsleuth.cli import follow, live, main
from gradsleuth.integrations.tensorboard import Board
from gradsleuth.judge.config import load_config
from gradsleuth.probe.attach import Session
from gradsleuth.store import saved
from gradsleuth.store.shared_folder import joined
from gradsleuth.trace.file import Writer
from gradsleuth.trace.plan import Plan

SCRIPT = """\
import torch
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(60):
    x = torch.randn(16, 4) * (torch.nan if step == 30 else 1)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), x[:, :1]).backward()
    optimizer.step()
    if step in (19, 39):
        flush()
"""


@pytest.fixture(scope="module")
def pieces(tmp_path_factory):
    """The records up to step 20, to step 40, and to the end."""
    (path := tmp_path_factory.mktemp("job") / "train.py").write_text(SCRIPT)
    pieces = [[]]
    session = Session(Plan(), lambda records: pieces[-1].extend(records))
    try:
        runpy.run_path(str(path), {"flush": lambda: (session.probe.flush(), pieces.append([]))})
    finally:
        session.close("exit")
    return pieces


def follow_job(job, shared, monkeypatch, capsys):
    """The job goes on by one `yield` whenever the follower sleeps."""
    monkeypatch.setattr(follow.time, "sleep", lambda _: next(job))
    assert main(["report", "--follow", str(shared)]) == 0
    return capsys.readouterr().out


def test_a_job_in_a_shared_folder_is_followed_from_before_its_start_to_its_end(
    pieces, tmp_path, monkeypatch, capsys
):
    def job():
        with joined(tmp_path) as folder:
            saved.write_manifest(folder, saved.Manifest())
            writer = Writer(folder / "1.trace")
            for piece in pieces:
                yield writer.write(piece)
        yield saved.write_manifest(folder, saved.Manifest(status=0))

    shown = follow_job(job(), tmp_path, monkeypatch, capsys)
    live_finding = "gradsleuth: error[non-finite-data]"
    order = ["waiting for a run", "step 20\nloss", live_finding, "step 40\nloss", "in 60 steps."]
    assert sorted(order, key=shown.index) == order
    assert shown.count(live_finding) == 1


def test_ctrl_c_gives_the_report_so_far(pieces, tmp_path, monkeypatch, capsys):
    def job():
        saved.write_manifest(tmp_path, saved.Manifest(command=("train.py",)))
        yield Writer(tmp_path / "1.trace").write(pieces[0])
        raise KeyboardInterrupt

    assert "20 steps so far" in follow_job(job(), tmp_path, monkeypatch, capsys)


def test_a_name_that_is_no_folder_is_not_waited_for(tmp_path, capsys):
    assert main(["report", "--follow", str(tmp_path / "typo")]) == 2
    assert "no saved run named" in capsys.readouterr().err


def test_tensorboard_gets_each_point_once_as_the_job_runs(pieces, tmp_path, monkeypatch):
    monkeypatch.setattr(live, "FIRST_PAUSE_S", 0)
    monkeypatch.setattr(live, "MAX_PAUSE_S", 0)
    config, board = load_config(tmp_path), Board(tmp_path / "board")
    watching, writer = live.Live(tmp_path, config, None, "", board), Writer(tmp_path / "1.trace")
    reader = EventAccumulator(str(tmp_path / "board"), {"scalars": 0, "tensors": 0})
    for steps, piece in zip((20, 40, 60), pieces, strict=True):
        writer.write(piece)
        watching.poll()
        if steps == 60:
            board.finish(saved.result_of(watching.traces, saved.Manifest(), config))
        points = reader.Reload().Scalars("gradsleuth/loss")
        assert [point.step for point in points] == list(range(1, steps + 1))
        assert ("gradsleuth/live/non-finite-data" in reader.Tags()["tensors"]) == (steps > 20)


def test_the_scripts_own_event_file_comes_after_ours_until_the_end(tmp_path):
    board = Board(tmp_path)
    result = saved.result_of(live.Traces(tmp_path), saved.Manifest(), load_config(tmp_path))
    board.add(result)
    [ours] = tmp_path.iterdir()
    ours.rename(ours := tmp_path / "events.out.tfevents.0000000001.gradsleuth")
    board._path = ours
    (own := tmp_path / "events.out.tfevents.0000000002.script").touch()
    board.add(result)
    assert max(tmp_path.iterdir()) == own
    board.finish(result)
    assert sorted(tmp_path.iterdir())[0] == own and len(list(tmp_path.iterdir())) == 2
