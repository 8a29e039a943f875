"""A finding about a value marks the place where that was set."""

import json
import sys
from dataclasses import replace

import pytest
from sandboxed import write
from toy_training import script
from watching import SCRIPTS, watch_script

from gradsleuth.findings import COMMAND_LINE
from gradsleuth.judge.apply import code_of
from gradsleuth.report.html.page import render_page
from gradsleuth.report.one_line import concise
from gradsleuth.report.places import pieces
from gradsleuth.report.sarif import render_sarif
from gradsleuth.rules.remedies import propose
from gradsleuth.source.project import Project
from gradsleuth.trace.settings import Settings

OPTIMIZER = "torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)"
OPTIONS = """import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=3.0)
parser.add_argument("--note")
c = parser.parse_args()
"""
FIELDS = "from dataclasses import dataclass\n@dataclass\nclass Config:\n    lr: float = 3.0\n"
YAML = "import types, yaml\nc = types.SimpleNamespace(**yaml.safe_load(open('c.yaml')))"


@pytest.fixture
def watched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def watch(text, files=(), arguments=()):
        write(tmp_path, {"train.py": text, **dict(files)})
        monkeypatch.setattr(sys, "argv", ["train.py", *arguments])
        done, crash = watch_script(tmp_path / "train.py")
        assert crash is None
        return done._finished

    yield watch
    sys.modules.pop("my_config", None)


def training(before, comment=""):
    built = f"torch.optim.Adam(model.parameters(), lr=c.lr){comment}"
    return script(f"{before}\ntorch.manual_seed(0)", epochs=4).replace(OPTIMIZER, built)


def place(span, result):
    return span.file.removeprefix(f"{result.root}/"), "|".join(pieces(span, result)).strip()


@pytest.mark.parametrize(
    ("before", "files", "arguments", "file", "marked"),
    [
        (OPTIONS, {}, [], "train.py", 'parser.add_argument("--lr", type=float, default=|3.0|)'),
        (OPTIONS, {}, ["--note", "a", "--lr", "2"], COMMAND_LINE, "--lr |2|"),
        (f"{FIELDS}c = Config()", {}, [], "train.py", "lr: float = |3.0|"),
        ("import my_config as c", {"my_config.py": "lr = 3.0"}, [], "my_config.py", "lr = |3.0|"),
        (YAML, {"c.yaml": "{a: é b, lr: 3.0} # é"}, [], "c.yaml", "{a: ***, lr: |3.0|} # é"),
    ],
)
def test_the_place_is_marked_and_the_acting_line_is_related(
    before, files, arguments, file, marked, watched
):
    result = watched(training(before), files, arguments)
    [finding] = result.findings
    assert (finding.rule, place(finding.span, result)) == ("lr-too-high", (file, marked))
    assert place(finding.related[0], result)[1].endswith("lr=|c.lr|)")


@pytest.mark.parametrize(
    ("name", "old", "new", "value", "mended"),
    [
        ("batch-too-small/fires_batchnorm_on_pairs", "batch_size=2", "batch_size=c.it", "2", "32"),
        ("plateau-wrong-mode/fires_loss_in_max_mode", 'mode="max"', "mode=c.it", "max", "min"),
    ],
)
def test_any_rule_whose_edit_sets_a_value_follows_it(
    name, old, new, value, mended, watched, tmp_path
):
    text = (SCRIPTS / f"{name}.py").read_text()
    assert old in text
    result = watched(f"{YAML}\n{text.replace(old, new)}", {"c.yaml": f"it: {value}"})
    finding, run = result.findings[0], result.main_run
    assert place(finding.span, result) == ("c.yaml", f"it: |{value}|")
    patch = next(propose(finding, run, Project(code_of(run))))
    assert patch.texts == {str(tmp_path / "c.yaml"): f"it: {mended}\n"}


def test_a_constant_of_the_script_keeps_the_acting_line(watched):
    result = watched(training("RATE = 3.0").replace("c.lr", "RATE"), arguments=["--fast"])
    assert place(result.findings[0].span, result)[1].endswith("lr=|RATE|)")


@pytest.mark.parametrize("in_file", [False, True])
def test_a_comment_hides_it_in_either_place(in_file, watched):
    comment = "  # gradsleuth: ignore[lr-too-high]"
    files = {"c.yaml": "lr: 3.0" + comment * in_file}
    result = watched(training(YAML, comment * (not in_file)), files)
    assert (result.findings, result.hidden) == ((), 1)


def test_tools_that_open_files_get_the_acting_line_and_no_other_argument(watched):
    result = watched(training(OPTIONS), arguments=["--note=private", "--lr=2"])
    result = replace(result, command=("train.py", "--note=private", "--lr=2"))
    [line] = concise(result)
    assert line.startswith("train.py:") and "(set by `--lr=2`)" in line
    [found] = json.loads(render_sarif(result, {}))["runs"][0]["results"]
    assert found["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "train.py"
    assert "note=private" not in render_page(result, [""])


HYDRA = """import hydra
@hydra.main(config_path={folder!r}, config_name="config", version_base="1.3")
def main(c):
{body}
main()
"""


@pytest.mark.parametrize(
    ("config", "arguments", "file"),
    [
        ("defaults: [{optim: adam}, _self_]", [], "conf/optim/adam.yaml"),
        ("defaults: [{optim: adam}, _self_]", ["optim=other"], "conf/optim/other.yaml"),
        ("defaults: [{optim: adam}, _self_]\noptim: {lr: 3.0}", [], "conf/config.yaml"),
        ("defaults: [_self_, {optim: adam}]\noptim: {lr: 3.0}", [], "conf/optim/adam.yaml"),
        ("defaults: [{optim: adam}, _self_]", ["+trial=hot"], "conf/trial/hot.yaml"),
        ("defaults: [{optim: adam}, _self_]", ["optim.lr=3.0"], COMMAND_LINE),
    ],
)
def test_under_hydra_it_is_the_place_that_won(config, arguments, file, watched, tmp_path):
    built = "hydra.utils.instantiate(c.optim, params=model.parameters())"
    body = script("torch.manual_seed(0)", epochs=4).replace(OPTIMIZER, built)
    text = HYDRA.format(folder=str(tmp_path / "conf"), body=body.replace("\n", "\n    "))
    adam = "_target_: torch.optim.Adam\nlr: 3.0"
    files = {
        "conf/config.yaml": config,
        "conf/optim/adam.yaml": adam,
        "conf/optim/other.yaml": adam,
        "conf/trial/hot.yaml": "# @package _global_\noptim:\n  lr: 3.0",
    }
    quiet = ["hydra/job_logging=none", "hydra/hydra_logging=none"]
    try:
        result = watched(text, files, [*arguments, *quiet])
    finally:
        sys.modules["hydra.core.hydra_config"].HydraConfig.instance().cfg = None
    assert place(result.findings[0].span, result)[0] == file


def test_the_settings_are_saved_without_secrets_or_examples(watched):
    config = """
lr: 0.01  # password: hunter2
wandb: {api_key: hunter2, project: digits}
data: postgres://me:hunter2@db/rows
prompt: |
  a line of hunter2
"""
    before = YAML + "\ndel c.prompt\nbatch = {'text': 'hunter2'}\nimport my_config"
    files = {"c.yaml": config, "my_config.py": "HF_TOKEN = 'hunter2'"}
    result = watched(training(before), files, ["--hf-token", "hunter2"])
    [settings] = result.main_run.all(Settings)
    assert {s.name: s.value for s in settings.values} == {"lr": 0.01, "wandb.project": "digits"}
    assert settings.files and "hunter2" not in repr(settings)
