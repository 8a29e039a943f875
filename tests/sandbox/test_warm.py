"""An execution that is forked from the server is the one that a new process would make."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from sandboxed import needs_kernel, state, write
from toy_training import script

from gradsleuth.judge.config import Config
from gradsleuth.rerun.execution import Change
from gradsleuth.rerun.executor import Executor
from gradsleuth.rerun.preload import statements_for

FORKED = "print('gradsleuth.rerun.inside.server' in __import__('sys').modules)"
in_both_shadows = pytest.mark.parametrize("overlay", "10", ids=["overlay", "mirror"])


@pytest.fixture
def executor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(*target, overlay="1", fork="1", **options):
        monkeypatch.setenv("GRADSLEUTH_OVERLAY", overlay)
        monkeypatch.setenv("GRADSLEUTH_FORK", fork)
        return Executor(target, Config(), steps=1000, budget=600, confined=True, **options)

    return make


WITNESS = f"""
import atexit, multiprocessing, os, random, signal, sys, tempfile, threading, time
os.environ["SET_FIRST"] = "1"
import yaml
import helper

def later():
    time.sleep(0.1)
    print("thread")

if __name__ == "__main__":
    {FORKED}
    print(sorted(globals()), __file__, __package__, sys.argv, sys.path, sys.flags, os.getcwd())
    print(helper.RATE, random.random(), sorted(os.environ), len(os.listdir("/proc/self/fd")))
    print(os.path.exists("model.pt"), tempfile.gettempdir() == os.environ.get("TMPDIR", "/tmp"))
    open("model.pt", "w").close()
    if "spawn" in sys.argv:
        worker = multiprocessing.get_context("spawn").Process(target=later)
        worker.start(), worker.join()
    atexit.register(print, "at exit")
    threading.Thread(target=later).start()
    exec(sys.argv[-1])
"""
ENDINGS = ["sys.exit(3)", "sys.exit('why')", "1 / 0", "raise KeyboardInterrupt"]


@needs_kernel
@in_both_shadows
@pytest.mark.parametrize(
    "target",
    [["app/train.py"], pytest.param(["-m", "app.train"], marks=pytest.mark.slow)],
    ids=["file", "module"],
)
def test_a_fork_is_the_same_program(tmp_path, executor, overlay, target):
    write(tmp_path, {"app/train.py": WITNESS, "app/helper.py": "RATE = 9", "helper.py": "RATE = 9"})
    edits = dict.fromkeys(["helper.py", "app/helper.py"], b"RATE = 1")
    changes = [Change(arguments=("spawn", "pass")), Change(edits=edits, arguments=("pass",))]
    changes += [
        Change(arguments=(ending,)) for ending in ENDINGS if target[1:] == [] and overlay == "1"
    ]
    before, seen = state(tmp_path), {}
    for fork in "10":
        with executor(*target, overlay=overlay, fork=fork) as executions:
            done = [executions.execute(change) for change in changes]
        assert {it.stdout.split()[0] for it in done} == {str(fork == "1")}
        seen[fork] = [(it.stdout.splitlines()[1:], it.stderr, it.result.status) for it in done]
    assert seen["1"] == seen["0"]
    assert [lines[1].split()[0] for lines, _, _ in seen["1"][:2]] == ["9", "1"]
    assert all(lines[2] == "False True" for lines, _, _ in seen["1"])
    assert state(tmp_path) == before


@needs_kernel
@in_both_shadows
def test_forks_run_side_by_side_and_each_is_confined(tmp_path, executor, overlay):
    text = f"""
        import contextlib, ctypes, glob, socket, sys, time
        import yaml

        def wait_for(name, there=True):
            deadline = time.monotonic() + 60
            while True:
                with contextlib.suppress(OSError):
                    names = [open(it).read().strip() for it in glob.glob("/proc/[0-9]*/comm")]
                    if (name + "{os.getpid()}" in names) == there:
                        return
                assert time.monotonic() < deadline

        {FORKED}
        ctypes.CDLL(None).truncate(b"{tmp_path}/model.pt", 0)
        open("mine", "x").close()
        try:
            socket.socket()
        except PermissionError:
            print("refused")
        # They share no file, so they meet by the names of their processes.
        for name in sys.argv[1:]:
            name == "b" and wait_for("a")
            ctypes.CDLL(None).prctl(15, f"{{name}}{os.getpid()}".encode())
            wait_for("b") if name == "a" else wait_for("a", there=False)
    """
    write(tmp_path, {"train.py": text, "model.pt": "weights"})
    with executor("train.py", overlay=overlay) as executions, ThreadPoolExecutor(3) as pool:
        executions.execute()
        executions.workers = 2
        changes = [Change(arguments=(name,)) for name in "aab"]
        one, same, other = pool.map(executions.execute, changes)
    assert one is same
    assert [(it.stdout, it.result.status) for it in (one, other)] == [("True\nrefused\n", 0)] * 2
    assert (tmp_path / "model.pt").read_text() == "weights"


LIBRARIES = {
    "starts a thread": "import threading, time\n"
    "threading.Thread(target=time.sleep, args=(99,), daemon=True).start()",
    "imports a module of the script's": "import colorsys",
    "fails": "import not_installed",
}


@pytest.fixture
def library(tmp_path, monkeypatch):
    def install(text):
        write(tmp_path, {"site-packages/library.py": text})
        monkeypatch.syspath_prepend(tmp_path / "site-packages")
        paths = [str(tmp_path / "site-packages"), *filter(None, [os.environ.get("PYTHONPATH")])]
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))

    return install


@needs_kernel
@pytest.mark.parametrize("how", LIBRARIES)
def test_where_a_fork_would_differ_the_script_starts_anew(tmp_path, executor, library, how):
    library(LIBRARIES[how])
    write(tmp_path, {"train.py": f"{FORKED}\nimport library", "colorsys.py": ""})
    with executor("train.py") as executions:
        assert executions.execute().stdout == "False\n"


@needs_kernel
@in_both_shadows
def test_what_a_library_does_on_import_is_confined_and_not_lost(
    tmp_path, executor, library, overlay
):
    library(f"""
        import os
        OFFLINE = os.environ.get("HF_HUB_OFFLINE")
        os.makedirs("{tmp_path}/settings", exist_ok=True)
        print("imported")
    """)
    use = f"open('{tmp_path}/settings/a', 'w'); print(library.OFFLINE)"
    write(tmp_path, {"train.py": f"import library\n{FORKED}\n{use}"})
    with executor("train.py", overlay=overlay) as executions:
        assert executions.execute().stdout.split() == ["imported", "True", "None"]
        assert executions.execute(seed=1).stdout.split() == ["imported", "True", "1"]
    assert not (tmp_path / "settings").exists()


@needs_kernel
def test_in_a_mirror_each_fork_has_a_moved_hub_cache_of_its_own(tmp_path, executor, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    text = f"import os, yaml\nfrom huggingface_hub import constants\n{FORKED}\n"
    write(tmp_path, {"train.py": text + "print(constants.HF_HOME == os.environ['HF_HOME'])"})
    with executor("train.py", overlay="0") as executions:
        assert [executions.execute(seed=seed).stdout for seed in (0, 1)] == ["True\nTrue\n"] * 2


@needs_kernel
def test_a_training_has_the_same_figures_warm_and_cold(tmp_path, executor):
    workers = "num_workers=1, multiprocessing_context='fork'"
    loader = f"list(torch.utils.data.DataLoader(range(4), {workers}))"
    write(tmp_path, {"train.py": script(f"{FORKED}; {loader}", clear="", epochs=3)})
    seen = []
    for fork in "10":
        with executor("train.py", fork=fork) as executions:
            done = executions.execute(seed=1)
        forked, *figures = done.stdout.splitlines()
        assert forked == str(fork == "1")
        seen.append((figures, done.result.steps, done.result.findings, done.result.checks))
    assert seen[0] == seen[1]
    assert [finding.rule for finding in seen[0][2]] == ["missing-zero-grad"]


SETTER = "import os\ndef configure():\n    os.environ.update(A='1')\n"
TORCH, NUMPY = "import torch", "import numpy"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("import os, torch as t\nfrom numpy import a as b", [TORCH, "from numpy import a"]),
        ("import os\nos.environ['A'] = '1'\nimport torch", ["os.environ['A'] = '1'", TORCH]),
        ("import numpy\nos.environ['A'] = sys.argv[1]\nimport torch", [NUMPY]),
        ("import numpy\nif a:\n    os.environ['A'] = '1'\nimport torch", [NUMPY]),
        ("a = os.environ.get('A'), os.environ['B']\nimport torch", [TORCH]),
        ("from setter import configure\nimport numpy\nconfigure()\nimport torch", [NUMPY]),
        ("import numpy\ntry:\n    import sets\nexcept ImportError: pass\nimport torch", [NUMPY]),
        ("try:\n    import missing\nexcept ImportError: pass\nimport torch", [TORCH]),
        ("import numpy, missing, torch", [NUMPY]),
        ("import yaml", [TORCH]),
        ("from package import model", [NUMPY, TORCH]),
        ("sys.path.insert(0, '..')\nimport torch, tqdm, numpy", [TORCH]),
        ("def main():\n    import torch", []),
        ("import torch\nthis is no Python", []),
    ],
)  # fmt: skip
def test_only_what_the_script_would_import_anyway_is_imported_ahead(tmp_path, text, expected):
    files = {"setter.py": SETTER, "sets.py": "os.environ['A'] = '1'", "yaml.py": TORCH}
    files |= {"package/__init__.py": NUMPY, "package/model.py": "from .layers import *"}
    write(tmp_path, {**files, "package/layers.py": TORCH, "train.py": text})
    assert list(statements_for([sys.executable, "train.py"], str(tmp_path), {})) == expected


def test_a_launcher_is_not_forked(tmp_path):
    write(tmp_path, {"train.py": TORCH})
    for command in (["torchrun"], [sys.executable, "-m", "torch.distributed.run"]):
        assert statements_for([*command, "train.py"], str(tmp_path), {}) == ()
