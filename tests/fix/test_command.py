import codecs
import json
import re
import subprocess
import sys

import pytest
from sandboxed import state, write
from toy_training import script

from gradsleuth.cli import fix, main

SEED = "torch.manual_seed(0)"
# Gradients that are never cleared make up for a rate that is far too low.
TWO_WRONGS = script(SEED, clear="pass", each_epoch="pass").replace(
    "lr=0.1, momentum=0.9", "lr=RATE"
)


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def run_fix(project, files, *options):
    write(project, files if isinstance(files, dict) else {"train.py": files})
    command = [sys.executable, "-m", "gradsleuth", "fix", "--allow-unconfined", "--budget", "900"]
    done = subprocess.run(
        [*command, "--json", "../out.json", *options, "train.py"],
        cwd=project,
        capture_output=True,
        timeout=1000,
    )
    return done, json.loads((project.parent / "out.json").read_text())["fix"]


def rules(entries):
    return [entry["rule"] for entry in entries]


def test_the_diff_is_all_of_stdout_and_git_applies_it(project):
    text = script(f"{SEED}  # café", clear="").replace("    ", "\t").rstrip()
    saved = codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()

    done, result = run_fix(project, saved)

    assert done.returncode == 0
    assert (project / "train.py").read_bytes() == saved
    subprocess.run(["git", "apply"], input=done.stdout, cwd=project, check=True)
    mended = saved.replace(b"\t\tloss.b", b"\t\toptimizer.zero_grad()\r\n\t\tloss.b")
    assert (project / "train.py").read_bytes() == mended
    [edit] = result["edits"]
    assert (edit["rule"], edit["outcome"]) == ("missing-zero-grad", "better")
    assert edit["proof"]["after"] < edit["proof"]["before"]


def test_a_correct_script_is_untouched_and_executed_once(project):
    write(project, {"train.py": script(SEED)})
    before = state(project / "train.py")

    done, result = run_fix(project, {}, "--write")

    assert (done.returncode, done.stdout, result["edits"]) == (0, b"", [])
    assert b"re-running" not in done.stderr
    assert state(project / "train.py") == before


@pytest.mark.slow
def test_a_hidden_mistake_is_mended_too_in_the_file_where_it_lives(project):
    files = {"train.py": f"from settings import RATE\n{TWO_WRONGS}", "settings.py": "RATE = 3e-4\n"}

    _, result = run_fix(project, files, "--write")

    assert rules(result["edits"]) == ["missing-zero-grad", "lr-too-low"]
    assert "zero_grad" in (project / "train.py").read_text()
    assert float((project / "settings.py").read_text().split("=")[1]) >= 0.01
    assert {
        name: (project / copy).read_text() for name, copy in result["originals"].items()
    } == files


@pytest.mark.slow
def test_an_edit_that_silences_the_rule_and_harms_the_training_is_not_made(project):
    text = TWO_WRONGS.replace("RATE", "1e-3")

    done, result = run_fix(project, text, "--write", "--select", "missing-zero-grad")

    assert (done.stdout, (project / "train.py").read_text()) == (b"", text)
    [left] = result["left"]
    assert "training got worse" in left["why"]
    assert "zero_grad" in left["help"]


@pytest.mark.slow
def test_a_file_that_changed_during_the_run_is_not_written(project, monkeypatch, capsys):
    write(project, {"train.py": script(SEED, clear="")})
    search = fix.fix

    def search_while_the_user_types(*arguments):
        outcome = search(*arguments)
        (project / "train.py").write_text("mine()\n")
        return outcome

    monkeypatch.chdir(project)
    monkeypatch.setattr(fix, "fix", search_while_the_user_types)

    assert main(["fix", "--allow-unconfined", "--write", "train.py"]) == 2
    assert "train.py has changed since the run" in capsys.readouterr().err
    assert (project / "train.py").read_text() == "mine()\n"


LIGHTNING = """
import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

class Module(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4))

    def training_step(self, batch, index):
        loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        nn.utils.clip_grad_norm_(self.parameters(), 2.0)
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.01)
        cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=120)
        return {"optimizer": optimizer, "lr_scheduler": cycle}

torch.manual_seed(0)
x = torch.randn(600, 8)
loader = DataLoader(TensorDataset(x, x[:, :4].argmax(1)), 30, shuffle=True)
L.Trainer(max_epochs=6, accelerator="cpu", logger=False).fit(Module(), loader)
"""


@pytest.mark.slow
def test_lightning_is_mended_in_its_own_terms(project):
    _, result = run_fix(project, LIGHTNING, "--write")

    mended = (project / "train.py").read_text()
    assert sorted(rules(result["edits"])) == ["clipping-ineffective", "scheduler-too-slow"]
    assert '"lr_scheduler": {"scheduler": cycle, "interval": "step"}' in mended
    assert "gradient_clip_val=2.0" in mended and "clip_grad_norm_" not in mended


TRAINER = """
import torch
from torch import nn
from transformers import Trainer, TrainingArguments

class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4))

    def forward(self, features, labels):
        logits = self.net(features)
        return {"loss": nn.functional.cross_entropy(logits, labels), "logits": logits}

torch.manual_seed(0)
rows = [{"features": row, "labels": int(row[:4].argmax())} for row in torch.randn(640, 8)]
arguments = TrainingArguments(
    "out",
    learning_rate=1e-6,
    num_train_epochs=6,
    per_device_train_batch_size=32,
    report_to=[],
    use_cpu=True,
)
Trainer(Classifier(), arguments, train_dataset=rows).train()
"""


@pytest.mark.slow
def test_a_trainers_rate_is_set_in_its_arguments(project):
    _, result = run_fix(project, TRAINER, "--write")

    lines = zip(TRAINER.split("\n"), (project / "train.py").read_text().split("\n"), strict=True)
    [changed] = [new for old, new in lines if old != new]
    assert rules(result["edits"]) == ["lr-too-low"]
    assert float(changed.removeprefix("    learning_rate=").rstrip(",")) >= 1e-3
    assert not (project / "out").exists()


@pytest.mark.slow
def test_a_file_is_written_and_an_argument_is_corrected(project, monkeypatch, capfd):
    before = f"{SEED}\nimport sys, yaml\nconfig = yaml.safe_load(open('c.yaml'))"
    before += "\nconfig |= {k: float(v) for k, v in (w.split('=') for w in sys.argv[1:])}"
    text = script(before).replace("lr=0.1", "lr=config['lr']")
    write(project, {"train.py": text.encode(), "c.yaml": "lr: 30.0  # tuned\n"})
    monkeypatch.chdir(project)
    options = ["fix", "--allow-unconfined", "--budget", "900", "--write", "--json", "../out.json"]

    assert main([*options, "train.py", "lr=20"]) == 0
    result = json.loads((project.parent / "out.json").read_text())
    assert result["findings"][0]["verdict"] == "confirmed"
    assert result["fix"]["command"].startswith("python train.py lr=0.")
    shown = capfd.readouterr()
    assert shown.out == "" and result["fix"]["command"] in shown.err

    assert main([*options, "train.py"]) == 0
    assert re.fullmatch(r"lr: 0\.\d+  # tuned\n", (project / "c.yaml").read_text())
    assert (project / "train.py").read_text() == text
