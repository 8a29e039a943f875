"""The source, with what each line made."""

import pytest
from tracing import trace_script, trace_source

from gradsleuth.inspection.counts import Count
from gradsleuth.inspection.lines import annotate
from gradsleuth.report.annotated import listing

SCRIPT = """\
import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4)), columns=list("abcd"))
x = torch.tensor(frame.values).float()
y = (x[:, 0] > 0).long()
spare = x * 2
checked = x + 1
assert checked.isfinite().all()
x.abs()
x.clamp_(-2, 2)
holes = x.log()
picked = x[3, 1].item()
print(holes.shape)
word = "swordfish"[::-1]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(1, 6, 1)
        self.drop = nn.Dropout()
        self.head = nn.Linear(24, 2)

    def forward(self, given, mask=None):
        h = given.tanh()
        h = self.conv(given.unsqueeze(1))
        B, C, T = h.shape
        flat = h.transpose(1, 2).reshape(B, -1)
        if mask is not None:
            flat = flat * mask
        return self.head(flat)

    def never(self):
        return self.head.weight


model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for epoch in range(10):
    for rows in torch.randperm(150).split(32):
        loss = F.cross_entropy(model(x[rows]), y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        accuracy = (model(x[150:] * 9).argmax(1) == y[150:]).float().mean()
    model.train()
print(accuracy)
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return trace_source(tmp_path_factory.mktemp("lines"), SCRIPT).result


def line(result, start):
    return next(one for one in annotate(result) if one.text.strip().startswith(start))


def value(result, start, name):
    return next(one for one in line(result, start).values if one.name == name)


@pytest.mark.parametrize(
    ("start", "runs"),
    [
        ("x = ", 1),
        ("for epoch", 10),
        ("loss = ", 50),
        ("def forward", 60),
        ("flat = flat", 0),
        ("def never", 0),
    ],
)
def test_every_execution_is_counted(result, start, runs):
    assert line(result, start).count == Count(runs)


def test_a_value_has_its_shape_type_and_range(result):
    clamped, labels = value(result, "def forward", "given"), value(result, "y = ", "y")
    assert (clamped.shape, clamped.smallest, clamped.dtype) == ((32, 4), (22, 4), "float32")
    assert (clamped.low, clamped.high) == (-2, 2)
    assert (labels.dtype, labels.low, labels.high) == ("int64", 0, 1)
    assert value(result, "frame = ", "frame").columns == ("a", "b", "c", "d")
    assert value(result, "holes = ", "holes").non_finite and not clamped.non_finite


def test_axes_are_named_by_the_script_and_its_layers(result):
    assert value(result, "h = self.conv", "h").axes == ("rows", "C", "T")
    assert value(result, "flat = h", "h.transpose(1, 2)").axes == ("rows", "T", "C")
    assert value(result, "flat = h", "flat").axes == ("rows", "T*C")
    assert value(result, "return self.head(flat)", "return").axes == ("rows", "classes")


def test_only_what_nothing_reads_is_marked_unused(result):
    marked = [(one.line, v.name) for one in annotate(result) for v in one.values if v.unused]
    starts = {"spare": "spare", "x.abs()": "x.abs", "self.drop": "self.drop", "h": "h = given"}
    assert set(marked) == {(line(result, start).line, name) for name, start in starts.items()}


def test_roles_are_given_to_the_right_values(result):
    roles = {(v.name, v.role) for one in annotate(result) for v in one.values if v.role}
    assert {("x[rows]", "input"), ("y[rows]", "labels"), ("loss", "loss")} <= roles
    outputs = {name for name, role in roles if role == "output"}
    assert outputs == {"return", "model(x[rows])", "model(x[150:] * 9)"}


def test_evaluation_is_kept_apart_from_training(result):
    trained, scored = line(result, "def forward").values
    assert (trained.high, trained.evaluation) == (2, False)
    assert (scored.high, scored.evaluation, scored.unlike_training) == (18, True, True)


def annotated_source(result):
    return "".join(f"{row.plain}\n" for row in listing(annotate(result), result.root))


def test_the_text_has_the_code_that_ran_and_no_example(result):
    text = annotated_source(result)
    assert "= flat: (rows=22..32, T*C=24) float32, " in text
    assert "the model's input  <- unlike in training" in text
    assert "import torch" not in text and "self.head.weight" not in text
    assert "hsifdrows" not in text
    assert value(result, "picked", "picked").low is None


def test_a_variable_that_a_later_pass_reads_is_not_unused(tmp_path):
    source = SCRIPT.replace(
        "    model.train()\n",
        "    model.train()\n    if epoch == 6:\n        best = x * 3\n",
    ).replace("print(accuracy)", "print(best.sum())")
    result = trace_source(tmp_path, source.replace("spare = ", "best = ")).result
    assert not any(v.unused for v in line(result, "best = x * 3").values)


def test_a_file_with_a_bom_tabs_and_crlf_gives_the_same_lines(result, tmp_path):
    text = "\ufeff" + SCRIPT.replace("    ", "\t").replace("\n", "\r\n")
    (tmp_path / "train.py").write_bytes(text.encode())
    assert annotated_source(trace_script(tmp_path / "train.py").result) == annotated_source(result)
