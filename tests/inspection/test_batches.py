"""A batch as the model receives it, the worst rows and the confusion matrix."""

import base64
import io

import numpy as np
import pytest
from inspecting import (
    HEAD,
    IMAGES,
    NEXT_TOKEN,
    TEXT,
    UNNORMALISED,
    inspected,
    printed,
    script,
)
from PIL import Image
from reporting import MARKUP, validated
from tracing import trace_source

from gradsleuth.report.html.inspection import render_inspection_page
from gradsleuth.report.json_inspection import render_inspection_json
from gradsleuth.report.pictures import data_url
from gradsleuth.trace.examples import ShownBatch

TABLE = """
import pandas as pd
frame = pd.DataFrame(torch.randn(120, 3).numpy() + [0, 5, 10], columns=["age", "dose", "weight"])
labels = torch.tensor(frame["age"].values).float()[:, None]
ours, theirs = frame[["age", "dose", "weight"]], frame[["age", "weight", "dose"]]
train = TensorDataset(torch.tensor(ours.values[:80]).float(), labels[:80])
held = TensorDataset(torch.tensor(theirs.values[80:]).float(), labels[80:])
model = nn.Linear(3, 1)
"""
MASKS = """
masks = torch.zeros(48, 8, 8).long()
masks[:, :4] = 1
images = torch.rand(48, 1, 8, 8) + masks[:, None]
train, held = TensorDataset(images[:32], masks[:32]), TensorDataset(images[32:], masks[32:])
model = nn.Conv2d(1, 2, 1)
"""


@pytest.fixture
def inspect(tmp_path):
    """Whatever is inspected must also fit the schema, and make a page and a listing."""

    def inspect(source):
        inspection = inspected(tmp_path, source)
        (tmp_path / "r.json").write_text(render_inspection_json(inspection))
        assert validated(tmp_path / "r.json")["health"]["loss"]
        assert "Training batch" in render_inspection_page(inspection)
        assert "Training batch" in printed(inspection)
        return inspection

    return inspect


def pixels(picture):
    data = base64.b64decode(data_url(picture).partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(data)))


def marked(example):
    return [(p.text.strip(), p.label) for p in example.text if p.supervised]


def test_images_come_with_their_labels_and_the_wrong_label_is_the_worst_row(inspect):
    batches = inspect(script(IMAGES)).batches
    left, right = batches.training.examples[:2]

    assert (left.label, right.label) == ("left (0)", "right (1)")
    assert pixels(left.picture)[:, :4].min() > 180 > 70 > pixels(left.picture)[:, 4:].max()
    worst = batches.held_out.worst[0]
    assert (worst.batch, worst.row, worst.label, worst.predicted) == (1, 5, "left (0)", "right (1)")
    assert batches.held_out.confusion == ((20, 1), (0, 19))
    assert (batches.held_out.scored, batches.held_out.step, batches.differences) == (40, 10, ())


def test_a_missing_normalisation_is_said(inspect):
    assert "The held-out inputs lie on another scale" in printed(inspect(script(UNNORMALISED)))


def test_two_numberings_of_the_classes_are_said(inspect):
    source = script(IMAGES + 'held.classes = ["right", "left"]')
    assert "0 is 'left' in training, and 'right'" in inspect(source).batches.differences[0]


@pytest.mark.parametrize(
    ("model", "loss"),
    [
        ("nn.Conv2d(1, 2, 1)", "F.cross_entropy(model(x), y)"),
        ("nn.Conv2d(1, 1, 1)", "F.binary_cross_entropy_with_logits(model(x), y[:, None].float())"),
        (
            "nn.Conv2d(1, 2, 1)",
            "F.cross_entropy(model(x).movedim(1, 3).flatten(0, 2), y.flatten())",
        ),
    ],
)
def test_a_mask_is_shown_beside_its_image(inspect, model, loss):
    batches = inspect(script(MASKS.replace("nn.Conv2d(1, 2, 1)", model), loss)).batches

    assert batches.training.examples[0].label_picture.pixels == bytes([1] * 32 + [0] * 32)
    assert batches.held_out.worst[0].predicted_picture.is_mask


def test_a_table_has_the_names_of_its_frame(inspect):
    batches = inspect(script(TABLE, "F.mse_loss(model(x), y)")).batches
    row, worst = batches.training.examples[0], batches.held_out.worst[0]

    assert [column.name for column in batches.training.columns] == ["age", "dose", "weight"]
    assert float(row.label) == pytest.approx(row.numbers[0], rel=0.01)
    assert worst.loss == pytest.approx((float(worst.label) - float(worst.predicted)) ** 2, rel=0.05)
    assert batches.odd_columns == {1, 2}
    assert "another order: age, weight and dose" in batches.differences[0]


@pytest.mark.parametrize(
    "loss",
    [
        NEXT_TOKEN,
        "F.cross_entropy(model(x[:, :-1]).transpose(1, 2), y[:, 1:])",
        "F.cross_entropy(model(x.T[:-1]).flatten(0, 1), y.T[1:].flatten())",
    ],
)
def test_the_supervised_tokens_are_marked(inspect, loss):
    inspection = inspect(script(TEXT, loss))

    assert "one two +[[ three four]]" in printed(inspection)
    assert inspection.batches.training.supervision.ahead == 1
    assert len(inspection.batches.held_out.worst) == 8


def test_an_inverted_mask_marks_the_prompt(inspect):
    inverted = TEXT.replace("labels[:, :3] = labels[:, 5] = -100", "labels[:, 3:] = -100")
    assert "one[[ two +]] three four (1 padding)" in printed(inspect(script(inverted, NEXT_TOKEN)))


def test_a_hidden_token_is_shown_with_its_label(inspect):
    loss = "F.cross_entropy(model(x.where(y < 0, 1)).flatten(0, 1), y.flatten())"
    example = inspect(script(TEXT, loss)).batches.training.examples[0]
    assert marked(example) == [("+", "three"), ("+", "four")]


def test_a_tokenizer_decodes_characters_that_span_several_tokens(inspect):
    setup = """
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
coder = Tokenizer(models.BPE({byte: number for number, byte in enumerate(alphabet)}, []))
coder.pre_tokenizer, coder.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
ids = torch.tensor([coder.encode(f"{n:02} 雪: snö").ids for n in range(48)])
labels = ids.clone()
labels[:, :7] = -100
train, held = TensorDataset(ids[:32], labels[:32]), TensorDataset(ids[32:], labels[32:])
model = nn.Sequential(nn.Embedding(256, 8), nn.Linear(8, 256))
"""
    assert "00 雪:[[ snö]]" in printed(inspect(script(setup, NEXT_TOKEN)))


def test_without_a_vocabulary_the_ids_are_shown(inspect):
    text = printed(inspect(script(TEXT.replace("stoi", "table"), NEXT_TOKEN)))
    assert "2 3 1[[ 4 5]]" in text and "no vocabulary was found" in text


def test_a_loss_by_hand_takes_its_labels_from_the_loader(inspect):
    loss = "-model(x).log_softmax(1)[torch.arange(len(y)), y].mean()"
    training = inspect(script(IMAGES, loss)).batches.training
    assert [example.label for example in training.examples[:2]] == ["0", "1"]
    assert "loader" in training.labels.name


def test_the_input_is_shown_as_it_was_before_the_model_changed_it(inspect):
    source = script(IMAGES.replace("nn.Flatten()", "nn.ReLU(inplace=True), nn.Flatten()"))
    assert inspect(source).batches.training.arguments[0].summary.low < -2


def test_a_graph_shows_the_nodes_that_are_scored(inspect):
    source = f"""{HEAD}
x, model = torch.randn(60, 5), nn.Linear(5, 3)
y = x[:, :3].argmax(1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(3):
    optimizer.zero_grad()
    F.cross_entropy(model(x)[torch.arange(10, 40)], y[10:40]).backward()
    optimizer.step()
"""
    batches = inspect(source).batches
    assert batches.held_out is None
    assert [example.row for example in batches.training.examples[:2]] == [10, 11]
    assert all(e.label == str(np.argmax(e.numbers[:3])) for e in batches.training.examples)


def test_an_evaluation_of_the_training_rows_is_not_taken_for_the_held_out_one(inspect):
    ending = "    with torch.no_grad():\n        F.cross_entropy(model(train[:][0]), train[:][1])\n"
    held_out = inspect(script(IMAGES) + ending).batches.held_out
    assert (held_out.scored, held_out.trained_on) == (40, False)


def test_the_users_text_stays_text(inspect):
    inspection = inspect(script(TEXT + f"stoi[{MARKUP!r}] = stoi.pop('three')", NEXT_TOKEN))
    page, text = render_inspection_page(inspection), printed(inspection)

    assert "<img src=x" not in page and "&lt;img src=x" in page
    assert "[red]b[/red]" in text
    assert not any(mark in page + text for mark in "\x1b\u202e")


def test_watching_for_examples_changes_no_weight(tmp_path):
    source = script(IMAGES) + "open(__file__ + '.out', 'w').write(str(model[1].weight.tolist()))"
    plain = trace_source(tmp_path, source).result
    weights = (tmp_path / "train.py.out").read_text()
    inspected(tmp_path, source)

    assert (tmp_path / "train.py.out").read_text() == weights
    assert not plain.main_run.all(ShownBatch)


@pytest.mark.slow
def test_a_decoders_labels_are_a_text_of_their_own(inspect):
    setup = """
from transformers import T5Config, T5ForConditionalGeneration
sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 1}
model = T5ForConditionalGeneration(T5Config(vocab_size=6, decoder_start_token_id=0, **sizes))
"""
    loss = "model(input_ids=x, attention_mask=x != 0, labels=y).loss"
    example = inspect(script(TEXT + setup, loss)).batches.training.examples[0]
    assert (example.label, marked(example)) == (" three four", [])
    assert [(p.tokens, p.padding) for p in example.text] == [(5, False), (1, True)]
