"""A project of several files, whose loop and whose batches a framework handles."""

import pytest
from tracing import trace_script

pytestmark = pytest.mark.slow
TRANSFORMS = """\
import torch

class Compose:
    def __init__(self, steps):
        self.steps = steps
    def __call__(self, row):
        for step in self.steps:
            row = step(row)
        return row

class ToTensor:
    def __call__(self, row):
        return torch.tensor(row)

class Normalize:
    def __init__(self, mean):
        self.mean = mean
    def __call__(self, row):
        return row - self.mean

class RandomNoise:
    def __call__(self, row):
        return row + 0.1 * torch.randn_like(row)
"""
DATA = """\
import random

import lightning as L
import transforms as T
from torch.utils.data import DataLoader, Dataset

class Rows(Dataset):
    def __init__(self, names, transform):
        self.transform = transform
        self.rows = [
            {"label": name, "values": [random.gauss(5 + 3 * (name == n), 1) for n in "abcd"]}
            for name in names
        ]
        classes = sorted({row["label"] for row in self.rows})
        self.numbers = {name: i for i, name in enumerate(classes)}
    def __len__(self):
        return len(self.rows)
    def __getitem__(self, i):
        row = self.rows[i]
        return self.transform(row["values"]), self.numbers[row["label"]]

class Data(L.LightningDataModule):
    def setup(self, stage=None):
        train_tf = T.Compose([T.ToTensor(), T.RandomNoise(), T.Normalize(5.75)])
        val_tf = T.Compose([T.ToTensor(), T.Normalize(5.75)])
        self.train_set = Rows("abcd" * 60, train_tf)
        self.val_set = Rows("bcda" * 20, val_tf)
    def train_dataloader(self):
        return DataLoader(self.train_set, 16, shuffle=True)
    def val_dataloader(self):
        return DataLoader(self.val_set, 40)
"""
TRAIN = """\
import lightning as L
import torch
from data import Data
from torch import nn

class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))
    def training_step(self, batch, index):
        x, y = batch
        return torch.nn.functional.cross_entropy(self.net(x), y)
    def validation_step(self, batch, index):
        x, y = batch
        self.log("val_loss", torch.nn.functional.cross_entropy(self.net(x), y))
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.03)

L.seed_everything(0)
quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False)
L.Trainer(max_epochs=3, accelerator="cpu", **quiet).fit(Model(), datamodule=Data())
"""
RULES = ("prepared-differently", "train-val-mismatch", "label-mapping-mismatch")


def found_in(folder, data):
    for name, text in {"transforms": TRANSFORMS, "data": data, "train": TRAIN}.items():
        (folder / f"{name}.py").write_text(text)
    traced = trace_script(folder / "train.py")
    traced.assert_nothing_broke()
    return traced, [found for rule in RULES for found in traced.found(rule)]


@pytest.mark.parametrize(
    ("right", "wrong", "mended"),
    [
        (
            "[T.ToTensor(), T.Normalize(5.75)]",
            "[T.ToTensor()]",
            "[T.ToTensor(), T.Normalize(5.75)]",
        ),
        (
            'sorted({row["label"] for row in self.rows})',
            'list(dict.fromkeys(row["label"] for row in self.rows))',
            'sorted(dict.fromkeys(row["label"] for row in self.rows))',
        ),
    ],
    ids=["transform", "classes"],
)
def test_the_line_to_edit_is_marked(tmp_path, right, wrong, mended):
    data = DATA.replace(right, wrong)
    traced, [found] = found_in(tmp_path, data)
    assert found.file == str(tmp_path / "data.py")
    assert wrong in data.splitlines()[found.line - 1]
    assert traced.patches(found)[0].texts == {found.file: DATA.replace(right, mended)}


def test_the_sound_project_is_left_alone(tmp_path):
    assert found_in(tmp_path, DATA)[1] == []
