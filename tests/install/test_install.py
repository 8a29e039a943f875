"""The package as users get it: in a clean environment, far from the checkout."""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import toy_training

ROOT = Path(__file__).parents[2]


def call(*command, folder):
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, folder=folder)
    return next(folder.glob("gradsleuth-*.whl"))


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_installs_beside_the_users_torch_and_every_command_works(source, tmp_path):
    (project := tmp_path / "project").mkdir()
    (script := project / "train.py").write_text(toy_training.script(clear="pass"))
    call(sys.executable, "-m", "venv", "environment", folder=tmp_path)
    programs = tmp_path / "environment" / ("Scripts" if os.name == "nt" else "bin")
    torch = f"torch=={version('torch').partition('+')[0]}"
    # Compiling all of torch would take longer than the rest of the test.
    call(programs / "pip", "install", "--no-compile", torch, folder=tmp_path)
    before = call(programs / "pip", "freeze", folder=tmp_path).splitlines()
    call(programs / "pip", "install", "--no-compile", source(tmp_path), folder=tmp_path)
    assert set(before) <= set(call(programs / "pip", "freeze", folder=tmp_path).splitlines())

    def findings(command, *arguments):
        call(programs / "gradsleuth", command, "--json", "result.json", *arguments, folder=project)
        result = json.loads((project / "result.json").read_text())
        assert result["steps"] == 200
        return [(f["rule"], f["verdict"]) for f in result["findings"] if f["severity"] != "note"]

    assert findings("run", script) == [("missing-zero-grad", "untested")]
    assert findings("report", "--html", "report.html") == [("missing-zero-grad", "untested")]
    page = (project / "report.html").read_text(encoding="utf-8")
    assert "missing-zero-grad" in page
    assert "Plotly" in page
    assert findings("diagnose", "--allow-unconfined", script) == [
        ("missing-zero-grad", "confirmed")
    ]
    findings("fix", "--allow-unconfined", "--write", script)
    assert "optimizer.zero_grad()" in script.read_text()
