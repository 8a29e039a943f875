"""Each quick statistic against a plain computation of the same thing."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import gradsleuth
from gradsleuth.probe.data.rows import row_hashes
from gradsleuth.probe.data.scoring import Baseline, comparison_of, measure
from gradsleuth.probe.tensors import merged, row_spread, summarise
from gradsleuth.trace.file import frame

quick = settings(derandomize=True, max_examples=25, deadline=None, database=None)


def scored(name, prediction, target, **options):
    return measure(comparison_of(name, prediction, target, options), Baseline(), learn=True)


@quick
@given(st.integers(0, 999), st.integers(2, 9), st.booleans())
def test_our_cross_entropy_is_torchs(seed, classes, weighted):
    torch.manual_seed(seed)
    logits, labels = torch.randn(12, classes, 3), torch.randint(classes, (12, 3))
    labels[0] = -100
    weight = torch.rand(classes) + 0.1 if weighted else None
    expected = F.cross_entropy(logits, labels, weight).item()
    assert scored("cross_entropy", logits, labels, weight=weight).loss == pytest.approx(
        expected, 1e-4
    )


def test_our_binary_and_squared_losses_are_torchs_beside_the_best_constant():
    torch.manual_seed(0)
    output, labels = torch.randn(400, 1), (torch.rand(400, 1) < 0.2).float()
    share, weight = labels.mean(), torch.tensor([3.0])

    binary = scored("binary_cross_entropy_with_logits", output, labels, pos_weight=weight)
    loss = nn.BCEWithLogitsLoss(pos_weight=weight)
    best = min(loss(torch.full_like(output, c), labels) for c in torch.linspace(-2, 2, 401))
    expected = (loss(output, labels).item(), best.item())
    assert (binary.loss, binary.baseline) == pytest.approx(expected, 1e-3)

    squared = scored("mse_loss", output, labels)
    expected = (F.mse_loss(output, labels).item(), (share * (1 - share)).item())
    assert (squared.loss, squared.baseline) == pytest.approx(expected, 1e-4)


def test_a_tiny_spread_around_a_large_mean_is_not_rounded_away():
    rows = 1.0 + 1e-6 * torch.randn(64, 8, generator=torch.Generator().manual_seed(0))
    assert row_spread(rows) == pytest.approx(rows.double().var(0).mean().sqrt().item(), 0.02)


def test_merged_summaries_describe_the_batches_together():
    first, second = torch.randn(50), 3 + 2 * torch.randn(50)
    both, whole = (
        merged(summarise(first), 1, summarise(second)),
        summarise(torch.cat([first, second])),
    )
    assert (both.mean, both.std, both.high) == pytest.approx(
        (whole.mean, whole.std, whole.high), 1e-4
    )


@quick
@given(st.integers(0, 999), st.integers(1, 3000), st.sampled_from([torch.float32, torch.int64]))
def test_a_row_has_one_hash_in_any_batch_and_shares_it_with_no_other(seed, width, dtype):
    torch.manual_seed(seed)
    rows = (torch.randn(20, width) * 1e6).to(dtype)
    hashes = row_hashes(rows).tolist()
    assert len(set(hashes)) == 20
    assert row_hashes(rows[7:9]).tolist() == hashes[7:9]


def test_gradient_norms_and_update_sizes_are_those_of_autograd():
    torch.manual_seed(0)
    model, x, y = nn.Linear(6, 5), torch.randn(8, 6), torch.randn(8, 5)
    with gradsleuth.watch(quiet=True) as run:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        F.mse_loss(model(x), y).backward()
        optimizer.step()

    [update] = run._finished.main_run.trainings[0].updates
    sizes = [p.grad.norm().item() / math.sqrt(p.numel()) for p in model.parameters()]
    assert update.gradient == pytest.approx(sizes, 1e-5)
    assert update.update == pytest.approx([0.1 * size for size in sizes], 1e-4)


def test_the_trace_grows_with_the_logarithm_of_the_steps():
    def trace_bytes(steps):
        torch.manual_seed(0)
        model, x, y = nn.Linear(2, 1), torch.randn(8, 2), torch.randn(8, 1)
        with gradsleuth.watch(quiet=True) as run:
            optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
            for step in range(steps):
                optimizer.zero_grad()
                F.mse_loss(model(x), y).backward()
                optimizer.step()
                if step % 10 == 0:
                    with torch.no_grad():
                        F.mse_loss(model(x + 1), y)
        assert run.steps == steps
        kinds = run._store._records.values()
        return sum(len(frame(record)) for records in kinds for record in records.values())

    assert trace_bytes(10_000) < 2.5 * trace_bytes(1_000)


@pytest.mark.parametrize("name", ["l1_loss", "huber_loss"])
def test_the_best_constant_under_an_absolute_loss_is_the_median(name):
    torch.manual_seed(0)
    targets, baseline = torch.empty(200, 64, 2).log_normal_(0, 1), Baseline()
    for batch in targets:
        measure(comparison_of(name, batch * 0, batch, {}), baseline, learn=True)
    rows = targets.flatten(0, 1)

    best = (rows - rows.median(0).values).abs().mean().item()
    found = measure(comparison_of(name, rows * 0, rows, {}), baseline).baseline
    assert found == pytest.approx(best, rel=0.005)


@quick
@given(st.integers(2, 70_000), st.sampled_from([torch.float32, torch.int64, torch.bool]), st.data())
def test_rows_that_differ_in_any_one_value_are_told_apart(width, dtype, data):
    columns = data.draw(st.lists(st.integers(0, width - 1), min_size=2, max_size=6, unique=True))
    rows = torch.zeros(len(columns), width).scatter_(1, torch.tensor(columns)[:, None], 1).to(dtype)
    hashes = row_hashes(rows).tolist()

    assert len(set(hashes)) == len(columns)
    assert hashes == [row_hashes(row[None]).item() for row in rows]
