"""A canary for each private torch API, so that a new torch tells us what it has changed."""

import ast
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

import gradsleuth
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


def test_the_running_node_is_known_only_within_backward():
    result, seen = torch.ones(1, requires_grad=True).exp(), []
    result.grad_fn.register_prehook(lambda _: seen.append(internals.running_node()))
    result.backward()
    assert seen == [result.grad_fn] and internals.running_node() is None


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


def test_the_compiler_is_noticed_and_leaves_hidden_functions_alone():
    compiled = []

    def backend(graph, inputs):
        compiled.append(graph)
        return graph

    @internals.hide_from_compiler
    def hidden(x):
        return x.sin()

    def unseen(x):
        callback = internals.set_eval_frame(None)
        try:
            return (lambda: x.cos())()
        finally:
            internals.set_eval_frame(callback)

    @internals.hide_from_compiler
    def both(x):
        return hidden(x), unseen(x)

    internals.hide_from_compiler(unseen)
    try:
        torch.compile(both, backend=backend)(torch.ones(2))
        assert not compiled
        model = torch.compile(inner := nn.Linear(2, 2), backend=backend)
        model(torch.ones(2))
        assert compiled and internals.compiler_was_used()
        assert internals.is_opaque(model) and internals.unwrapped(model) is inner
        inner.compile(backend=backend)
        assert internals.is_opaque(inner)
    finally:
        torch.compiler.reset()
    assert not internals.compiler_was_used()


@pytest.fixture
def group():
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def test_a_communication_hook_and_a_shard_are_seen(group):
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
    from torch.distributed.tensor import DeviceMesh, DTensor

    wrapper = nn.parallel.DistributedDataParallel(nn.Linear(2, 2))
    assert internals.group_size() == 1 and not internals.has_communication_hook(wrapper)
    wrapper.register_comm_hook(None, allreduce_hook)
    assert internals.has_communication_hook(wrapper)

    whole = DTensor.from_local(torch.ones(2), DeviceMesh("cpu", [0]))
    before = internals.version(whole)
    assert type(internals.local_shard(whole).add_(1)) is torch.Tensor
    assert internals.version(whole) > before


def test_private_classes_are_the_bases_of_their_families():
    assert isinstance(nn.SyncBatchNorm(1), internals.BATCH_NORM)
    assert not isinstance(nn.InstanceNorm1d(1), internals.BATCH_NORM)
    assert isinstance(nn.Dropout2d(), internals.DROPOUT)
    assert isinstance(nn.ConvTranspose2d(1, 1, 1), internals.CONVOLUTION)
    assert isinstance(nn.CrossEntropyLoss(), internals.LOSS)
    assert "__next__" in vars(internals.loader_iterator())
    assert isinstance(iter(DataLoader([1])), internals.loader_iterator())
    assert internals.is_replica(nn.Linear(1, 1)._replicate_for_data_parallel())


def test_the_values_behind_a_tensor_are_found():
    sparse = torch.sparse_coo_tensor([[0, 0]], [1.0, 2.0], check_invariants=True)
    assert internals.sparse_values(sparse).tolist() == [1, 2]
    whole = torch.ones(4)
    assert internals.base_of(whole[1:]) is whole
    assert internals.has_memory(whole)
    whole.untyped_storage().resize_(0)
    assert not internals.has_memory(whole)


def test_no_private_attribute_is_used_outside_torch_api():
    """Only there does each have a canary."""
    package, pythons = Path(gradsleuth.__file__).parent, {"_getframe", "_exit"}
    found = [
        f"{path.name}: {ast.unparse(node)}"
        for part in ("probe", "experiments")
        for path in (package / part).rglob("*.py")
        if "torch_api" not in path.parts
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.endswith("__")
        and node.attr not in pythons
        and f"self.{node.attr}" not in path.read_text()
    ]
    assert found == []
