"""Whatever befalls a run, the training goes as without us, and the report shows what was seen."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from gradsleuth.cli import main

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals")
slow = pytest.mark.slow

VICTIM = Path(__file__).with_name("victim.py")
RUN = ("-m", "gradsleuth", "run")
TIMEOUT_S = 300
# The victim waits after this many steps, and ends after twice as many.
HALFWAY = 30


class Job:
    """A command in a session of its own, as a scheduler or a shell would start it."""

    def __init__(self, gate, folder, target, environment):
        self.gate, self.family = gate, []
        self.process = subprocess.Popen(
            [sys.executable, *map(str, target)],
            cwd=folder,
            env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", **environment},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A shell ignores Ctrl-C in what it runs in the background, and this would inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def halfway(self, processes=1):
        """Wait until the script is at its gate, and give its process id."""
        deadline = time.monotonic() + TIMEOUT_S
        while len(waiting := list(self.gate.glob("waiting-*"))) < processes:
            assert self.process.poll() is None, self.process.communicate()
            assert time.monotonic() < deadline
            time.sleep(0.05)
        self.family = psutil.Process(self.process.pid).children(recursive=True)
        return int(waiting[0].name.removeprefix("waiting-"))

    def go_on(self):
        (self.gate / "go").touch()

    def end(self):
        self.stdout, self.stderr = self.process.communicate(timeout=TIMEOUT_S)
        deadline = time.monotonic() + 20
        while any(map(is_running, self.family)) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not list(filter(is_running, self.family))
        return self.process.returncode


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def launch(tmp_path, folder):
    jobs = []

    def launch(*mode, launcher=RUN, **environment):
        (gate := tmp_path / f"gate-{len(jobs)}").mkdir()
        environment = {"TMPDIR": str(tmp_path), **environment}
        jobs.append(Job(gate, folder, [*launcher, VICTIM, gate, *mode], environment))
        return jobs[-1]

    yield launch
    for job in jobs:
        job.process.kill()
        for process in filter(is_running, job.family):
            process.kill()


@pytest.fixture
def report(tmp_path):
    def report(*run):
        assert main(["report", *run, "--json", str(tmp_path / "report.json")]) == 0
        result = json.loads((tmp_path / "report.json").read_text())
        return result["steps"], [finding["rule"] for finding in result["findings"]]

    return report


@pytest.fixture(scope="module")
def plain_output(tmp_path_factory):
    ((gate := tmp_path_factory.mktemp("plain")) / "go").touch()
    return subprocess.check_output([sys.executable, VICTIM, gate], text=True)


@pytest.fixture
def small_disk(folder, monkeypatch):
    """The project on a disk of its own, and a function to change how that is mounted."""
    command = ["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", folder]
    if sys.platform != "linux" or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    monkeypatch.chdir(folder)
    yield lambda options: subprocess.run(["mount", "-o", f"remount,{options}", folder], check=True)
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    with pytest.raises(OSError, match="No space"), open(folder / "filler", "wb", 0) as file:
        while True:
            file.write(bytes(4096))


FOUND = ["missing-zero-grad"]


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=slow)], ids=lambda n: n.name
)
def test_the_script_is_killed(launch, report, number):
    job = launch()
    os.kill(job.halfway(), number)

    assert job.end() == -number
    assert "missing-zero-grad" in job.stderr
    assert report() == (HALFWAY, FOUND)


@pytest.mark.parametrize(
    "send", [os.kill, pytest.param(os.killpg, marks=slow)], ids=["to us", "to the group"]
)
def test_a_pre_empted_script_gets_one_signal_and_time_to_checkpoint(launch, report, send):
    job = launch("on-term")
    job.halfway()
    send(job.process.pid, signal.SIGTERM)

    assert job.end() == 3
    assert job.stdout == "checkpoint after 1 signal\n"
    assert report() == (HALFWAY, FOUND)


@slow
def test_ctrl_c(launch, report):
    job, plain = launch(), launch(launcher=())
    for each in (job, plain):
        each.halfway()
        os.killpg(each.process.pid, signal.SIGINT)

    # Whether that is 1 or the signal depends on what torch imports as it exits.
    assert job.end() == plain.end() != 0
    assert job.stderr.count("KeyboardInterrupt") == 1
    assert "interrupted" in job.stderr
    assert report() == (HALFWAY, FOUND)


@slow
def test_the_script_leaves_by_os_exit(launch, report):
    job = launch("hard-exit")
    job.halfway()
    job.go_on()

    assert job.end() == 9
    assert report() == (HALFWAY, FOUND)


def test_our_process_dies_while_another_run_shares_the_folder(launch, report, plain_output, folder):
    orphan, other = launch(), launch()
    for job in (orphan, other):
        job.halfway()
    orphan.process.kill()
    orphan.process.wait()
    for job in (orphan, other):
        job.go_on()

    assert (orphan.end(), other.end()) == (-signal.SIGKILL, 0)
    assert orphan.stdout == other.stdout == plain_output
    runs = [run.name for run in (folder / ".gradsleuth").iterdir() if run.is_dir()]
    assert [report(run) for run in runs] == [(2 * HALFWAY, FOUND)] * 2


@slow
def test_the_disk_fills_during_the_run(small_disk, launch, report, plain_output, folder):
    job = launch()
    job.halfway()
    fill(folder)
    job.go_on()

    assert (job.end(), job.stdout) == (0, plain_output)
    assert "could not be saved to its end (No space left on device)" in job.stderr
    assert "missing-zero-grad" in job.stderr
    assert report() == (HALFWAY, FOUND)


@slow
@pytest.mark.parametrize("fault", ["full", "read-only"])
def test_a_run_that_cannot_be_saved_in_the_project_is_saved_elsewhere(
    small_disk, launch, report, plain_output, folder, fault
):
    fill(folder) if fault == "full" else small_disk("ro")
    job = launch()
    job.halfway()
    job.go_on()

    assert (job.end(), job.stdout) == (0, plain_output)
    again = re.search(r"To see this run again: gradsleuth report (.*)", job.stderr)
    assert report(*shlex.split(again[1])) == (2 * HALFWAY, FOUND)


@slow
def test_with_nowhere_to_save_the_script_runs_unwatched(small_disk, launch, plain_output, folder):
    # Room for the file by which Python picks a temporary folder, and for little else.
    small_disk("size=8k")
    job = launch(TMPDIR=str(folder))
    job.halfway()
    job.go_on()

    assert (job.end(), job.stdout) == (0, plain_output)
    assert "it goes unwatched" in job.stderr


@slow
def test_one_rank_dies(launch, report):
    two = ("torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2")
    job = launch("rank-dies", launcher=(*RUN, *two))
    job.halfway(processes=2)
    job.go_on()

    # That is torchrun's status for a failed rank.
    assert job.end() == 1
    assert "SIGKILL" in job.stderr
    steps, rules = report()
    assert steps == HALFWAY
    assert rules[0] == "missing-zero-grad"
