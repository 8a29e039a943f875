"""The edits on scripts laid out in other ways: with helpers, classes, aliases and scalers."""

import difflib
import textwrap

import pytest
from watching import watch_script

from gradsleuth.judge.apply import code_of
from gradsleuth.rules.remedies import propose
from gradsleuth.source.project import Project

HEAD = """\
import torch
import torch.nn as tnn
from torch.nn import functional as Fn
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
x = torch.randn(384, 8)
y = (x @ torch.randn(8, 3)).argmax(1)
train, held = DataLoader(TensorDataset(x[:256], y[:256]), 32, True), [(x[256:], y[256:])]
net = tnn.Sequential(tnn.Linear(8, 16), tnn.ReLU(), tnn.Dropout(0.2), tnn.Linear(16, 3))
opt = torch.optim.Adam(net.parameters(), lr=0.02)
"""
# For each script: its rule, its text, and the lines that the first patch adds.
SCRIPTS = {
    "accumulation with a scaler": (
        "missing-zero-grad",
        """
        scaler = torch.amp.GradScaler("cpu")
        for epoch in range(4):
            for i, (a, b) in enumerate(train):
                scaler.scale(Fn.cross_entropy(net(a), b) / 2).backward()
                if i % 2:
                    scaler.step(opt)
                    scaler.update()
        """,
        ["            opt.zero_grad()"],
    ),
    "no parentheses": (
        "missing-zero-grad",
        """
        for epoch in range(4):
            for a, b in train:
                opt.zero_grad; Fn.cross_entropy(net(a), b).backward(); opt.step()
        """,
        ["        opt.zero_grad(); Fn.cross_entropy(net(a), b).backward(); opt.step()"],
    ),
    "a helper's own name for the optimizer": (
        "missing-step",
        """
        def one_epoch(model, optimiser):
            for a, b in train:
                optimiser.zero_grad()
                Fn.cross_entropy(model(a), b).backward()
                tnn.utils.clip_grad_norm_(model.parameters(), 5)
        for epoch in range(4):
            one_epoch(net, opt)
        """,
        ["        optimiser.step()"],
    ),
    "evaluation that returns from its block": (
        "validating-in-train-mode",
        """
        def accuracy(model):
            with torch.no_grad():
                return sum((model(a).argmax(1) == b).sum().item() for a, b in held)
        for epoch in range(4):
            for a, b in train:
                opt.zero_grad(); Fn.cross_entropy(net(a), b).backward(); opt.step()
            print(accuracy(net))
        """,
        [
            "    model.eval()",
            "        result = sum((model(a).argmax(1) == b).sum().item() for a, b in held)",
            "        model.train()",
            "        return result",
        ],
    ),
    "a step method and an evaluate method": (
        "training-in-eval-mode",
        """
        class Runner:
            def __init__(self, model):
                self.model = model
            def step(self, a, b):
                opt.zero_grad(); Fn.cross_entropy(self.model(a), b).backward(); opt.step()
            @torch.no_grad()
            def evaluate(self):
                self.model.eval()
                return Fn.cross_entropy(self.model(x[256:]), y[256:]).item()
            def fit(self):
                for epoch in range(4):
                    for a, b in train:
                        self.step(a, b)
                    self.evaluate()
        Runner(net).fit()
        """,
        ["            self.model.train()"],
    ),
    "a guarded scheduler in a helper": (
        "scheduler-too-fast",
        """
        decay = torch.optim.lr_scheduler.StepLR(opt, 3, 0.1)
        def one_epoch(schedule=None):
            for a, b in train:
                opt.zero_grad(); Fn.cross_entropy(net(a), b).backward(); opt.step()
                if schedule is not None:
                    schedule.step()
        for epoch in range(10):
            one_epoch(decay)
        """,
        ["    if schedule is not None:", "        schedule.step()"],
    ),
    "an activation kept as an attribute": (
        "double-softmax",
        """
        class Net(tnn.Module):
            def __init__(self):
                super().__init__()
                self.body, self.norm = net, tnn.Identity()
                self.squash = tnn.Softmax(dim=1)
            def forward(self, a):
                out = self.body(a)
                out = self.squash(out)
                return out
        model = Net()
        for epoch in range(4):
            for a, b in train:
                opt.zero_grad(); Fn.cross_entropy(model(a), b).backward(); opt.step()
        """,
        [],
    ),
    "decisions at one half": (
        "logits-as-probabilities",
        """
        check = tnn.BCELoss()
        for epoch in range(4):
            for a, b in train:
                opt.zero_grad(); check(net(a)[:, 0], (b == 0).float()).backward(); opt.step()
        net.eval()
        with torch.no_grad():
            scores = net(x[256:])[:, 0]
            print((scores > 0.5).sum(), torch.round(scores).sum(), (x > 0.5).sum())
        """,
        [
            "check = tnn.BCEWithLogitsLoss()",
            "    print((scores > 0).sum(), torch.round(scores.sigmoid()).sum(), (x > 0.5).sum())",
        ],
    ),
    "slices of sorted rows": (
        "unshuffled-data",
        """
        x = torch.randn(1500, 8)
        y, order = (x[:, :3]).argmax(1).sort()
        x = x[order]
        for epoch in range(2):
            for i in range(0, len(x), 30):
                a, b = x[i : i + 30], y[i : i + 30]
                opt.zero_grad(); Fn.cross_entropy(net(a), b).backward(); opt.step()
        """,
        [
            "    order_2 = torch.randperm(len(x))",
            "        a, b = x[order_2[i : i + 30]], y[order_2[i : i + 30]]",
        ],
    ),
    "a mean of validation losses": (
        "plateau-on-train-loss",
        """
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(opt)
        for epoch in range(6):
            net.train()
            for a, b in train:
                loss = Fn.cross_entropy(net(a), b)
                opt.zero_grad(); loss.backward(); opt.step()
            plateau.step(loss.item())
            net.eval()
            total = 0
            with torch.no_grad():
                for a, b in held:
                    total += Fn.cross_entropy(net(a), b).item()
        """,
        ["    plateau.step(total)"],
    ),
}


@pytest.mark.parametrize(("rule", "body", "added"), SCRIPTS.values(), ids=SCRIPTS)
def test_the_edit_is_in_the_scripts_own_words(rule, body, added, tmp_path):
    script, mended = tmp_path / "train.py", tmp_path / "mended.py"
    script.write_text(HEAD + textwrap.dedent(body))
    result = watch_script(script)[0]._finished
    finding, run = next(f for f in result.findings if f.rule == rule), result.main_run

    mended.write_text(next(propose(finding, run, Project(code_of(run)))).texts[str(script)])

    lines = difflib.ndiff(script.read_text().split("\n"), mended.read_text().split("\n"))
    assert [line[2:] for line in lines if line.startswith("+ ")] == added
    watch, crash = watch_script(mended)
    assert crash is None
    check = watch._finished.checks[rule]
    assert check.status == "passed" or not check.applies
