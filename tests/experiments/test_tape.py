import copy
import weakref

import pytest
import torch
import torch.nn.functional as F
from experiments.models import CORRECT, around
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from gradsleuth.experiments.checks.learners import TapeLearner
from gradsleuth.experiments.tape import memory
from gradsleuth.experiments.tape.ops import Inconclusive
from gradsleuth.experiments.tape.recorder import Recorder
from gradsleuth.experiments.tape.replay import Program, as_recorded, gradients_from


def step(model, batch, loss):
    value = model(batch) if loss is None else loss(model(*batch[:-1]), batch[-1])
    value.backward()
    return value.detach()


def trainable(model):
    return [p for p in model.parameters() if p.requires_grad]


def record(model, batch, loss, **options):
    with Recorder(trainable(model), **options) as recorder:
        step(model, batch, loss)
    return recorder.tape()


def assert_replays(tape, model, loss):
    taken = Program(tape, [tape.loss, *tape.gradient_taps]).run(
        [p.detach() for p in trainable(model)]
    )
    assert torch.equal(taken[tape.loss], loss)
    for index, gradient in gradients_from(tape, taken).items():
        assert torch.equal(gradient.to_dense(), trainable(model)[index].grad.to_dense())


@pytest.mark.parametrize("name", CORRECT)
def test_a_replay_is_bit_exact(name):
    model, batch, loss = CORRECT[name]()
    with Recorder(trainable(model)) as recorder:
        value = step(model, batch, loss)
    assert_replays(recorder.tape(), model, value)


MOVES = [
    lambda h: h.flip(0),
    lambda h: h.t().contiguous().t(),
    lambda h: h.clone().add_(h[:1]),
    lambda h: h[:, :1].expand(-1, 8) + h,
    lambda h: torch.cat([h[:, 5:], h[:, :5].tanh()], 1),
    lambda h: torch.zeros(16, 8).index_add_(0, torch.arange(16) // 2, h),
    lambda h: torch.ones(2, 16, 8).select(0, 1).mul_(h),
    lambda h: h.clone().unsqueeze_(0).squeeze_(0),
    lambda h: h * h.data.sign(),
    lambda h: h[h.sum(1).argsort()],
]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.sampled_from(MOVES), max_size=5))
def test_any_chain_of_views_and_writes_replays_at_other_weights(moves):
    def chain(h):
        for move in moves:
            h = move(h)
        return h

    model, batch, loss = around(chain)
    tape = record(model, batch, loss)
    for parameter in model.parameters():
        parameter.grad = None
        parameter.data.normal_()
    assert_replays(tape, model, step(model, batch, loss))


def test_recording_changes_neither_the_step_nor_torch():
    def patched_things():
        owners = (
            torch.Tensor,
            nn.Module,
            torch.autograd,
            torch._VF,
            torch.autograd.Function.__base__,
        )
        return [dict(vars(owner)) for owner in owners], torch._C._len_torch_function_stack()

    model, batch, loss = CORRECT["dropout"]()
    twin, state = copy.deepcopy(model), torch.get_rng_state()
    step(twin, batch, loss)
    expected, before = torch.get_rng_state(), patched_things()
    torch.set_rng_state(state)
    record(model, batch, loss)
    assert torch.equal(torch.get_rng_state(), expected)
    assert all(p.grad.equal(q.grad) for p, q in zip(trainable(model), trainable(twin), strict=True))
    assert patched_things() == before


def test_training_on_a_tape_matches_eager_training():
    model, batch, loss = CORRECT["convolution_with_batch_norm_and_pooling"]()
    learner = TapeLearner(
        [record(model, batch, loss)], [p.detach().clone() for p in trainable(model)]
    )
    eager, taped = torch.optim.Adam(trainable(model)), torch.optim.Adam(learner.parameters)
    for _ in range(10):
        eager.zero_grad()
        taped.zero_grad()
        assert learner.learn(0).loss == step(model, batch, loss).item()
        eager.step()
        taped.step()


def test_noise_is_drawn_anew_and_alike_in_a_checkpoints_two_passes():
    model, batch, loss = CORRECT["reentrant_checkpoint"]()
    learner = TapeLearner([record(model, batch, loss)], [p.detach() for p in trainable(model)])
    model.zero_grad()
    torch.manual_seed(5)
    expected = step(model, batch, loss).item()
    torch.manual_seed(5)
    assert learner.learn(0).loss == expected
    for ours, theirs in zip(learner.parameters, trainable(model), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)
    assert learner.score(0).loss != expected


def test_the_tape_keeps_the_batch_but_not_the_dataset_or_side_work():
    model, dataset = nn.Linear(6, 3), torch.randn(100_000, 6)
    with Recorder(trainable(model)) as recorder:
        logits = model(dataset[torch.randperm(100_000)[:8]] * 2)
        logits.cumsum(0)
        F.cross_entropy(logits, torch.zeros(8).long()).backward()
    assert recorder.tape().size < 1000
    assert not {"cumsum", "randperm", "index"} & {op.name for op in recorder.tape().ops}


def test_a_replay_frees_as_it_goes():
    def deep(h):
        for _ in range(50):
            h = h.tanh()
        return h

    model, batch, loss = around(deep)
    tape, made, alive = record(model, batch, loss), [], []

    def call(op, args, kwargs):
        result = as_recorded(op, args, kwargs)
        made.extend([weakref.ref(result)] if op.name == "tanh" else [])
        alive.append(sum(ref() is not None for ref in made))
        return result

    Program(tape, [tape.loss]).run([p.detach() for p in trainable(model)], call=call)
    assert len(made) == 50
    assert max(alive) == 2


def test_a_tape_that_cannot_fit_is_refused_before_the_step(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda device: 1000)
    with Recorder(trainable(around(torch.tanh)[0])) as recorder:
        assert not recorder.recording
    with pytest.raises(Inconclusive, match="need at least"):
        recorder.tape()


def test_a_tape_that_outgrows_its_room_is_dropped_and_the_step_goes_on():
    model, batch, loss = around(torch.tanh)
    with pytest.raises(Inconclusive, match="would not fit"):
        record(model, batch, loss, room=2000)
    assert all(p.grad is not None for p in model.parameters())


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda h: h / h.std().item(), "out of torch"),
        (lambda h: h * torch.tensor(h.detach().numpy() > 0), "out of torch"),
        (lambda h: h if h.abs().max() < 50 else h / 2, "branches"),
        (lambda h: h + h[h > 1].sum(), "shape depends"),
    ],
)
def test_training_is_refused_at_the_line_that_the_tape_cannot_follow(function, reason):
    model, batch, loss = around(function)
    tape = record(model, batch, loss)
    with pytest.raises(Inconclusive, match=reason) as raised:
        TapeLearner([tape], [100 * p.detach() for p in trainable(model)]).learn(0)
    assert raised.value.place.line == function.__code__.co_firstlineno


def test_a_number_that_is_only_logged_does_not_stop_training():
    log = []
    model, (x, y), loss = around(lambda h: log.append(h.std().item()) or h)
    tapes = [record(model, (x + shift, y), loss) for shift in range(3)]
    assert TapeLearner(tapes, [p.detach() for p in trainable(model)]).learn(2).loss > 0


def test_work_that_the_tape_missed_fails_the_replay():
    def behind_torchs_back(h):
        h = h.clone()
        h.detach().numpy()[:] *= 2
        return h

    with pytest.raises(Inconclusive, match="does not reproduce"):
        record(*around(behind_torchs_back))


def test_a_graph_from_an_earlier_step_is_refused():
    model = nn.Linear(3, 3)
    early = model(torch.randn(2, 3))
    with Recorder(trainable(model)) as recorder:
        model(early).sum().backward()
    with pytest.raises(Inconclusive, match="earlier step"):
        recorder.tape()
