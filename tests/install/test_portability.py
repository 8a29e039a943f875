"""`run` must work where there is no Landlock, no seccomp and no POSIX."""

import subprocess
import sys

# Each module that `run` loads, on either side, with what Windows or macOS lacks taken away.
PROGRAM = """
import builtins, os, signal, sys

LINUX_ONLY = {"landlockpy", "seccompy", "fcntl", "resource", "termios", "pty", "pwd", "grp"}
real_import = builtins.__import__

def refusing(name, globals=None, *rest, **named):
    if name in LINUX_ONLY and (globals or {}).get("__name__", "").startswith("gradsleuth"):
        sys.exit(f"{globals['__name__']} imports {name}")
    return real_import(name, globals, *rest, **named)

builtins.__import__ = refusing
if sys.argv[1] == "probe":
    import torch
for name in ("fork", "register_at_fork", "killpg", "setsid", "getuid", "sched_getaffinity"):
    vars(os).pop(name, None)
for name in ("SIGKILL", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGCHLD"):
    vars(signal).pop(name, None)

if sys.argv[1] == "probe":
    from gradsleuth.probe.boot import boot
    boot(sys.argv[2])
    import gradsleuth.probe.attach
    assert gradsleuth.probe.attach._process.session.probe.failed == set()
    status = 0
else:
    from gradsleuth.cli import main
    status = main(["run", "--json", "result.json", "script.py"])
print(*sys.modules)
sys.exit(status)
"""


def loaded(folder, *arguments, status):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, *arguments], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return set(done.stdout.split())


def test_run_needs_nothing_of_linux_and_loads_nothing_heavy(tmp_path):
    (tmp_path / "script.py").write_text("raise SystemExit(7)")
    ours = loaded(tmp_path, "launcher", status=7)
    (run,) = (tmp_path / ".gradsleuth").glob("*/run.json")
    theirs = loaded(tmp_path, "probe", str(run.parent), status=0)

    assert "gradsleuth.rules.loop.missing_zero_grad" in ours
    assert not ours & {"torch", "libcst", "chartkick", "jinja2", "gradsleuth.sandbox"}
    assert not theirs & {
        "rich",
        "libcst",
        "chartkick",
        "gradsleuth.rules",
        "gradsleuth.experiments",
    }
