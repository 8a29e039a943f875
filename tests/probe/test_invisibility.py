"""A program cannot tell a patched function from the one that torch shipped."""

import inspect
import logging
import operator
import os
import signal
import sys
import threading
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.functional import cross_entropy
from torch.nn.utils import clip_grad_norm_

import gradsleuth
from gradsleuth.integrations.watch import NO_TRAINING
from gradsleuth.probe.observers.series import Series
from gradsleuth.probe.torch_api import patching, rewriting

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def both_ways(program):
    """What a program returns plain, and watched. Both run at the same depth, from one line."""
    results = []
    for watch in (None, gradsleuth.watch(quiet=True)):
        with watch or torch.enable_grad():
            torch.manual_seed(0)
            results.append(program())
    assert set(watch._finished.problems) <= {NO_TRAINING}
    return results


def train(model, x, steps=3):
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], 0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
    return loss.item()


def test_every_function_of_torch_is_rewritten_in_place(monkeypatch):
    """The canary for `rewriting`: a function that falls back to a wrapper is no longer itself."""
    replaced = []
    monkeypatch.setattr(patching, "_replaced", lambda *place: replaced.append(place[1]) or int)
    with gradsleuth.watch(quiet=True):
        pass
    # dynamo wraps the two methods of Module once it has been used.
    assert set(replaced) <= {"compile", "__init__", "__setstate__"}


@pytest.mark.parametrize(
    "name", ["nn.functional.dropout", "autograd.grad", "nn.Module.__call__", "nn.init.normal_"]
)
def test_a_function_keeps_its_identity_signature_and_source(name):
    def look():
        function = operator.attrgetter(name)(torch)
        return function, inspect.signature(function), inspect.getsource(function), vars(function)

    plain, watched = both_ways(look)
    assert plain == watched


def test_a_function_whose_file_has_changed_is_not_rewritten(tmp_path):
    (path := tmp_path / "library.py").write_text("def double(x):\n    return 2 * x\n")
    names = {}
    exec(compile("def double(x):\n    return 3 * x\n", str(path), "exec"), names)
    assert rewriting.rewritten(names["double"], object()) is None


class Force(nn.Module):
    def __init__(self):
        super().__init__()
        self.energy = nn.Linear(4, 1)

    def forward(self, x):
        slope = torch.autograd.grad([self.energy(x).tanh().sum()], [x], create_graph=True)[0]
        assert slope is not None
        return F.dropout(slope, 0.1, False)


def test_torchscript_knows_its_builtins():
    x = torch.ones(5, 4, requires_grad=True)
    plain, watched = both_ways(lambda: train(torch.jit.script(Force()), x))
    assert plain == watched


def test_fx_and_export_record_torchs_own_functions():
    class Net(nn.Sequential):
        def forward(self, x):
            return F.dropout(self[1](self[0](x)), 0.1, False)

    def targets():
        model, x = Net(nn.Linear(4, 4), nn.Sequential(nn.ReLU())), torch.ones(2, 4)
        train(model, x, 1)
        graphs = torch.fx.symbolic_trace(model).graph, torch.export.export(model, (x,)).graph
        return [node.target for graph in graphs for node in graph.nodes]

    plain, watched = both_ways(targets)
    assert plain == watched
    assert F.dropout in watched


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_frozen_encoder_keeps_its_fused_kernel_however_it_is_called():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
            self.encoder = nn.TransformerEncoder(layer, 1).eval().requires_grad_(False)
            self.head = nn.Linear(8, 1)

        def forward(self, x):
            padding = torch.arange(5) >= torch.tensor([[5], [2], [3]])
            return self.head(self.encoder.forward(x, src_key_padding_mask=padding))

    plain, watched = both_ways(lambda: train(Net(), torch.randn(3, 5, 8)))
    assert plain == watched


def test_a_module_runs_at_the_same_depth_and_logs_the_same_caller(caplog):
    depths = []

    class Nested(nn.Linear):
        def forward(self, x, left=30):
            if left:
                return self(x, left - 1)
            depths.append([(frame.filename, frame.lineno) for frame in traceback.extract_stack()])
            logging.getLogger().warning("here", stacklevel=3)
            return super().forward(x)

    both_ways(lambda: train(Nested(2, 2), torch.ones(1, 2), 1))
    assert depths[0][-100:] == depths[1][-100:]
    assert len(depths[0]) == len(depths[1])
    assert len({(record.pathname, record.lineno) for record in caplog.records}) == 1


class Warns(nn.Linear):
    def forward(self, x):
        hidden = F.softmax(super().forward(x))
        hidden = nn.Softmax()(hidden)
        return hidden + torch.tensor(hidden) + hidden[:1, :1].std().nan_to_num()


@pytest.mark.parametrize("action", ["always", "default"])
def test_warnings_from_followed_ops_keep_their_lines_and_their_number(action):
    def warned():
        with warnings.catch_warnings(record=True, action=action) as caught:
            train(Warns(2, 2), torch.ones(3, 2), 8)
        return [(warning.filename, warning.lineno, str(warning.message)) for warning in caught]

    plain, watched = both_ways(warned)
    assert len(plain) >= 4
    assert plain == watched


def test_a_traceback_that_the_script_catches_has_no_frame_of_ours():
    def caught():
        try:
            train(nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(3)), torch.ones(1, 2))
        except RuntimeError:
            return traceback.format_exc()

    plain, watched = both_ways(caught)
    assert "layer_norm" in plain
    assert plain == watched


def test_functions_that_were_imported_by_name_are_watched():
    x, model = torch.randn(64, 4), nn.Sequential(nn.Linear(4, 4), nn.Softmax(1))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with gradsleuth.watch(quiet=True) as run:
        for _ in range(20):
            optimizer.zero_grad()
            cross_entropy(model(x), x.argmax(1)).backward()
            optimizer.step()
            clip_grad_norm_(model.parameters(), 1.0)

    assert {finding.rule for finding in run.findings} == {"double-softmax", "clipping-ineffective"}


def test_one_block_inside_another_is_seen_by_both():
    with gradsleuth.watch(quiet=True) as outer:
        with gradsleuth.watch(quiet=True) as inner:
            train(nn.Linear(2, 2), torch.ones(1, 2))
        train(nn.Linear(2, 2), torch.ones(1, 2))

    assert (outer.steps, inner.steps) == (6, 3)
    assert rewriting.TOKEN not in nn.Module.__call__.__code__.co_varnames


@pytest.mark.parametrize(("value", "found"), [(1.0, []), (torch.nan, ["non-finite-data"])])
def test_threads_that_train_at_once_have_only_their_losses_followed(value, found):
    meeting = threading.Barrier(2, timeout=30)

    def one(model):
        # Both threads are inside a backward pass at the same moment.
        hook = model.bias.register_hook(lambda grad: (meeting.wait(), grad)[1])
        train(model, torch.ones(4, 2), 1)
        hook.remove()
        loss = train(model, torch.ones(4, 2), 80)
        train(model, torch.full((4, 2), value), 1)
        return loss

    def program():
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(one, [nn.Linear(2, 2), nn.Linear(2, 2)]))

    torch.manual_seed(0)
    plain = program()
    torch.manual_seed(0)
    with gradsleuth.watch(quiet=True) as run:
        assert program() == plain

    assert {finding.rule for finding in run.findings} == set(found)
    assert run.steps == 164
    assert run.checks["missing-zero-grad"] == "skipped"
    assert found or run.checks["non-finite"] == "passed"
    (problem,) = run._finished.problems
    assert "several threads trained at once" in problem


def test_threads_that_take_turns_are_judged():
    x, model = torch.randn(64, 4), nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def step():
        cross_entropy(model(x), x.argmax(1)).backward()
        optimizer.step()

    with gradsleuth.watch(quiet=True) as run:
        for _ in range(12):
            with ThreadPoolExecutor(1) as pool:
                pool.submit(step).result()

    assert [finding.rule for finding in run.findings] == ["missing-zero-grad"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_that_is_not_utf_8_breaks_no_observer(tmp_path):
    path = tmp_path / os.fsdecode(b"tr\xe4in.py")
    path.write_text("import torch\nmodel = torch.nn.Linear(2, 2)\ntrain(model, torch.ones(1, 2))\n")
    code = compile(path.read_text(), str(path), "exec")
    assert both_ways(lambda: exec(code, {"train": train})) == [None, None]


def test_the_compiler_meets_no_frame_of_ours_awake_or_asleep(request):
    """A loop that breaks its graph has dynamo look at every frame that it calls."""
    request.addfinalizer(torch.compiler.reset)

    def files_compiled():
        torch.compiler.reset()
        model = nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        loader = torch.utils.data.DataLoader(torch.ones(20, 1, 2), None)

        @torch.compile(backend="eager")
        def epoch():
            for x in loader:
                optimizer.zero_grad()
                F.mse_loss(model(x), x).backward()
                optimizer.step()

        for _ in range(7):
            epoch()
        codes = (ref() for ref in torch._dynamo.convert_frame.input_codes.seen)
        return {(code.co_filename, code.co_name) for code in codes if code}

    with gradsleuth.watch(quiet=True) as run:
        seen = files_compiled()

    assert (run.steps, run._finished.problems) == (140, ())
    assert (__file__, "epoch") in seen
    package = os.path.dirname(gradsleuth.__file__)
    assert [
        place for place in seen if place[0].startswith((package, "<gradsleuth", "<string"))
    ] == []


def test_a_time_out_that_lands_in_our_code_reaches_the_script(monkeypatch, request):
    def time_out(*_):
        raise TimeoutError

    earlier = signal.signal(signal.SIGINT, time_out)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    monkeypatch.setattr(Series, "after_step", lambda *_: signal.raise_signal(signal.SIGINT))
    with gradsleuth.watch(quiet=True) as run, pytest.raises(TimeoutError):
        train(nn.Linear(2, 2), torch.ones(1, 2))

    assert not run._finished.runs[0].failures
