from types import SimpleNamespace

import pytest
from reporting import FILE, HOSTILE, MODEL, SECRET, SETUP, STALE_LOOP, gradsleuth

from gradsleuth.cli import main

OUTPUTS = ("--json", "r.json", "--sarif", "r.sarif", "--html", "r.html", "--tensorboard", "board")


def _launch(folder, name, text, *command):
    (folder / name).write_text(text, encoding="utf-8")
    done = gradsleuth(folder, *command, *OUTPUTS, name, f"--token={SECRET}", API_KEY=SECRET)
    return SimpleNamespace(folder=folder, status=done.returncode, stderr=done.stderr)


@pytest.fixture(scope="session")
def crashed(tmp_path_factory):
    """`run` with every output, from a subfolder of a checkout, on a script full of markup."""
    checkout = tmp_path_factory.mktemp("checkout")
    for name in (".git", "models"):
        (checkout / name).mkdir()
    return _launch(checkout / "models", FILE, HOSTILE, "run")


@pytest.fixture(scope="session")
def diagnosed(tmp_path_factory):
    """`diagnose` with every output, on a loop that never clears its gradients."""
    command = ("diagnose", "--allow-unconfined", "--output-format", "concise")
    folder = tmp_path_factory.mktemp("diagnosed")
    return _launch(folder, "train.py", SETUP + MODEL + STALE_LOOP, *command)


@pytest.fixture(scope="session")
def fixed(tmp_path_factory):
    """`fix` with every output, on the same loop."""
    command = ("fix", "--allow-unconfined", "--write", "--output-format", "github")
    folder = tmp_path_factory.mktemp("fixed")
    return _launch(folder, "train.py", SETUP + MODEL + STALE_LOOP, *command)


@pytest.fixture
def report(monkeypatch, capsys):
    """Runs `gradsleuth report` in a folder, and gives its status, stdout and stderr."""

    def run(folder, *arguments):
        monkeypatch.chdir(folder)
        return main(["report", *map(str, arguments)]), *capsys.readouterr()

    monkeypatch.delenv("COLUMNS", raising=False)
    return run
