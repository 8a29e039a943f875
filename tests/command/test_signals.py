import os
import signal
import subprocess
import sys

import pytest

SCRIPT = """
import signal, sys
numbers = list(map(int, sys.argv[1:]))
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print("ready", flush=True)
for _ in numbers:
    print(signal.sigtimedwait(numbers, 60).si_signo, flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals")
def test_the_signals_of_schedulers_and_timers_reach_the_script(tmp_path):
    names = ["SIGALRM", "SIGUSR1", "SIGUSR2", "SIGQUIT", "SIGXCPU", "SIGRTMIN"]
    numbers = [int(getattr(signal, name)) for name in names]
    (tmp_path / "train.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "gradsleuth", "run", "train.py", *map(str, numbers)]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        # A background job ignores it.
        preexec_fn=lambda: signal.signal(signal.SIGQUIT, signal.SIG_DFL),
    ) as ours:
        assert ours.stdout.readline() == b"ready\n"
        for number in numbers:
            os.kill(ours.pid, number)
            assert int(ours.stdout.readline()) == number
    assert ours.returncode == 0
