"""What `diagnose` promises of its executions, seen from outside."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time

import psutil
import pytest
from launching import sleuth
from sandboxed import AS_USER, needs_kernel, write
from toy_training import script

from gradsleuth.cli import main

pytestmark = needs_kernel


@pytest.mark.parametrize(
    ("options", "calls", "held"),
    [
        ([], 1, ["POST requests to 127.0.0.1"]),
        (["--offline"], 0, ["POST requests to 127.0.0.1"]),
        (["--allow-network"], 2, None),
    ],
)
def test_the_report_says_what_was_held_back(tmp_path, monkeypatch, capsys, options, calls, held):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as server:
        text = f"""
            import contextlib, http.client
            for method in ("GET", "POST"):
                with contextlib.suppress(OSError):
                    http.client.HTTPConnection(*{server.getsockname()}).request(method, "/")
        """
        write(tmp_path, {"train.py": text})
        assert main(["diagnose", *options, "--json", "out.json", "train.py"]) == 0
        server.setblocking(False)
        for _ in range(calls):
            server.accept()[0].close()
        with pytest.raises(BlockingIOError):
            server.accept()
    assert ("Held back: POST requests to 127.0.0.1" in capsys.readouterr().err) == bool(held)
    assert json.loads((tmp_path / "out.json").read_text()).get("held_back") == held


def test_no_work_goes_to_a_daemon_without_consent(tmp_path, monkeypatch, capsys):
    write(tmp_path, {"bin/sbatch": "#!/bin/sh\necho queued", "job.sh": "sbatch train.slurm"})
    (tmp_path / "bin/sbatch").chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    assert main(["diagnose", "sh", "job.sh"]) == 2
    refused = capsys.readouterr()
    assert (refused.out, "sbatch hands work" in refused.err) == ("", True)
    main(["diagnose", "--allow-unconfined", "sh", "job.sh"])
    assert capsys.readouterr().out == "queued\n"


@pytest.mark.parametrize(("overlay", "user"), [("1", AS_USER), ("0", [])])
def test_sigkill_leaves_no_process_and_no_shadow(tmp_path, overlay, user):
    text = """
        import os, subprocess, sys, time
        import yaml
        assert "gradsleuth.rerun.inside.server" in sys.modules
        open("model.pt", "w").close()
        print(os.getpid(), subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
        time.sleep(600)
    """
    write(tmp_path, {"train.py": text})
    with tempfile.TemporaryDirectory() as temporary:
        env = {**os.environ, "TMPDIR": temporary, "GRADSLEUTH_OVERLAY": overlay}
        command = [*user, sys.executable, "-m", "gradsleuth", "diagnose", "train.py"]
        with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE) as ours:
            pids = set(map(int, ours.stdout.readline().split()))
            family = psutil.Process(ours.pid).children(recursive=True)
            assert len(pids) == 2
            assert pids <= {process.pid for process in family}
            ours.send_signal(signal.SIGKILL)
        deadline = time.monotonic() + 60
        while os.listdir(temporary) or any(map(is_alive, family)):
            assert time.monotonic() < deadline
            time.sleep(0.05)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.skipif(not AS_USER, reason="only root can give a folder to another user")
def test_a_folder_that_the_overlay_cannot_take_is_written_in_a_mirror(tmp_path):
    write(tmp_path, {"app/train.py": "open('../theirs/log', 'w'); print('ran')", "theirs/x": ""})
    os.chown(tmp_path / "theirs", 4321, 4321)
    os.chmod(tmp_path / "theirs", 0o777)
    command = [*AS_USER, sys.executable, "-m", "gradsleuth", "diagnose", "train.py"]
    done = subprocess.run(command, cwd=tmp_path / "app", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert "starts again" in done.stderr
    assert os.listdir(tmp_path / "theirs") == ["x"]


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--offline"]])
def test_torchrun_reaches_its_store_without_a_process_group(tmp_path, options):
    write(tmp_path, {"train.py": script(clear="")})
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    done = sleuth(tmp_path, "diagnose", *options, *launcher, "train.py")
    assert [finding["verdict"] for finding in done.report["findings"]] == ["confirmed"]
