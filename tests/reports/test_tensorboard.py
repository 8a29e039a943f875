import pytest
import torch
from reporting import MODEL, SETUP, STEPS
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html

from gradsleuth.cli import outputs


def read(folder):
    return EventAccumulator(str(folder / "board"), {"scalars": 0, "tensors": 0}).Reload()


def test_the_series_are_those_of_the_training(diagnosed):
    board, script = read(diagnosed.folder), {}
    exec(SETUP + MODEL, script)
    model, rows = script["model"], torch.randperm(600)[:30]
    loss = torch.nn.functional.cross_entropy(model(script["x"][rows]), script["y"][rows])
    loss.backward()

    losses = board.Scalars("gradsleuth/loss")
    assert [point.step for point in losses] == list(range(1, STEPS + 1))
    assert losses[0].value == pytest.approx(loss.item())
    for name, weight in model.named_parameters():
        gradient = board.Scalars(f"gradsleuth.gradient_norm/{name}")[0]
        assert (gradient.step, gradient.value) == (
            1,
            pytest.approx(weight.grad.norm().item(), 1e-4),
        )
    assert len(board.Scalars("gradsleuth.update_ratio/0.weight")) > 10
    assert [p.step for p in board.Scalars("gradsleuth/validation_loss")] == [*range(20, 121, 20)]


def test_a_finding_is_text_in_which_no_markup_takes_effect(crashed):
    board, tag = read(crashed.folder), "gradsleuth/findings/1-double-softmax"
    assert board.SummaryMetadata(tag).plugin_data.plugin_name == "text"
    (event,) = board.Tensors(tag)
    html = markdown_to_safe_html(event.tensor_proto.string_val[0].decode())
    assert html.startswith("<pre><code>error[double-softmax]")
    assert "&lt;img" in html and html.count("<") == 4


def test_the_missing_extra_is_named(crashed, report, monkeypatch):
    monkeypatch.setattr(outputs, "find_spec", lambda name: None)
    status, _, error = report(crashed.folder, "--tensorboard", "other")
    assert status == 2 and "gradsleuth[tensorboard]" in error
