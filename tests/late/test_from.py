import os

import pytest
from launching import sleuth

from gradsleuth.cli import main
from gradsleuth.diagnose import rewind
from gradsleuth.store import disk, saved
from gradsleuth.trace.process import Header, Progress

# It resumes by itself, and goes on saving checkpoints after it has broken.
RESUMING = """\
import glob, time, torch
torch.manual_seed(0)
X = torch.rand(1600, 8) + 0.1
X[1203] = 0
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Dropout(0.1), torch.nn.Linear(16, 1))
optimizer, start = torch.optim.SGD(model.parameters(), 0.02), 0
for path in sorted(glob.glob("at-*.pt"))[-1:]:
    start = int(path[3:6])
    model.load_state_dict(torch.load(path))
for step in range(start, 200):
    if step % 40 == 0:
        torch.save(model.state_dict(), f"at-{step:03}.pt")
        time.sleep(0.6 * (step == 120))
    x = X[torch.arange(8) + 8 * step]
    x = x / x.amax(1, keepdim=True)
    x = x / (x.std(1, keepdim=True) + 1)
    loss = (model(x) - x.sum(1, keepdim=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
BLOWING_UP = """\
import torch
torch.manual_seed(0)
X = torch.randn(1600, 8)
Y = X.sum(1, keepdim=True)
X[1203, 2] = 9999
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Linear(16, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.02)
for rows in torch.arange(1600).split(8):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(X[rows]), Y[rows]).backward()
    optimizer.step()
"""


@pytest.mark.parametrize(
    ("flags", "how"),
    [
        (["--keep-failure"], "from what the run kept"),
        pytest.param([], "at its own step 31", marks=pytest.mark.slow),
    ],
)
def test_a_saved_run_is_traced_to_its_division_and_its_row(tmp_path, flags, how):
    (tmp_path / "train.py").write_text(RESUMING)
    ran = sleuth(tmp_path, "run", *flags, "train.py")
    assert "gradsleuth diagnose --from" in ran.stderr
    assert len(list(tmp_path.glob(".gradsleuth/*/*.step"))) == len(flags)
    checkpoints = {path: path.read_bytes() for path in tmp_path.glob("*.pt")}
    (tmp_path / "train.py").write_text("# An edit since the run.\n" + RESUMING)

    report = sleuth(tmp_path, "diagnose", "--allow-unconfined", "--from", ".").report
    [found] = report["findings"]
    assert (found["rule"], found["line"], found["step"]) == ("non-finite-data", 15, 151)
    assert [found["evidence"][key] for key in ("op", "rows", "items")] == ["div", [3], [1203]]
    assert found["verdict"] == "confirmed" and how in report["problems"][-1]
    assert checkpoints == {path: path.read_bytes() for path in tmp_path.glob("*.pt")}


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--keep-failure"], []])
def test_a_blow_up_is_traced_to_the_row_that_began_it(tmp_path, flags):
    (tmp_path / "train.py").write_text(BLOWING_UP)
    sleuth(tmp_path, "run", *flags, "train.py")
    problems = sleuth(tmp_path, "diagnose", "--allow-unconfined", "--from", ".").report["problems"]
    assert problems[0].startswith("Step 151 was replayed") and "row 3 (item 1203" in problems[0]
    assert "the first value that is not finite" in problems[1]


def test_only_checkpoints_from_after_the_last_good_step_are_hidden(tmp_path):
    records = [Header(1, 1000.0), Progress(90, seconds=9.0), Progress(110, seconds=11.0)]
    times = {
        "early.pt": 1005,
        "late.pt": 1010,
        "late.log": 1010,
        "of-another-day.pt": 90_000,
        "out/checkpoint-50/model.safetensors": 1005,
        "out/checkpoint-150/model.safetensors": 1015,
        "out/checkpoint-150/state.json": 1015,
    }
    for name, time in times.items():
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.utime(path, (time, time))
    hidden = rewind.written_between(str(tmp_path), rewind.last_good_time(records, 100), 1020)
    assert hidden == [str(tmp_path / "late.pt"), str(tmp_path / "out/checkpoint-150")]


def test_kept_steps_cost_no_run_its_place_and_only_the_latest_stay(tmp_path):
    folders = [tmp_path / str(number) for number in range(4)]
    for folder in folders:
        folder.mkdir()
        with (folder / "spike.step").open("wb") as file:
            file.truncate(disk.MAX_BYTES)
    disk.prune(folders, lambda _: False)
    assert [len(os.listdir(folder)) for folder in folders] == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        ({"command": ("train.py", "--token", "abc")}, "secrets masked"),
        ({"command": ("train.py",), "root": os.sep}, "go there"),
    ],
)
def test_a_command_that_cannot_be_repeated_is_refused(
    tmp_path, monkeypatch, capsys, manifest, words
):
    monkeypatch.chdir(tmp_path)
    saved.write_manifest(saved.new_folder(), saved.Manifest(**manifest))
    assert main(["diagnose", "--from", "."]) == 2
    assert words in capsys.readouterr().err


def test_a_limit_without_the_flag_is_refused(capsys):
    assert main(["run", "--keep-limit", "5", __file__]) == 2
    assert "--keep-failure" in capsys.readouterr().err
