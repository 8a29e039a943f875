"""Losses, optimizers and scalers that are not the usual ones are read for what they do."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import gradsleuth
from gradsleuth.trace.loop import NonFinite
from gradsleuth.trace.measures import Score

pytestmark = pytest.mark.filterwarnings("ignore")


def batches(count, rows=64):
    torch.manual_seed(0)
    rule = torch.randn(8, 4)
    return [(x, x @ rule) for x in torch.randn(count, rows, 8)]


def alarms(run):
    assert run._finished.problems == ()
    return [finding.rule for finding in run.findings if finding.severity != "note"]


def train(loss_of, build=lambda params: torch.optim.Adam(params, 0.05), steps=90, passes=1):
    data, model = iter(batches(steps * passes)), nn.Linear(8, 4, bias=False)
    with gradsleuth.watch(quiet=True) as run:
        optimizer = build(model.parameters())
        for _ in range(steps):
            optimizer.zero_grad()
            for x, y in (next(data) for _ in range(passes)):
                loss_of(model(x), y).backward()
            optimizer.step()
    return run


def with_gaps(y, gap):
    known = torch.rand_like(y) > 0.4
    return y.where(known, gap), known


def masked_after(output, y):
    labels, known = with_gaps((y > 0).float(), -1)
    return F.binary_cross_entropy_with_logits(output, labels, reduction="none")[known].mean()


def masked_by_weight(output, y):
    labels, known = with_gaps((y > 0).float(), -1)
    return F.binary_cross_entropy_with_logits(output, labels, known.float())


def masked_values(output, y):
    values, known = with_gaps(y, -999)
    return (F.mse_loss(output, values, reduction="none") * known).sum() / known.sum()


def hardest_only(output, y):
    return F.cross_entropy(output, y.argmax(1), reduction="none").topk(16).values.mean()


@pytest.mark.parametrize("loss", [masked_after, masked_by_weight, masked_values, hardest_only])
def test_a_masked_loss_is_scored_on_what_counts(loss):
    run = train(loss)
    last = run._finished.runs[0].all(Score)[-1]

    assert alarms(run) == []
    assert last.loss < 0.6 * last.baseline
    assert last.count == 64 if loss is hardest_only else 120 < last.count < 190


def test_labels_out_of_range_that_no_mask_hides_are_still_found():
    def loss(output, y):
        return F.binary_cross_entropy_with_logits(output, y.sign(), reduction="none").mean()

    assert alarms(train(loss)) != []


def classes(output, y):
    return F.cross_entropy(output, y.argmax(1))


OPTIMIZERS = [
    name
    for name, kind in vars(torch.optim).items()
    if isinstance(kind, type) and name not in ("Optimizer", "LBFGS", "SparseAdam")
]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_what_we_record_of_an_optimizer_is_what_it_does(name):
    def moved(scale, **settings):
        weight = nn.Parameter(torch.ones(4, 4))
        with gradsleuth.watch(quiet=True) as run:
            optimizer = getattr(torch.optim, name)([weight], lr=0.01, **settings)
            for step, gradient in enumerate(batches(12, 2)):
                if step == 6:  # RAdam begins as SGD.
                    weight.data.fill_(1)
                optimizer.zero_grad()
                (scale * weight * gradient[0].view(4, 4)).sum().backward()
                optimizer.step()
        return weight.detach() - 1, run._finished.runs[0].optimizers[1]

    def same(first, second):
        return bool((first - second).norm() < 0.05 * first.norm())

    plain = {} if name == "Rprop" else {"weight_decay": 0.0}
    step, record = moved(1, **plain)
    assert record.adaptive == same(step, moved(16, **plain)[0])
    if record.adaptive and plain:
        step, record = moved(1, weight_decay=1.0)
        assert record.groups[0].decoupled == same(step, moved(16, weight_decay=1.0)[0])


@pytest.mark.parametrize(("rate", "kind"), [(0.3, np.float32), (0.3, np.float64), (1, np.int64)])
def test_a_rate_from_numpy_is_read(rate, kind):
    def build(params):
        optimizer = torch.optim.SGD(params, 0.1)
        optimizer.param_groups[0]["lr"] = kind(rate)
        return optimizer

    run = train(classes, build)
    assert alarms(run) == []
    assert run._finished.health.learning_rate.peak == pytest.approx(rate)


def test_a_sum_by_the_old_argument_is_no_mean():
    def loss(output, y):
        return F.cross_entropy(output, y.argmax(1), size_average=False)

    def build(params):
        return torch.optim.SGD(params, 0.003)

    assert alarms(train(loss, build, passes=4)) == []
    assert alarms(train(classes, build, passes=4))[0] == "accumulation-unscaled"


@pytest.mark.parametrize("keeps_history", [False, True])
def test_an_update_that_rebinds_its_tensors_is_a_step(keeps_history):
    history = []
    with gradsleuth.watch(quiet=True) as run:
        weights = [torch.zeros(shape, requires_grad=True) for shape in ((8, 4), (4,))]
        for x, y in batches(40):
            classes(x @ weights[0] + weights[1], y).backward()
            history += weights * keeps_history
            weights = [(w - 0.5 * w.grad).detach().requires_grad_() for w in weights]

    assert alarms(run) == []
    assert run.steps >= 39


def test_leaves_that_come_and_go_break_no_observer():
    with gradsleuth.watch(quiet=True) as run:
        for x, y in batches(2):
            classes(x[:, :4].requires_grad_(), y).backward()
        del x

    assert not run._finished.runs[0].failures


def test_an_optimizer_without_groups_breaks_no_observer():
    class Idle(torch.optim.Optimizer):
        """Lightning stands one in where a module has no optimizer."""

        def add_param_group(self, group): ...

        def step(self): ...

    with gradsleuth.watch(quiet=True) as run:
        Idle([torch.ones(1)], {}).step()

    assert (run.steps, run._finished.problems) == (1, ())


def test_a_layer_may_be_built_while_ops_are_followed():
    with gradsleuth.watch(quiet=True) as run:
        nn.Embedding(10, 3)(torch.tensor([0, 1]))
        nn.Embedding(10, 3, padding_idx=0)

    assert not run._finished.runs[0].failures


@pytest.mark.parametrize(("rows", "width"), [(120_000, 50), (4, 1_000_000)])
def test_no_copy_is_made_of_a_large_batch_or_weight(rows, width):
    x, y, model = torch.rand(rows, width), torch.randint(3, (rows,)), nn.Linear(width, 3)

    def largest_allocation(context):
        with torch.profiler.profile(profile_memory=True) as profile, context:
            optimizer = torch.optim.SGD(model.parameters(), 1e-6)
            for _ in range(2):
                optimizer.zero_grad()
                F.cross_entropy(model(x), y).backward()
                optimizer.step()
            with torch.no_grad():
                F.cross_entropy(model(x), y)
        return max(event.self_cpu_memory_usage for event in profile.events())

    plain = largest_allocation(torch.enable_grad())
    assert largest_allocation(gradsleuth.watch(quiet=True)) <= max(plain, x.nbytes // 2)


def scaled(scaler, fused=False, change=lambda model, optimizer: None):
    model = nn.Linear(8, 4)
    with gradsleuth.watch(quiet=True) as run:
        scaler, optimizer = scaler(), torch.optim.AdamW(model.parameters(), 0.05, fused=fused)
        for x, y in batches(70):
            optimizer.zero_grad()
            scaler.scale(classes(model(x), y)).backward()
            change(model, optimizer)
            scaler.step(optimizer)
            scaler.update()
    return alarms(run)


@pytest.mark.parametrize("fused", [False, True])
def test_steps_that_a_scaler_always_skips_are_found(fused):
    def scaler():
        return torch.amp.GradScaler("cpu")

    assert scaled(scaler, fused) == []
    found = scaled(scaler, fused, lambda model, _: model.bias.grad.fill_(torch.inf))
    assert found == scaled(scaler, False, lambda model, _: model.bias.grad.fill_(torch.inf)) != []


def test_a_sharded_scaler_is_followed_like_the_plain_one(request):
    from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    request.addfinalizer(torch.distributed.destroy_process_group)

    def clip(model, optimizer):
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)

    assert scaled(lambda: ShardedGradScaler("cpu")) == []
    found = scaled(lambda: ShardedGradScaler("cpu"), change=clip)
    assert found == scaled(lambda: torch.amp.GradScaler("cpu"), change=clip) != []


@pytest.mark.parametrize(("spoilt", "op"), [(0.0, "div"), (torch.nan, "")])
def test_a_nan_in_a_late_batch_is_traced_to_the_op_that_made_it(spoilt, op):
    model, data = nn.Linear(8, 4), torch.rand(200, 16, 8)
    data[187, 3] = spoilt
    with gradsleuth.watch(quiet=True) as run:
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(200):
            x = data[step].div(data[step].amax(1, keepdim=True))
            optimizer.zero_grad()
            classes(model(x), x[:, :4]).backward()
            optimizer.step()

    (event, *_), (finding,) = run._finished.runs[0].all(NonFinite), run.findings
    assert (event.step, event.phase, event.rows, event.op) == (187, "data", (3,), op)
    with open(finding.span.file) as source:
        assert (".div(" if op else "model(x)") in source.readlines()[finding.span.line - 1]
