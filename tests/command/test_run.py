"""`gradsleuth run`, in real processes. Scripts leave torch out where they can, for speed."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest
from launching import finish, sleuth, start

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and a pty")

TRAINING = """\
import torch
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
def step(clear=True):
    if clear:
        optimizer.zero_grad()
    x = torch.randn(8, 4)
    torch.nn.functional.mse_loss(model(x), x[:, :1]).backward()
    optimizer.step()
"""


def write(folder, **files):
    for name, text in files.items():
        (path := folder / f"{name.replace('__', '/')}.py").parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(text))


def run(folder, command, stdin="", env=()):
    return subprocess.run(
        [sys.executable, *command],
        cwd=folder,
        input=stdin,
        env={**os.environ, **dict(env)},
        capture_output=True,
        text=True,
        timeout=300,
    )


def unwrapped(text):
    return " ".join(text.split())


def both(folder, *target, **options):
    return run(folder, target, **options), run(
        folder, ["-m", "gradsleuth", "run", *target], **options
    )


SURROUNDINGS = """\
import atexit, sys
import sibling
atexit.register(print, "at exit")
print(sys.argv, __name__, __file__, __package__, sibling.__file__, sys.path, input())
print(getattr(sys.modules.get("sitecustomize"), "THEIRS", None), sys.flags)
sys.exit(7)
"""


@pytest.mark.parametrize("target", [["app/train.py"], ["-m", "train"]], ids=["script", "module"])
def test_a_script_finds_its_surroundings_as_under_python(tmp_path, target):
    write(tmp_path, app__train=SURROUNDINGS, app__sibling="", app__sitecustomize="THEIRS = 1")
    arguments = ["--json", "-v", "--", "-m", "a b"]
    options = {"stdin": "typed\n", "env": {"PYTHONPATH": str(tmp_path / "app")}}
    plain, watched = both(tmp_path, *target, *arguments, **options)

    assert "typed\n1 " in plain.stdout
    assert (watched.stdout, watched.returncode) == (plain.stdout, 7)


def test_pdb_works_and_a_traceback_is_untouched_with_its_cause_after_it(tmp_path):
    crash = (
        "torch.nn.functional.binary_cross_entropy(model(torch.ones(2, 4)) + 9, torch.ones(2, 1))"
    )
    write(tmp_path, train=f"{TRAINING}breakpoint()\n{crash}\n")
    plain, watched = both(tmp_path, "train.py", stdin="p model.in_features\nc\n")

    assert "(Pdb) 4" in plain.stdout and "Traceback" in plain.stderr
    assert (watched.stdout, watched.returncode) == (plain.stdout, plain.returncode)
    assert watched.stderr.startswith(plain.stderr)
    assert "error[logits-as-probabilities]" in watched.stderr.removeprefix(plain.stderr)


@posix
def test_the_script_has_the_terminal_and_gets_ctrl_c_once(tmp_path):
    import pty

    write(
        tmp_path,
        train="""\
        import signal, sys, time
        got = []
        signal.signal(signal.SIGINT, lambda *_: got.append(1))
        print("ready", [stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr)])
        while not got:
            time.sleep(0.01)
        time.sleep(1)
        print("interrupts", len(got))
        """,
    )
    ours, theirs = pty.openpty()
    take_terminal = "import os, sys; os.login_tty(0); os.execv(sys.executable, sys.argv[1:])"
    command = [
        sys.executable,
        "-c",
        take_terminal,
        sys.executable,
        "-m",
        "gradsleuth",
        "run",
        "train.py",
    ]
    with (
        subprocess.Popen(command, cwd=tmp_path, stdin=theirs) as process,
        open(ours, "r+b", 0) as tty,
    ):
        assert b"[True, True, True]" in tty.readline()
        # The launcher installs its handlers just after it has started the script.
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1)
        tty.write(b"\x03")
        assert b"interrupts 1" in tty.readline()
        assert process.wait(60) == 0
    os.close(theirs)


def test_training_in_a_spawned_child_is_seen(tmp_path):
    write(
        tmp_path,
        work=f"{TRAINING}for _ in range(12):\n    step(clear=False)\n",
        train="""\
        import importlib, multiprocessing
        if __name__ == "__main__":
            context = multiprocessing.get_context("spawn")
            (child := context.Process(target=importlib.import_module, args=["work"])).start()
            child.join()
        """,
    )
    done = sleuth(tmp_path, "run", "--fail-on", "error", "train.py")
    assert (done.status, done.report["steps"], done.found) == (1, 12, [("missing-zero-grad", 9)])


SAVING = f"""\
{TRAINING}import atexit, signal, sys
def save(*_):
    open("model.pt", "w").write("half-trained")
atexit.register(save)
signal.signal(signal.SIGTERM, save)
sys.stderr.write("progress 50%")
try:
    while True:
        step(clear=False)
finally:
    save()
"""


@pytest.mark.parametrize(("flags", "status"), [("--steps=30", 0), ("--stop-on=error", 1)])
def test_a_stopped_run_reports_and_saves_nothing(tmp_path, flags, status):
    write(tmp_path, train=SAVING)
    (tmp_path / "model.pt").write_text("good")
    done = sleuth(tmp_path, "run", flags, "train.py")

    assert (tmp_path / "model.pt").read_text() == "good"
    assert (done.status, done.found[0]) == (status, ("missing-zero-grad", 9))
    assert "cut short" in done.report["skipped"]["lr-too-low"]
    if status:
        assert done.stderr.count("progress 50%\ngradsleuth: error[missing-zero-grad]") == 1
        assert done.stderr.count("gradsleuth: error") == 1
    else:
        assert done.report["steps"] == 30


def test_a_project_with_yaml_settings_and_a_resume_gets_its_finding_in_the_right_file(tmp_path):
    (tmp_path / "settings.yaml").write_text("width: 32\nlr: 0.01\nepochs: 3\n")
    write(
        tmp_path,
        nets__classifier="""\
        from torch import nn
        class Classifier(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.layers = nn.Sequential(nn.Linear(16, width), nn.ReLU(), nn.Linear(width, 4))
            def forward(self, x):
                return self.layers(x).softmax(-1)
        """,
        engine="""\
        import torch
        def epoch(model, optimizer, x, y):
            for rows in torch.randperm(len(x)).split(32):
                optimizer.zero_grad()
                torch.nn.CrossEntropyLoss()(model(x[rows]), y[rows]).backward()
                optimizer.step()
        """,
        train="""\
        import os, torch, yaml, toy, engine
        from nets.classifier import Classifier
        settings = yaml.safe_load(open("settings.yaml"))
        for session in range(2):
            model = Classifier(settings["width"])
            optimizer = torch.optim.Adam(model.parameters(), settings["lr"])
            if os.path.exists("last.pt"):
                for thing, state in zip((model, optimizer), torch.load("last.pt")):
                    thing.load_state_dict(state)
            for _ in range(settings["epochs"]):
                engine.epoch(model, optimizer, *toy.classes()[:2])
                torch.save([model.state_dict(), optimizer.state_dict()], "last.pt")
        """,
    )
    done = sleuth(tmp_path, "run", "-v", "train.py")

    [finding] = done.report["findings"]
    assert (finding["rule"], finding["line"]) == ("double-softmax", 7)
    assert finding["file"] == os.path.join("nets", "classifier.py")
    assert [(span["file"], span["line"]) for span in finding["related"]] == [("engine.py", 5)]
    for part in (
        "a constant prediction scores 1.",
        "class counts",
        "layers.0.weight",
        "676 in the",
    ):
        assert part in unwrapped(done.stderr)
    assert (tmp_path / ".gradsleuth" / ".gitignore").read_text() == "*\n"
    again = finish(start(tmp_path, "-m", "gradsleuth", "report"))
    assert "error[double-softmax]" in again.stdout


@posix
def test_an_illegal_instruction_is_explained_and_passed_on(tmp_path):
    write(tmp_path, train="import signal\nsignal.raise_signal(signal.SIGILL)\n")
    done = sleuth(tmp_path, "run", "train.py")
    assert (done.status, done.found) == (-signal.SIGILL, [("cpu-build-mismatch", None)])


@pytest.mark.parametrize(
    ("target", "script", "status", "message"),
    [
        (["absent.py"], "", 2, "cannot run absent.py: there is no such file"),
        (["--select", "lop", "train.py"], "", 2, "Did you mean `loop`?"),
        (["--json", "train.py", "train.py"], "", 2, "will not write a report over train.py"),
        (["train.py"], "def f(:\n", 1, "syntax error in train.py, line 1"),
        (["train.py"], "a = 1\0\n", 1, "syntax error in train.py: source code"),
        (["train.py"], "", 0, "the script did not import torch"),
        (["--fail-on", "error", "train.py"], "", 1, "No training was seen"),
        ([sys.executable, "-I", "train.py"], "", 0, "no Python that it started loaded gradsleuth"),
    ],
)
def test_bad_input_gets_one_clear_message(tmp_path, target, script, status, message):
    write(tmp_path, train=script)
    done = run(tmp_path, ["-m", "gradsleuth", "run", *target])
    _, ours = unwrapped(done.stderr).split("gradsleuth: ")
    assert message in ours and done.returncode == status


def test_a_python_without_gradsleuth_still_runs_the_script(tmp_path):
    run(tmp_path, ["-m", "venv", "--without-pip", "bare"])
    python = tmp_path / "bare" / ("Scripts" if os.name == "nt" else "bin") / "python"
    done = run(tmp_path, ["-m", "gradsleuth", "run", python, "-c", "print('ran')"])
    assert (done.stdout, done.returncode) == ("ran\n", 0)
    assert "could not load gradsleuth" in unwrapped(done.stderr)


def test_a_missing_torch_is_named(tmp_path, monkeypatch):
    from gradsleuth.launch.silence import why_no_training

    (tmp_path / "started").write_text(sys.executable)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "has no torch" in why_no_training(tmp_path, [sys.executable, "train.py"], 1)
