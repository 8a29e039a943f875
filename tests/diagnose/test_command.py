import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from sandboxed import BIG, state, write
from stacks.two_rank_jobs import FSDP2, WRONG_BACKWARD, changed
from toy_training import script

from gradsleuth.cli import confined, main


def command(*options):
    json_option = ["--json", "../out.json"]
    return [
        sys.executable,
        "-m",
        "gradsleuth",
        "diagnose",
        "--allow-unconfined",
        *json_option,
        *options,
    ]


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def diagnose(project, text, *options):
    write(project, {"train.py": text})
    done = subprocess.run(
        command(*options, "train.py"), cwd=project, capture_output=True, text=True, timeout=280
    )
    return done, json.loads((project.parent / "out.json").read_text())


def has_ended(pid):
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except FileNotFoundError:
        return True


def test_a_fault_is_confirmed_without_a_side_effect_and_shown_again(project):
    write(project, {"runs/model.pt": BIG})
    before = state(project / "runs")
    with socket.create_server(("127.0.0.1", 0)) as tracker:
        call = f"""
import contextlib, socket
with contextlib.suppress(OSError):
    socket.create_connection({tracker.getsockname()})
torch.save(model.state_dict(), "runs/model.pt")
open("{project}/runs/log.txt", "a").write("done")
"""
        done, result = diagnose(project, script(clear="", after=call))
        tracker.setblocking(False)
        tracker.accept()[0].close()
        with pytest.raises(BlockingIOError):
            tracker.accept()
    assert done.returncode == 0
    assert state(project / "runs") == before
    assert done.stdout.count("val_acc") == 10
    [finding] = result["findings"]
    assert (finding["rule"], finding["file"]) == ("missing-zero-grad", "train.py")
    assert finding["verdict"] == "confirmed"
    assert finding["proof"]["after"] < finding["proof"]["before"] / 2
    report = [sys.executable, "-m", "gradsleuth", "report", "--json", "../again.json"]
    again = subprocess.run(report, cwd=project, capture_output=True, text=True, check=True)
    assert json.loads((project.parent / "again.json").read_text()) == result
    assert "confirmed" in again.stdout
    assert "overfits a small batch" in again.stdout


def test_a_correct_script_is_executed_once_and_passes_the_checklist(project):
    done, result = diagnose(project, script(after="raise SystemExit(3)"))
    assert done.returncode == 3
    assert "re-running" not in done.stderr
    assert result["findings"] == []
    assert [item["status"] for item in result["checklist"]] == ["passed"] * 10


@pytest.mark.slow
def test_an_endless_script_is_cut_and_compared_at_the_cut(project):
    done, result = diagnose(project, script(clear="", epochs=10**9), "--steps", "215")
    assert (done.returncode, result["steps"]) == (0, 215)
    assert result["findings"][0]["verdict"] == "confirmed"
    assert "at the cut" in result["findings"][0]["proof"]["measure"]


@pytest.mark.slow
def test_the_budget_ends_a_script_that_never_trains(project):
    text = """
        import subprocess, time
        print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
        time.sleep(600)
    """
    done, result = diagnose(project, text, "--budget", "1")
    assert has_ended(int(done.stdout))
    assert result["steps"] == 0
    assert "--budget" in done.stderr
    assert {item["status"] for item in result["checklist"]} == {"skipped"}


@pytest.mark.slow
def test_a_crash_shows_the_users_own_paths(project):
    done, result = diagnose(project, script(after="1 / 0"))
    assert (done.returncode, result["ending"]) == (1, "crash")
    assert f'File "{project}/train.py"' in done.stderr


@pytest.mark.slow
def test_ctrl_c_still_reports_and_leaves_no_process(project):
    write(project, {"train.py": script("import os; print(os.getpid())", "", epochs=10**9)})
    with subprocess.Popen(
        command("train.py"), cwd=project, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as ours:
        pid = int(ours.stdout.readline())
        assert "val_acc" in ours.stdout.readline()
        ours.send_signal(signal.SIGINT)
        _, errors = ours.communicate(timeout=60)
    assert ours.returncode == 130
    assert "error[missing-zero-grad]" in errors
    assert "interrupted" in errors
    assert has_ended(pid)


@pytest.mark.slow
def test_what_the_first_execution_downloaded_is_there_in_a_rerun(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        fetch = f"""
import os, socket
if not os.path.exists("data/rows.csv"):
    socket.create_connection({server.getsockname()})
    os.mkdir("data")
    open("data/rows.csv", "w").close()
assert not os.path.exists("last.pt")
"""
        text = script(fetch, clear="", each_epoch="torch.save(epoch, 'last.pt')")
        _, result = diagnose(project, text)
    assert result["findings"][0]["verdict"] == "confirmed"
    assert not (project / "data").exists()


def test_nothing_runs_unconfined_without_consent(project, monkeypatch, capsys):
    write(project, {"train.py": "print('ran')"})
    monkeypatch.chdir(project)
    monkeypatch.setattr(confined, "why_unconfined", lambda: "this kernel has no Landlock")
    assert main(["diagnose", "train.py"]) == 2
    refused = capsys.readouterr()
    assert "no Landlock" in refused.err
    assert "--allow-unconfined" in refused.err
    assert "ran" not in refused.out
    assert main(["diagnose", "--allow-unconfined", "train.py"]) == 0
    assert capsys.readouterr().out == "ran\n"


@pytest.mark.slow
def test_the_budget_cuts_a_slow_training(project):
    text = script("import time", epochs=10**9, each_epoch="time.sleep(1)")
    done, result = diagnose(project, text, "--budget", "60")
    assert (done.returncode, result["ending"]) == (0, "stop")
    assert 0 < result["steps"] < 1000
    assert "A larger --budget" in done.stderr


@pytest.mark.slow
def test_time_that_no_rerun_needs_goes_to_training_and_finds_a_late_nan(project):
    late = "time.sleep(0.2); x[0] /= 1 if time.monotonic() - began < 14 else 0"
    text = script("import time; began = time.monotonic()", epochs=10**9, each_epoch=late)
    done, result = diagnose(project, text, "--budget", "50", "--fail-on", "error")
    assert done.returncode == 1
    assert result["findings"][0]["rule"] == "non-finite-data"


@pytest.mark.slow
def test_a_nan_from_a_rare_branch_is_traced_by_an_armed_rerun(project):
    rare = """
        if epoch == 7:
            loss = loss * torch.log(-loss)
        loss.backward()"""
    text = script().replace("\n        loss.backward()", rare)
    done, result = diagnose(project, text, "--steps", "160")
    [finding] = result["findings"]
    assert "the op behind the NaN" in done.stderr
    assert finding["rule"] == "non-finite"
    assert "torch.log" in text.splitlines()[finding["line"] - 1]


@pytest.mark.slow
def test_the_ranks_of_a_job_keep_their_sockets_in_a_rerun(project):
    text = script("torch.distributed.init_process_group('gloo'); torch.manual_seed(0)", "", 10**9)
    text = text.replace(
        "optimizer = ", "model = nn.parallel.DistributedDataParallel(model)\noptimizer = "
    )
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    done, result = diagnose(project, text, "--steps", "200", *launcher, "--nproc-per-node", "2")
    verdicts = {finding["rule"]: finding["verdict"] for finding in result["findings"]}
    assert (done.returncode, verdicts["missing-zero-grad"]) == (0, "confirmed")


@pytest.mark.slow
def test_ranks_that_are_asked_to_stop_halt_together_and_make_their_experiments(project):
    # The request comes while rank 0 is already waiting for rank 1 in the next step.
    stop = """\
        optimizer.step()
        if rank == 1 and epoch == 2:
            time.sleep(0.5)
            open(os.path.join(os.environ["GRADSLEUTH_RUN"], "stop"), "a").close()"""
    endless = {"range(4)": "range(10**9)", "        optimizer.step()": stop}
    write(project, {"toy.py": (Path(__file__).parents[1] / "scripts" / "toy.py").read_text()})
    text = "import os, time\n" + changed(FSDP2, WRONG_BACKWARD, endless)
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    _, result = diagnose(project, text, *launcher, "--nproc-per-node", "2")
    [finding] = result["findings"]
    assert (finding["rule"], finding["verdict"]) == ("wrong-gradient", "confirmed")
    assert finding["ranks"] == [0, 1] and result["steps"] < 30
