"""The watched training computes the same bits, and torch is left as it was found."""

import contextlib
import copy
import gc
import pickle
import traceback
import warnings
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import gradsleuth
from gradsleuth.probe.observers.all import OBSERVERS


def mlp():
    layers = nn.Linear(8, 16), nn.ReLU(inplace=True), nn.Dropout(0.2), nn.Linear(16, 3)
    return nn.Sequential(*layers), torch.randn(96, 8)


def cnn():
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 3)
    return nn.Sequential(*layers), torch.randn(96, 1, 6, 6)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 8, num_layers=2, dropout=0.2, batch_first=True)
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


def lstm():
    return Recurrent(), torch.randn(96, 5, 4)


class Padded(nn.Module):
    """The mean takes in the padded positions, where the fused and the plain kernels differ."""

    def __init__(self, frozen=False):
        super().__init__()
        self.embed = nn.Embedding(10, 16, padding_idx=0)
        layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.1, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(16, 3)
        self.frozen = frozen
        for part in (self.embed, self.encoder):
            part.requires_grad_(not frozen)

    def forward(self, tokens):
        self.encoder.train(self.training and not self.frozen)
        hidden = self.encoder(self.embed(tokens), src_key_padding_mask=tokens == 0)
        return self.head(hidden.mean(1))


def transformer(frozen=False):
    tokens = torch.randint(1, 10, (96, 6))
    tokens[::2, 4:] = 0
    return Padded(frozen), tokens


def frozen_transformer():
    return transformer(frozen=True)


def train(build):
    torch.manual_seed(0)
    model, inputs = build()
    labels = torch.randint(3, (len(inputs),))
    loader = DataLoader(TensorDataset(inputs[:64], labels[:64]), batch_size=16, shuffle=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=1)
    outputs = []
    for _ in range(8):
        model.train()
        for x, y in loader:
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        model.eval()
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            outputs.append(model(inputs[64:]))
            scheduler.step(F.cross_entropy(outputs[-1], labels[64:]))
    return [*model.state_dict().values(), *outputs, torch.get_rng_state()]


def assert_same_bits(first, second):
    assert all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("build", [mlp, cnn, lstm, transformer, frozen_transformer])
def test_weights_outputs_and_rng_are_bit_identical(build):
    plain = train(build)
    with gradsleuth.watch(quiet=True) as run:
        watched = train(build)

    assert_same_bits(plain, watched)
    assert run.steps == 32
    assert run._finished.problems == ()


EVENTS = [
    (observer, event)
    for observer in OBSERVERS
    for event in (
        "__init__",
        "before_forward",
        "on_op",
        "before_backward",
        "after_step",
        "on_finish",
    )
    if event in vars(observer)
]


@pytest.mark.parametrize(("observer", "event"), EVENTS, ids=lambda x: getattr(x, "name", x))
def test_an_observer_that_throws_is_reported_and_changes_nothing(observer, event, monkeypatch):
    def throw(*_):
        raise ZeroDivisionError("planted")

    plain = train(cnn)
    monkeypatch.setattr(observer, event, throw)
    with gradsleuth.watch(quiet=True) as run:
        watched = train(cnn)

    assert_same_bits(plain, watched)
    assert run.steps == 32
    [problem] = run._finished.problems
    assert observer.name in problem and "planted" in problem
    assert [f.rule for f in run.findings if f.severity != "note"] == []


def test_a_rule_whose_observer_failed_is_not_counted_as_passed(monkeypatch):
    gradients = next(observer for observer in OBSERVERS if observer.name == "gradients")
    monkeypatch.setattr(gradients, "after_step", lambda *_: 1 / 0)
    with gradsleuth.watch(quiet=True) as run:
        train(mlp)

    assert run.checks["missing-zero-grad"] == "skipped"
    assert run.checks["double-softmax"] == "passed"


def patched_things():
    owners = (
        nn.Module,
        nn.Parameter,
        F,
        nn.init,
        nn.utils,
        torch.Tensor,
        torch.autograd,
        DataLoader,
    )
    owners += (torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler, torch.amp.GradScaler)
    things = [thing for owner in owners for thing in vars(owner).items()]
    return [(name, id(thing), getattr(thing, "__code__", None)) for name, thing in things]


def test_torch_is_left_as_it_was_found():
    train(mlp)
    before = patched_things()
    with gradsleuth.watch(quiet=True):
        train(mlp)

    assert patched_things() == before
    assert not torch.overrides.has_torch_function((torch.ones(1),))


def test_a_watched_model_can_be_copied_pickled_scripted_and_traced():
    with gradsleuth.watch(quiet=True) as run:
        model, x = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        output = model(x)
        with warnings.catch_warnings(action="ignore"):
            copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
            copies += [torch.jit.script(model.eval()), torch.jit.trace(model, x)]
        copies.append(torch.fx.symbolic_trace(model))
        assert pickle.loads(pickle.dumps(F.cross_entropy)) is F.cross_entropy
        expected = model(x)
        assert all(torch.equal(twin.eval()(x), expected) for twin in copies)
        output.sum().backward()
        optimizer.step()

    assert run._finished.problems == ()


def test_a_device_block_that_ends_inside_a_deep_step_keeps_its_own_mode():
    with gradsleuth.watch(quiet=True):
        model, x = mlp()
        with torch.device("cpu"):
            model(x)
        with torch.device("meta"):
            nn.Linear(2, 2)(torch.ones(1, 2))
            assert torch.ones(1).is_meta
        assert not torch.ones(1).is_meta
        torch.set_default_device("meta")
        try:
            model(x)
            assert torch.ones(1).is_meta
        finally:
            torch.set_default_device(None)
        assert not torch.ones(1).is_meta


def test_weights_can_still_be_swapped():
    with gradsleuth.watch(quiet=True) as run, contextlib.ExitStack() as stack:
        stack.callback(torch.__future__.set_swap_module_params_on_conversion, False)
        torch.__future__.set_swap_module_params_on_conversion(True)
        model, x = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for dtype in (torch.float32, torch.float64):
            model.to(dtype)
            model(x.to(dtype)).sum().backward()
            optimizer.step()

    assert model[0].weight.dtype is torch.float64
    assert len(run._finished.runs[0].trainings[0].updates) == 2
    assert run._finished.problems == ()


def test_nothing_of_the_scripts_is_kept_alive_even_without_the_garbage_collector():
    def one_training():
        model, x = mlp()
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(3):
            output = model(x)
            F.cross_entropy(output, torch.zeros(96, dtype=torch.long)).backward()
            optimizer.step()
        return [weakref.ref(thing) for thing in (model, model[0].weight, optimizer, output, x)]

    one_training()
    with gradsleuth.watch(quiet=True), contextlib.ExitStack() as stack:
        stack.callback(gc.enable)
        gc.disable()
        assert [ref() for ref in one_training()] == [None] * 5


def shown(action):
    """The traceback and the warnings that an action gives."""
    with warnings.catch_warnings(record=True) as caught, pytest.raises(RuntimeError) as raised:
        warnings.simplefilter("always")
        action()
    places = [(warning.filename, warning.lineno) for warning in caught]
    return traceback.format_exception(raised.value)[2:], places


@pytest.mark.parametrize("culprit", ["forward", "loss", "backward"])
def test_tracebacks_and_warnings_name_the_same_lines(culprit):
    def script():
        model = nn.Sequential(nn.Linear(4, 1), nn.Dropout())
        output = model(torch.ones(3, 5 if culprit == "forward" else 4))
        loss = F.mse_loss(output, torch.ones(3))
        if culprit == "loss":
            F.binary_cross_entropy(output + 9, torch.ones(3, 1))
        loss.detach().backward()

    def watched():
        with gradsleuth.watch(quiet=True):
            script()

    plain_frames, plain_warnings = shown(script)
    frames, caught = shown(watched)
    assert frames[1:] == plain_frames
    assert caught == plain_warnings
