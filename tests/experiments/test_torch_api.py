"""A canary for each private torch API that recording a step leans on."""

import sys
from contextlib import ExitStack

import pytest
import torch
from experiments.experimenting import experiment_on
from torch import nn
from torch.autograd import Function
from torch.utils.data import DataLoader

from gradsleuth.probe.torch_api import internals, replaying
from gradsleuth.rerun.inside import eager
from gradsleuth.trace.experiments import GradientCheck
from gradsleuth.trace.plan import Plan

aten = torch.ops.aten


def doubling():
    class Double(Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad

    return Double


def test_every_custom_function_is_heard_with_its_inputs_and_its_node():
    heard, x = [], torch.ones(2, requires_grad=True)
    parent = doubling()
    child = type("Child", (parent,), {})
    bound_long_before, own = parent.apply, vars(parent)["forward"]

    def around(run, cls, inputs, node):
        heard.append((cls, inputs, node))
        return run()

    with replaying.custom_functions(around):
        late = doubling()
        results = [bound_long_before(x), child.apply(x), late.apply(x)]
    parent.apply(x)
    nodes = [internals.sequence_nr(result.grad_fn) for result in results]
    assert heard == list(zip((parent, child, late), [(x,)] * 3, nodes, strict=True))
    assert vars(parent)["forward"] is own and "forward" not in vars(child)


def test_the_backward_of_a_custom_op_counts_as_the_users():
    @torch.library.custom_op("canary::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    double.register_autograd(lambda ctx, grad: 2 * grad)
    heard = []
    with replaying.custom_functions(lambda run, cls, *_: heard.append(cls) or run()):
        double(torch.ones(2, requires_grad=True))
    assert not replaying.is_torchs_backward(heard[0].backward.__code__)
    assert replaying.is_torchs_backward(torch.utils.checkpoint.CheckpointFunction.backward.__code__)


def test_calls_of_modules_are_heard():
    heard, model = [], nn.Sequential(nn.ReLU())
    with replaying.module_calls(lambda call, module, x: heard.append(module) or call(module, x)):
        model(torch.ones(1))
    assert heard == [model, model[0]]


def test_hearing_them_takes_no_depth_from_a_recursive_model():
    class Chain(nn.Module):
        def forward(self, depth):
            return self(depth - 1) if depth else "the end"

    limit = sys.getrecursionlimit()
    assert Chain()(depth := limit // 5) == "the end"
    with replaying.module_calls(lambda call, module, depth: call(module, depth)):
        assert Chain()(depth) == "the end"
    assert sys.getrecursionlimit() == limit


def test_operations_are_heard_at_both_levels_unless_they_are_ours():
    heard, x = [], torch.ones(2)

    def handler(func, args, kwargs):
        heard.append(func)
        return func(*args, **kwargs)

    with replaying.torch_functions(handler), replaying.AtenOperations(handler):
        torch.sin(x)
        with replaying.unrecorded():
            torch.cos(x)
    assert heard == [torch.sin, aten.sin.default]


def test_a_recurrent_layer_is_unfused_while_it_is_recorded():
    layer, x = nn.LSTM(2, 2), torch.ones(3, 1, 2)
    with replaying.replayable_kernels([]):
        assert "Stack" in layer(x)[0].grad_fn.name()
    assert torch.backends.mkldnn.enabled and torch.backends.cudnn.enabled


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loaders_batches_are_paired_with_their_indices(workers):
    heard = []
    with replaying.loader_indices(lambda index, batch: heard.append((index, batch.tolist()))):
        list(DataLoader(torch.arange(8), 2, shuffle=True, num_workers=workers))
    assert len(heard) == 4
    assert all(index == batch for index, batch in heard)


def test_the_small_private_calls():
    assert replaying.CAST(torch.ones(1), dtype=torch.float64).dtype is torch.float64
    x = torch.tensor([1.0, 0.0])
    assert replaying.schema_of(aten.add_.Tensor).arguments[0].alias_info.is_write
    assert replaying.negated_view(x).is_neg()
    assert replaying.stored_values(x.to_sparse()) == 1
    assert replaying.map_tensors(len, {"x": [x, "text"]}) == {"x": [2, "text"]}
    with replaying.same_version(x):
        x += 1
    assert internals.version(x) == 0


def test_only_the_scripts_own_compiling_is_stopped_and_an_operator_keeps_its_gradients(monkeypatch):
    def train():
        torch.manual_seed(0)
        experts, x = nn.ModuleList([nn.Linear(2, 1), nn.Linear(2, 1)]), torch.randn(8, 2)
        optimizer = torch.optim.SGD(experts.parameters(), 0.1)
        for sign in (1, -1, 1):
            optimizer.zero_grad()
            branches = (lambda x: experts[0](x)), (lambda x: experts[1](x))
            torch.cond(torch.tensor(sign > 0), *branches, (x,)).square().mean().backward()
            optimizer.step()
        trained.append(nn.utils.parameters_to_vector(experts.parameters()))

    def never(*_):
        raise AssertionError("the script's own code was compiled")

    trained = []
    train()
    with ExitStack() as stack:
        monkeypatch.setattr(eager, "_for_good", stack)
        eager.prelude(Plan())
        _, run = experiment_on(train)
        (layer := nn.ReLU()).compile(backend=never)
        layer(torch.compile(backend=never)(lambda x: x.sin())(torch.ones(1)))
    assert torch.equal(*trained)
    assert "`torch.cond`" in run.all(GradientCheck)[0].summary
