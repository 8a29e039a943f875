"""Keeps a step and replays it, both in this process."""

import contextlib
import io
import random
import runpy
import warnings

import pytest
import torch

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.store import Store
from gradsleuth.experiments.late import kept
from gradsleuth.probe.attach import Session
from gradsleuth.trace.late import Kept, Replayed
from gradsleuth.trace.plan import KEEPER, REPLAYER, Keeping, Plan

SCRIPT = """\
import random
import numpy as np, torch, torch.nn.functional as F
from torch import nn
torch.manual_seed(0), random.seed(0), np.random.seed(0)
X = torch.rand(640, 8) + 0.1
Y = X.sum(1, keepdim=True)
model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Dropout(0.2), nn.Linear(16, 1))
batches = ((X[i], Y[i]) for i in torch.arange(640).split(8))
{setup}
optimizer = torch.optim.Adam(model.parameters(), 0.02)
for step, (x, y) in enumerate(batches):
    {body}
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
PLAIN = "loss = F.mse_loss(model(x), y)"
FETCHED = "batches = ((X[i], Y[i]) for i in torch.arange(640).split(8))  # here"
DATASET = """
class Rows(torch.utils.data.Dataset):
    def __len__(self): return 640
    def __getitem__(self, n):
        x = {}  # here
        return x, Y[n]
X[563] = 0
batches = torch.utils.data.DataLoader(Rows(), 8, num_workers={})
"""
GATED = """
class Gated(nn.Sequential):
    heat = 1.0
    def forward(self, x):
        return super().forward(x) / self.heat  # here
model = Gated(*model)
"""
# The setup, the loop's body, and the trouble, phase and op. Item 563 is row 3 of step 70.
CASES = {
    "division": (
        "X[563] = 0",
        f"x = x / x.amax(1, keepdim=True)  # here\n{PLAIN}",
        "loss data div",
    ),
    "in place": ("X[563] = 0", f"x /= x.amax(1, keepdim=True)  # here\n{PLAIN}", "loss data div"),
    "targets": ("Y[563] = -1", f"y = y.log()  # here\n{PLAIN}", "loss data log"),
    "stored": (f"X[563, 2] = torch.nan\n{FETCHED}", PLAIN, "loss data"),
    "workers": (DATASET.format("X[n] / X[n].max()", 1), PLAIN, "loss data div"),
    "numpy": (DATASET.format("np.log(X[n].numpy())", 0), PLAIN, "loss data log"),
    "own loss": (
        "Y[563] = 0",
        "error = model(x) - y\nloss = (error.abs() / y).mean()  # here",
        "loss forward div",
    ),
    "masked out": (
        "X[563] = -1",
        "scores = model(x).expand(8, 8).masked_fill(x < 0.3, -torch.inf)\n"
        "weights = scores.softmax(1)  # here\nloss = (weights * x).mean()",
        "loss forward softmax",
    ),
    "slope": (
        "Y[563] = 0",
        "size = (model(x) * y).square().sum(1)\nloss = size.sqrt().mean()  # here",
        "gradients backward sqrt",
    ),
    "spike in the labels": (f"Y[563] = 999\n{FETCHED}", PLAIN, "spike data"),
    "spike from a division": (
        "X[563, 0] = 1e-5",
        f"y = y / x[:, :1].clamp(max=0.1) / 10  # here\n{PLAIN}",
        "spike data div",
    ),
}


def write(folder, setup, body):
    path = folder / "train.py"
    path.write_text(SCRIPT.format(setup=setup, body=body.replace("\n", "\n    ")))
    return path


def execute(path, plan=None):
    store, state = Store(), random.getstate()
    session = plan and Session(plan, store.add)
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            names = runpy.run_path(str(path))
    finally:
        random.setstate(state)
        if session:
            session.close("exit")
    assert not Run(store).failures
    return Run(store), names


def keep(path, limit=10**7):
    keeping = Keeping(limit=limit, folder=str(path.parent))
    return execute(path, Plan(observers=(KEEPER,), keeping=keeping))


def replay(path, file):
    run, _ = execute(path, Plan(observers=(REPLAYER,), replay=str(path.parent / file)))
    [found] = run.all(Replayed)
    site = run.sites.get(found.site)
    return found, site and path.read_text().splitlines()[site.line - 1]


@pytest.mark.parametrize("case", CASES)
def test_a_replay_names_the_op_the_line_and_the_row(tmp_path, case):
    setup, body, expected = CASES[case]
    [record] = keep(path := write(tmp_path, setup, body))[0].all(Kept)
    found, line = replay(path, record.file)
    assert (record.step, found.failure) == (70, "")
    assert f"{found.trouble} {found.phase} {found.op}".strip() == expected
    assert (found.rows, found.items) == ((3,), (563,))
    assert line.endswith("# here")
    # With dropout, so the weights and the generators must both be those of that step.
    assert found.loss == pytest.approx(record.loss, rel=0, abs=0, nan_ok=True)


def test_a_number_that_the_loop_sets_on_the_model_is_replayed(tmp_path):
    path = write(tmp_path, GATED, f"model.heat = float(step < 70)\n{PLAIN}")
    found, line = replay(path, keep(path)[0].all(Kept)[0].file)
    assert (found.phase, found.op, found.rows) == ("forward", "div", ())
    assert line.endswith("# here")


def test_a_script_that_was_mended_since_is_not_said_to_break(tmp_path):
    path = write(tmp_path, GATED, f"model.heat = float(step < 70)\n{PLAIN}")
    [record] = keep(path)[0].all(Kept)
    path.write_text(path.read_text().replace("/ self.heat", "/ (self.heat + 1)"))
    assert "went otherwise" in replay(path, record.file)[0].failure


def test_keeping_changes_no_bit_and_draws_no_number(tmp_path):
    noise = "x = x + torch.randn_like(x) * random.random() * np.random.rand() / 99\n"
    path = write(tmp_path, "Y[563] = 999", noise + PLAIN)
    plain, state = execute(path)[1], torch.get_rng_state()
    run, watched = keep(path)
    assert [record.trouble for record in run.all(Kept)] == ["spike"]
    assert torch.equal(state, torch.get_rng_state())
    assert all(map(torch.equal, plain["model"].parameters(), watched["model"].parameters()))
    assert not torch._C._len_torch_function_stack()


def test_a_transformer_that_is_called_directly_keeps_its_fast_path(tmp_path):
    setup = (
        "encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1)"
    )
    body = (
        "with torch.no_grad():\n"
        "    out = encoder.eval().forward(x[None], None, torch.arange(8)[None] > 4)\n"
    )
    path = write(tmp_path, setup, body + PLAIN)
    assert torch.equal(execute(path)[1]["out"], keep(path)[1]["out"])


def test_a_healthy_run_keeps_nothing(tmp_path):
    assert not keep(write(tmp_path, "", PLAIN))[0].all(Kept)
    assert [path.name for path in tmp_path.iterdir()] == ["train.py"]


@pytest.mark.parametrize(
    ("limit", "left_out"),
    [(10**7, ""), (600_000, "the optimizers' state"), (100_000, "the batch and the weights need")],
)
def test_the_limit_holds(tmp_path, limit, left_out):
    setup = "X[563] = torch.nan\nmodel = nn.Sequential(nn.Linear(8, 8000), nn.Linear(8000, 1))"
    [record] = keep(write(tmp_path, setup, PLAIN + " * 0"), limit)[0].all(Kept)
    sizes = [path.stat().st_size for path in tmp_path.iterdir() if path.suffix != ".py"]
    assert sum(sizes) == record.size <= limit
    assert "".join(record.left_out).startswith(left_out) and bool(record.left_out) == bool(left_out)


def test_the_file_holds_the_batch_and_not_the_data_set(tmp_path):
    setup = "X[563] = torch.nan\nbatches = zip(X.split(8), Y.split(8))"
    run, names = keep(write(tmp_path, setup, PLAIN))
    content = kept.read(tmp_path / run.all(Kept)[0].file)
    tensors = [tensor for given in content["the batch"].values() for tensor in given.values()]
    assert max(tensor.untyped_storage().nbytes() for tensor in tensors) == 8 * 8 * 4
    names["optimizer"].load_state_dict(content["the optimizers' state"][0])
    assert {int(state["step"]) for state in names["optimizer"].state.values()} == {70}


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_file_that_would_execute_code_is_refused(tmp_path):
    torch.save({"trouble": Touch(tmp_path / "touched")}, tmp_path / "odd.step")
    found, _ = replay(write(tmp_path, "", PLAIN), "odd.step")
    assert "not a kept step" in found.failure
    assert not (tmp_path / "touched").exists()
