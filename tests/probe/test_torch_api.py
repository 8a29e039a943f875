"""A canary for each private torch API, so that a new torch tells us what it has changed."""

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from gradsleuth.probe.torch_api import internals
from gradsleuth.probe.torch_api.patching import Patches


class Listening(TorchFunctionMode):
    def __init__(self, heard):
        super().__init__()
        self.heard = heard

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.heard.append(self)
        return func(*args, **(kwargs or {}))


def test_backward_transforms_and_tracing_are_told_from_real_ops():
    answers = []

    def look(x):
        answers.append(internals.is_real())
        return x * 2

    x = torch.ones(2, requires_grad=True)
    y = look(x)
    y.register_hook(lambda _: answers.append(not internals.in_backward()))
    y.sum().backward()
    torch.vmap(look)(x)
    torch.jit.trace(look, x, check_trace=False)
    assert answers == [True, False, False, False]


def test_a_custom_function_is_told_from_other_code_without_grad():
    class Asking(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * internals.in_custom_function()

    assert Asking.apply(torch.ones(1, requires_grad=True)) == 1
    for switch in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with switch():
            assert not internals.in_custom_function()


def test_sequence_numbers_order_graph_nodes():
    before = internals.next_sequence_nr()
    node = torch.ones(1, requires_grad=True).exp().grad_fn
    assert before == internals.sequence_nr(node) == internals.next_sequence_nr() - 1


def test_a_version_counts_writes_but_not_those_through_data():
    tensor = torch.ones(2)
    tensor.zero_()
    tensor.data.add_(1)
    assert internals.version(tensor) == 1


def test_norms_match_plain_torch_at_every_size_and_width():
    tensors = [torch.randn(3, 4), torch.randn(1 << 17), torch.randn(9).bfloat16()]
    for chosen in (tensors, tensors[::2]):
        expected = torch.tensor([tensor.float().norm() for tensor in chosen])
        torch.testing.assert_close(torch.tensor(internals.norms(chosen)), expected)


def test_saved_tensors_are_read_unless_that_would_recompute_them(request):
    if internals.Packing.needed:
        internals.Packing().install(patches := Patches())
        request.addfinalizer(patches.remove)
    x, calls = torch.ones(2, requires_grad=True), []
    assert dict(internals.saved_tensors(x.log().grad_fn))["self"] is x
    assert internals.saved_number(x.pow(0.5).grad_fn, "exponent") == 0.5

    packed = checkpoint(lambda t: calls.append(1) or t.log(), x, use_reentrant=False)
    assert list(internals.saved_tensors(packed.grad_fn)) == []
    assert len(calls) == 1


def test_a_hook_on_the_lasting_node_survives_an_in_place_op_on_a_view():
    view, fired = (torch.ones(4, requires_grad=True) * 2).view(2, 2), []
    internals.lasting_node(view).register_prehook(lambda _: fired.append(1))
    view.relu_().sum().backward()
    assert fired == [1]


def test_our_mode_goes_beneath_the_users_and_comes_off_by_identity():
    heard = []
    ours, theirs = Listening(heard), Listening(heard)
    with theirs:
        internals.insert_mode(ours)
        torch.ones(1)
        with internals.no_function_modes():
            torch.ones(1)
    torch.ones(1)
    internals.remove_mode(ours)
    torch.ones(1)
    assert heard == [theirs, ours, ours]


def test_our_ops_can_be_hidden_from_a_dispatch_mode():
    with FlopCounterMode(display=False) as counter, internals.no_dispatch_modes():
        torch.ones(4, 4) @ torch.ones(4, 4)
    assert counter.get_total_flops() == 0


def test_wrappers_are_looked_through():
    model = nn.Linear(2, 2)
    assert internals.unwrapped(nn.DataParallel(model)) is model
    assert list(internals.own(model, "_parameters")) == ["weight", "bias"]
    assert internals.is_opaque(torch.jit.script(model)) and not internals.is_opaque(model)


def test_a_composite_scheduler_names_its_parts():
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=1.0)
    parts = [torch.optim.lr_scheduler.ConstantLR(optimizer) for _ in range(2)]
    assert internals.child_schedulers(torch.optim.lr_scheduler.ChainedScheduler(parts)) == parts
