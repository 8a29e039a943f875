"""The package as users get it: in a clean environment, far from the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
from importlib.metadata import version
from pathlib import Path

import pytest
import toy_training
from sandboxed import needs_kernel

ROOT = Path(__file__).parents[2]


def call(*command, folder):
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, folder=ROOT)
    return next(folder.glob("gradsleuth-*.whl"))


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    return f"git+{ROOT.as_uri()}"


def new_environment(folder, *options):
    call(sys.executable, "-m", "venv", *options, "environment", folder=folder)
    return folder / "environment" / ("Scripts" if os.name == "nt" else "bin")


def assert_every_command_works(programs, folder, *options):
    (project := folder / "project").mkdir()
    (script := project / "train.py").write_text(toy_training.script(clear="pass"))
    home = "import gradsleuth; print(gradsleuth.__file__)"
    assert Path(call(programs / "python", "-c", home, folder=project)).is_relative_to(folder)

    def findings(command, *arguments):
        call(programs / "gradsleuth", command, "--json", "result.json", *arguments, folder=project)
        result = json.loads((project / "result.json").read_text())
        assert result["steps"] == 200
        return [(f["rule"], f["verdict"]) for f in result["findings"] if f["severity"] != "note"]

    assert findings("run", script) == [("missing-zero-grad", "untested")]
    assert findings("report", "--html", "report.html") == [("missing-zero-grad", "untested")]
    page = (project / "report.html").read_text(encoding="utf-8")
    assert "missing-zero-grad" in page
    assert "Chart.js v" in page
    assert findings("diagnose", *options, script) == [("missing-zero-grad", "confirmed")]
    findings("fix", *options, "--write", script)
    assert "optimizer.zero_grad()" in script.read_text()


@needs_kernel
def test_every_command_of_the_wheel_works_and_diagnose_and_fix_do_so_confined(tmp_path):
    programs = new_environment(tmp_path, "--without-pip")
    pip = (sys.executable, "-m", "pip", "--python", programs / "python")
    call(*pip, "install", "--no-deps", "--no-index", wheel(tmp_path), folder=tmp_path)
    # The dependencies are borrowed. Python does not follow the .pth files in a borrowed folder, so
    # the editable checkout stays out.
    (packages,) = programs.parent.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    assert_every_command_works(programs, tmp_path)
    # pytest treats the package of an installed plugin as it does no editable one.
    (suite := tmp_path / "test_it.py").write_text("def test_it(): pass")
    strict = ("-m", "pytest", "-Werror::pytest.PytestWarning", suite)
    assert "1 passed in" in call(programs / "gradsleuth", "run", *strict, folder=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_installs_beside_the_users_torch_and_every_command_works(source, tmp_path):
    programs = new_environment(tmp_path)
    torch = f"torch=={version('torch').partition('+')[0]}"
    # Compiling all of torch would take longer than the rest of the test.
    call(programs / "pip", "install", "--no-compile", torch, folder=tmp_path)
    before = call(programs / "pip", "freeze", folder=tmp_path).splitlines()
    call(programs / "pip", "install", "--no-compile", source(tmp_path), folder=tmp_path)

    assert set(before) <= set(call(programs / "pip", "freeze", folder=tmp_path).splitlines())
    assert_every_command_works(programs, tmp_path, "--allow-unconfined")
