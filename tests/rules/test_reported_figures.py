import io
import sys

import pytest
from watching import SCRIPTS, marked_lines, watch_script

from gradsleuth.judge.apply import code_of
from gradsleuth.rules.graph.monitor_inverted import monitor_inverted
from gradsleuth.rules.remedies import propose
from gradsleuth.rules.rule import NotApplicable
from gradsleuth.source.code import Code
from gradsleuth.source.project import Project

LIGHTNING = """
import lightning as L
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, TensorDataset
from toy import classes

class Net(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(16, 4)
    def training_step(self, batch):
        return F.cross_entropy(self.net(batch[0]), batch[1])
    def validation_step(self, batch):
        logits, y = self.net(batch[0]), batch[1]
        self.log("val_acc", (logits.argmax(1, keepdim={keepdim}) == y).float().mean())  # here
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.05)

torch.manual_seed(0)
x, y, x_val, y_val = classes()
best = ModelCheckpoint({folder!r}, monitor="val_acc", mode={mode!r})  # here
trainer = L.Trainer(max_epochs=2, logger=False, enable_progress_bar=False, callbacks=[best])
loaders = [DataLoader(TensorDataset(*part), 64) for part in ((x, y), (x_val, y_val))]
trainer.fit(Net(), *loaders)
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_faulty", [True, False])
def test_what_lightning_logs_and_monitors(tmp_path, is_faulty):
    mode, script = "min" if is_faulty else "max", tmp_path / "train.py"
    script.write_text(LIGHTNING.format(keepdim=is_faulty, mode=mode, folder=str(tmp_path)))
    watch, crash = watch_script(script)

    assert crash is None
    alarms = [(f.rule, f.line) for f in watch.findings if f.severity != "note"]
    rules = ("accuracy-contradicted", "monitor-inverted")
    assert alarms == list(zip(rules, marked_lines(script), strict=True)) * is_faulty
    assert is_faulty or {watch._finished.checks[rule].status for rule in rules} == {"passed"}
    run = watch._finished.main_run
    for found, mended in zip(watch.findings, ("y.flatten()", 'mode="max"'), strict=False):
        patches = propose(found, run, Project(code_of(run)))
        assert not is_faulty or mended in next(iter(patches)).texts[str(script)]


def test_the_streams_are_left_as_they_were(monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    watch, _ = watch_script(SCRIPTS / "accuracy-contradicted" / "fires_all_pairs.py")
    assert watch.findings
    assert vars(stream) == {}


EVALUATED_ONCE = """
import sys
import torch
import torch.nn.functional as F
from toy import classes

x, y, x_val, y_val = classes()
model = torch.nn.Linear(16, 4)
optimizer, overheard = torch.optim.SGD(model.parameters(), lr=0.1), []
for step in range(120):
    optimizer.zero_grad()
    F.cross_entropy(model(x), y).backward()
    optimizer.step()
    if step == 90:
        with torch.no_grad():
            print("val_acc", (model(x_val).argmax(1) == y_val).float().mean().item())
    overheard += [step] * ("write" in vars(sys.stdout))
assert overheard == [90], overheard
"""


def test_the_output_is_read_only_between_an_evaluation_and_the_next_step(tmp_path):
    (script := tmp_path / "train.py").write_text(EVALUATED_ONCE)
    assert watch_script(script)[1] is None


def test_a_percentage_is_set_against_a_percentage():
    script = SCRIPTS / "accuracy-contradicted" / "fires_divided_by_the_training_rows.py"
    evidence = watch_script(script)[0].findings[0].evidence
    assert evidence["ours"] == pytest.approx(2 * evidence["printed"], rel=0.01)


@pytest.mark.parametrize(
    ("call", "is_inverted"),
    [
        ('ModelCheckpoint(monitor="val_acc")', True),
        ('EarlyStopping(monitor="val/loss", mode="max")', True),
        ('EarlyStopping("val_f1")', True),
        ('TrainingArguments(metric_for_best_model="mae")', True),
        ('TrainingArguments(metric_for_best_model="f1", greater_is_better=False)', True),
        ('ModelCheckpoint(monitor="val_loss")', False),
        ('ModelCheckpoint(monitor="score")', False),
        ('TrainingArguments(metric_for_best_model="eval_loss")', False),
        ('ModelCheckpoint(monitor="val_acc", **options)', None),
        ('ModelCheckpoint(monitor="val_acc", mode=mode)', None),
    ],
)
def test_a_monitor_seeks_what_its_figure_s_name_says(call, is_inverted):
    imports = "from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint\n"
    code = Code({"train.py": f"{imports}from transformers import TrainingArguments\n{call}\n"})
    if is_inverted is None:
        with pytest.raises(NotApplicable):
            list(monitor_inverted.check(None, code))
    else:
        assert [found.line for found in monitor_inverted.check(None, code)] == [3] * is_inverted
