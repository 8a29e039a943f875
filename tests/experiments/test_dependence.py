import numpy as np
import pytest
import torch
import torch.nn.functional as F
from experiments.models import CORRECT, Net
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from gradsleuth.experiments.checks.ignored import check_inputs_used
from gradsleuth.experiments.checks.leak import check_future_leak
from gradsleuth.experiments.checks.mixing import check_batch_mixing
from gradsleuth.experiments.tape.recorder import Recorder
from gradsleuth.experiments.tape.sampling import Sampling


def record(model, step, sampling=None):
    parameters = [p for p in model.parameters() if p.requires_grad]
    with Recorder(parameters, sampling) as recorder:
        step().backward()
    return recorder.tape(), [p.detach() for p in parameters]


def line_of(result):
    with open(result.place.file) as source:
        return source.readlines()[result.place.line - 1]


def mixing(model, x, y, loss=F.cross_entropy, shuffle=True):
    def step():
        rows = (torch.randperm if shuffle else torch.arange)(len(x))[:12]
        return loss(model(x[rows]), y[rows])

    return check_batch_mixing(*record(model, step))


def sequence_classifier(pool, **options):
    def forward(m, x):
        steps, _ = m.rnn(x)
        return m.head(pool(steps))

    return Net(forward, rnn=nn.LSTM(4, 8, **options), head=nn.Linear(8, 3))


def sequences():
    return torch.randn(50, 6, 4), torch.randint(3, (50,))


def test_a_recurrence_over_the_batch_is_found_at_its_line():
    result = mixing(sequence_classifier(lambda h: h.mean(1)), *sequences())
    assert result.failed, result
    assert "m.rnn(x)" in line_of(result)
    assert mixing(sequence_classifier(lambda h: h.mean(1), batch_first=True), *sequences()).passed


def test_without_shuffling_it_takes_a_discarded_sequence():
    assert mixing(sequence_classifier(lambda h: h[:, -1]), *sequences(), shuffle=False).failed
    result = mixing(sequence_classifier(lambda h: h.mean(1)), *sequences(), shuffle=False)
    assert result.status == "inconclusive"


def test_a_softmax_over_the_batch_is_found_through_a_loader():
    def forward(m, x):
        weights = m.score(x).softmax(0)
        return m.head((weights * x).sum(1))

    model = Net(forward, score=nn.Linear(4, 1), head=nn.Linear(4, 3))
    sampling = Sampling()
    with sampling.watching_loaders():
        x, y = next(iter(DataLoader(TensorDataset(*sequences()), 10, shuffle=True)))
    result = check_batch_mixing(*record(model, lambda: F.cross_entropy(model(x), y), sampling))
    assert result.failed
    assert "softmax(0)" in line_of(result)


def test_a_view_in_place_of_a_transpose_mixes_rows():
    model = sequence_classifier(lambda h: h.reshape(6, 12, 8)[-1], batch_first=True)
    assert mixing(model, *sequences()).failed


@pytest.mark.parametrize("length", [6, 12])
def test_time_major_input_does_not_mix(length):
    model, (x, _) = sequence_classifier(lambda h: h), (torch.randn(50, length, 4), None)
    y = torch.randn(50, length, 3)

    def step():
        rows = torch.randperm(50)[:12]
        return F.mse_loss(model(x[rows].transpose(0, 1)), y[rows].transpose(0, 1))

    assert not check_batch_mixing(*record(model, step)).failed


@pytest.mark.parametrize(
    ("normalise", "status"),
    [
        (nn.BatchNorm1d(8), "passed"),
        (lambda h: (h - h.mean(0)) / h.std(0), "inconclusive"),
        (lambda h: (h @ h.T).softmax(1) @ h, "inconclusive"),
    ],
)
def test_batch_statistics_and_similarities_are_not_blamed(normalise, status):
    model = Net(lambda m, x: m.b(m.n(m.a(x))), a=nn.Linear(4, 8), n=normalise, b=nn.Linear(8, 3))
    assert mixing(model, torch.randn(50, 4), torch.randint(3, (50,))).status == status


def language_model(mix):
    def forward(m, tokens):
        h = m.embed(tokens)
        return m.head(h + mix(m, h)).flatten(0, 1)

    return Net(forward, embed=nn.Embedding(20, 8), conv=nn.Conv1d(8, 8, 3), head=nn.Linear(8, 20))


def attention(m, h, axis=-1, diagonal=0):
    allowed = torch.ones(h.shape[1], h.shape[1]).tril(diagonal).bool()
    scores = (h @ h.mT).masked_fill(~allowed, -torch.inf)
    weights = (scores / 8).softmax(axis)
    return weights @ h


def convolution(m, h, padding):
    return m.conv(F.pad(h.mT, padding)).mT


def leak(mix, targets=lambda text: text[:, 1:]):
    model, text = language_model(mix), torch.randint(20, (8, 11))
    step = lambda: F.cross_entropy(model(text[:, :-1]), targets(text).flatten())  # noqa: E731
    return check_future_leak(*record(model, step))


@pytest.mark.parametrize(
    ("mix", "line"),
    [
        (lambda m, h: attention(m, h, axis=-2), "softmax(axis)"),
        (lambda m, h: attention(m, h, diagonal=1), "h @ h.mT"),
        (lambda m, h: convolution(m, h, (1, 1)), "m.conv("),
    ],
)
def test_a_leak_is_found_at_its_line(mix, line):
    result = leak(mix)
    assert result.failed, result
    assert line in line_of(result)


@pytest.mark.parametrize("mix", [attention, lambda m, h: convolution(m, h, (2, 0))])
def test_causal_models_pass(mix):
    assert leak(mix).passed


def test_a_tagger_may_look_ahead():
    result = leak(lambda m, h: attention(m, h, diagonal=20), lambda text: text[:, :-1] % 5)
    assert result.status == "inconclusive"


def test_a_prompt_may_be_read_in_both_directions():
    def prefix_attention(m, h):
        allowed = torch.ones(10, 10).tril().bool() | (torch.arange(10) < 5)
        return F.scaled_dot_product_attention(h, h, h, allowed)

    assert leak(
        prefix_attention, lambda text: text[:, 1:].masked_fill(torch.arange(10) < 4, -100)
    ).passed


class Pooling(nn.Module):
    def __init__(self, apply_mask):
        super().__init__()
        self.score, self.head, self.apply_mask = nn.Linear(4, 1), nn.Linear(4, 3), apply_mask

    def forward(self, x, mask):
        scores = self.apply_mask(self.score(x)[..., 0], mask)
        return self.head((scores.softmax(1)[..., None] * x).sum(1))


def inputs_used(apply_mask, lengths=(2, 7)):
    model, (x, y) = Pooling(apply_mask), sequences()
    mask = torch.arange(6) < torch.randint(*lengths, (50, 1))
    tape, weights = record(model, lambda: F.cross_entropy(model(x, mask), y))
    return check_inputs_used([tape], weights)


def discards_the_result(scores, mask):
    scores.masked_fill(~mask, -1e9)
    return scores


def test_a_mask_whose_result_is_discarded_is_ignored():
    result = inputs_used(discards_the_result)
    assert (result.status, result.input) == ("failed", "mask")


def test_a_mask_that_is_read_to_no_effect_is_ignored():
    assert inputs_used(lambda scores, mask: scores.masked_fill(mask.long() < 0, -1e9)).failed


def test_masks_that_are_used_or_all_ones_pass():
    assert inputs_used(lambda scores, mask: scores.masked_fill(~mask, -1e9)).passed
    assert inputs_used(discards_the_result, lengths=(6, 7)).passed


def test_a_mask_that_python_reads_passes():
    assert inputs_used(lambda s, mask: s.masked_fill(~torch.tensor(mask.tolist()), -1e9)).passed


def test_an_input_behind_a_zero_gate_passes():
    model = Net(lambda m, x, c: m.a(x) * (1 + m.gate(c)), a=nn.Linear(4, 1), gate=nn.Linear(2, 1))
    nn.init.zeros_(model.gate.weight)
    tape, weights = record(
        model, lambda: model(torch.randn(9, 4), torch.randn(9, 2)).square().mean()
    )
    assert check_inputs_used([tape], weights).passed


@pytest.mark.parametrize("name", CORRECT)
def test_correct_models_raise_no_alarm(name):
    model, batch, loss = CORRECT[name]()

    def step():
        if loss is None:
            return model(batch)
        rows = torch.randperm(len(batch[0]))
        return loss(model(*(x[rows] for x in batch[:-1])), batch[-1][rows])

    tape, weights = record(model, step)
    assert not check_batch_mixing(tape, weights).failed
    assert not check_future_leak(tape, weights).failed
    assert not check_inputs_used([tape], weights).failed


def test_features_as_many_as_the_rows_are_not_taken_for_the_batch():
    model = nn.Linear(12, 1)
    x, y = torch.randn(50, 5, 12), torch.randn(50, 5)

    def step():
        rows = torch.randperm(50)[:12]
        return F.mse_loss(model(x[rows].flatten(0, 1))[:, 0], y[rows].flatten())

    assert check_batch_mixing(*record(model, step)).passed


def test_a_shared_table_as_long_as_the_batch_is_not_taken_for_it():
    model = Net(lambda m, x, table: m.a(x) @ m.b(table).T, a=nn.Linear(4, 8), b=nn.Linear(9, 8))
    x, y, table = torch.randn(50, 4), torch.randint(3, (50,)), torch.randn(12, 9)

    def step():
        rows = torch.randperm(50)[:12]
        return F.cross_entropy(model(x[rows], table), y[rows])

    assert check_batch_mixing(*record(model, step)).passed


def test_a_sequence_autoencoder_may_read_what_it_decodes():
    def forward(m, text):
        _, code = m.encoder(m.embed(text))
        return m.head(m.decoder(m.embed(text[:, :-1]), code)[0]).mT

    encoder, decoder = (nn.GRU(8, 8, batch_first=True) for _ in range(2))
    parts = {"embed": nn.Embedding(20, 8), "head": nn.Linear(8, 20)}
    model, text = Net(forward, encoder=encoder, decoder=decoder, **parts), torch.randint(20, (8, 6))
    result = check_future_leak(*record(model, lambda: F.cross_entropy(model(text), text[:, 1:])))
    assert result.status == "inconclusive"
    assert "autoencoder" in result.summary


def test_a_mask_that_numpy_reads_passes():
    assert inputs_used(lambda s, mask: s - 1e9 * torch.tensor(~np.asarray(mask))).passed
