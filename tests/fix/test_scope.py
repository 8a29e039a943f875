"""A patch changes what its finding is about, and nothing that was set or used elsewhere."""

import subprocess

import pytest
from toy_training import script
from watching import watch_script

from gradsleuth.diagnose.fix_report import diff_of, folder_to_apply_in, for_terminal
from gradsleuth.judge.apply import code_of
from gradsleuth.rules.remedies import propose
from gradsleuth.rules.repairs.pipelines import missing_scaling
from gradsleuth.source.code import Code
from gradsleuth.source.patch import Patch, patch_of
from gradsleuth.source.project import Project

OPTIMIZER = "torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)"


def patches(folder, text, rule):
    (path := folder / "train.py").write_text(text)
    result = watch_script(path)[0]._finished
    finding, run = result.findings[0], result.main_run
    assert finding.rule == rule
    return list(propose(finding, run, Project(code_of(run))))


@pytest.mark.parametrize(
    "built",
    [
        "torch.optim.Adam(model.parameters(), **settings)",
        "torch.optim.Adam(model.parameters(), settings['lr'] * 1)",
        "partial(torch.optim.Adam, **settings)(model.parameters())",
    ],
)
def test_a_rate_from_a_file_is_changed_there(built, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "conf").mkdir()
    (path := tmp_path / "conf" / "optim.toml").write_text("lr = 3.0  # tuned\n")
    before = """
import pathlib, tomllib
from functools import partial
torch.manual_seed(0)
settings = tomllib.loads(next(pathlib.Path("conf").iterdir()).read_text())
"""
    found = patches(tmp_path, script(before).replace(OPTIMIZER, built), "lr-too-high")
    assert found[0].texts == {str(path): "lr = 0.001  # tuned\n"}


def test_a_rate_from_the_environment_gets_no_edit_and_no_way_round(tmp_path, monkeypatch):
    monkeypatch.setenv("RATE", "3")
    built = "torch.optim.Adam(model.parameters(), float(os.environ['RATE']))"
    text = script("import os\ntorch.manual_seed(0)").replace(OPTIMIZER, built)
    [patch] = patches(tmp_path, text, "lr-too-high")
    assert "`RATE=3` is set in the environment" in patch.declined and not patch.texts


def test_a_model_that_never_ran_is_left_alone(tmp_path):
    model = """
class {}(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 4))
        for layer in self[0], self[2]:
            nn.init.normal_(layer.weight, std=30)
            nn.init.zeros_(layer.bias)
"""
    used, unused = model.format("Used"), model.format("Unused")
    text = script(used + unused).replace("x = torch", "torch.manual_seed(0)\nx = torch")
    text = text.replace("optimizer = ", "model = Used()\noptimizer = ")
    [mended] = patches(tmp_path, text, "init-too-large")[0].texts.values()
    assert unused in mended
    assert used not in mended


TRANSFORMS = """
train = T.Compose([
    T.RandomResizedCrop(32, scale=(0.8, 1.0)),
    T.RandomScale(2),
    T.ToTensor(),
    T.Normalize(mean, std),
])
def held_out():
    val = T.Compose({})
"""


@pytest.mark.parametrize(
    ("steps", "mended"),
    [
        ("[T.Resize(32), T.ToTensor()]", "[T.Resize(32), T.ToTensor(), T.Normalize(mean, std)]"),
        (
            "[\n        T.Resize(32),  # as in use\n        T.ToTensor()  # to 0..1\n    ]",
            "[\n        T.Resize(32),  # as in use\n        T.ToTensor(),  # to 0..1\n"
            "        T.Normalize(mean, std),\n    ]",
        ),
        ("[T.ToTensor(), T.Normalize(0, 1)]", None),
    ],
)
def test_validation_gets_the_scaling_and_no_augmentation(steps, mended):
    project = Project(Code({"data.py": TRANSFORMS.format(steps)}))
    texts = [patch_of(edit).texts["data.py"] for edit in missing_scaling(project)]
    assert texts == ([TRANSFORMS.format(mended)] if mended else [])


def test_git_applies_the_diff_of_a_file_outside_the_working_directory(tmp_path):
    (root := tmp_path / "runs").mkdir()
    (path := tmp_path / "model.py").write_text("a = 1\n")
    patch = Patch("", {str(path): "a = 2\n"}, {str(path): "a = 1\n"})
    folder = folder_to_apply_in(patch, str(root))
    subprocess.run(["git", "apply"], input=diff_of(patch, str(root)), cwd=folder, check=True)
    assert path.read_text() == "a = 2\n"


def test_a_terminal_is_shown_the_control_characters_of_a_diff():
    diff = "+\tx = 1  # \x1b[2K\b\u202e é\r\n-\ry\n".encode() + b" \x9b\n"
    assert for_terminal(diff).decode() == "+\tx = 1  # \\x1b[2K\\x08\\u202e é\n-\\ry\n \\x9b\n"
