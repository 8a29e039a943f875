"""An evaluation is recognised wherever it happens, and our figure is the script's own."""

import textwrap

import pytest
from watching import watch_script

from gradsleuth.trace.measures import Evaluation

TRAINING = """
import copy, numpy as np, torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x = torch.randn(500, 8)
y = (x @ torch.randn(8, 3) + torch.randn(500, 3)).argmax(1)
held, labels = x[400:], y[400:]
def build():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))
model = build()
optimizer = torch.optim.Adam(model.parameters(), 0.02)
for step in range(84):
    rows = torch.arange(400).view(20, 20)[step % 20]
    optimizer.zero_grad()
    F.cross_entropy({prediction}, y[rows]).backward()
    optimizer.step()
"""
ACCURACIES = {
    "with grad": "accuracy = (model(held).argmax(1) == labels).float().mean()",
    "a reloaded copy": """
        twin = build()
        twin.load_state_dict(model.state_dict())
        accuracy = (twin.eval()(held).argmax(1) == labels).float().mean()
    """,
    "an averaged copy": """
        average = torch.optim.swa_utils.AveragedModel(model)
        average.update_parameters(model)
        with torch.no_grad():
            accuracy = (average(held).argmax(1) == labels).float().mean()
    """,
    "numpy": """
        truth = y.numpy()
        with torch.no_grad():
            scores = model(held).numpy()
        decided = np.argmax(scores, axis=1)
        accuracy = (decided == truth[400:]).mean()
    """,
    "numpy in a caller": """
        def predict(rows):
            return model(rows).argmax(1).cpu().numpy()
        def score(rows, truth):
            return np.mean(predict(rows) == truth)
        accuracy = score(held, labels.numpy())
    """,
    "scikit-learn": """
        from sklearn.metrics import accuracy_score
        decided = [c for rows in held.split(16) for c in model(rows).argmax(1).tolist()]
        accuracy_score(labels, np.zeros(100))
        accuracy = accuracy_score(y_true=labels.tolist(), y_pred=decided)
    """,
    "torchmetrics": """
        from torchmetrics.classification import MulticlassAccuracy, MulticlassConfusionMatrix
        metric = MulticlassConfusionMatrix(3)
        with torch.no_grad():
            for rows in torch.arange(100).split(30):
                metric.update(model(held[rows]), labels[rows])
        accuracy = metric.compute().trace() / 100
    """,
    "the best of the top two": """
        accuracy = (model(held).topk(2).indices == labels[:, None])[:, 0].float().mean()
    """,
    "weights used directly": """
        model.eval()
        with torch.no_grad():
            hidden = (held @ model[0].weight.T + model[0].bias).relu()
            top = F.linear(hidden, model[2].weight, model[2].bias).topk(2).indices
        accuracy = (top == labels[:, None])[:, 0].float().mean()
    """,
    "an object for an input": """
        model.register_forward_pre_hook(lambda _, given: given[0].nodes)
        graph = type("Graph", (), {"nodes": x})
        with torch.no_grad():
            accuracy = (model(graph)[400:].argmax(1) == labels).float().mean()
    """,
    "a loader's labels": """
        loader = DataLoader(TensorDataset(held, labels), 32)
        hits = [F.one_hot(model(a).argmax(1), 3)[range(len(b)), b] for a, b in loader]
        accuracy = torch.cat(hits).float().mean()
    """,
}


def watch(folder, ending, training=TRAINING, prediction="model(x[rows])"):
    script, figure = folder / "train.py", folder / "figure"
    saving = f"\nopen({str(figure)!r}, 'w').write(str(float(accuracy)))"
    script.write_text(training.format(prediction=prediction) + textwrap.dedent(ending) + saving)
    watched, crash = watch_script(script)
    assert (crash, watched._finished.problems) == (None, ())
    return watched._finished, float(figure.read_text())


@pytest.mark.parametrize("way", ACCURACIES)
def test_our_error_is_the_scripts(way, tmp_path):
    result, accuracy = watch(tmp_path, ACCURACIES[way])

    assert 0.5 < accuracy < 1
    assert result.health.validation.error == pytest.approx(1 - accuracy)
    assert result.health.validation.held_out
    assert [finding.rule for finding in result.findings if finding.severity != "note"] == []


def test_a_copy_is_compared_with_what_its_original_was_trained_on(tmp_path):
    result, _ = watch(
        tmp_path, "held, labels = x[:100], y[:100]" + textwrap.dedent(ACCURACIES["a reloaded copy"])
    )
    (seen,) = result.runs[0].all(Evaluation)

    assert (seen.rows, seen.trained_rows) == (100, 100)


@pytest.mark.parametrize(
    "nodes", ["slice(400, 470)", "torch.arange(400, 470)", "(torch.arange(500) - 434.5).abs() < 35"]
)
@pytest.mark.parametrize("decided", ["logits[nodes].argmax(1)", "logits.argmax(1)[nodes]"])
def test_masked_nodes_are_held_out_though_the_model_was_given_them(nodes, decided, tmp_path):
    ending = f"""
        with torch.no_grad():
            logits = model(x)
        for nodes in (slice(0, 20), {nodes}):
            accuracy = ({decided} == y[nodes]).float().mean()
    """
    result, accuracy = watch(tmp_path, ending, prediction="model(x)[rows]")
    (seen,) = result.runs[0].all(Evaluation)

    assert (seen.rows, seen.trained_rows, seen.count) == (70, 0, 70)
    assert result.health.validation.error == pytest.approx(1 - accuracy)


def test_a_row_of_several_narrow_inputs_is_known_by_all_of_them(tmp_path):
    training = TRAINING.replace(
        "model = build()", "model, user = nn.Bilinear(1, 8, 3), torch.ones(500, 1)"
    )
    ending = "accuracy = (model(user[400:], held).argmax(1) == labels).float().mean()"
    result, _ = watch(tmp_path, ending, training, "model(user[rows], x[rows])")
    (seen,) = result.runs[0].all(Evaluation)

    assert (seen.rows, seen.trained_rows) == (100, 0)


def test_a_rescaled_output_is_scored_in_the_units_of_training(tmp_path):
    training = TRAINING.replace("F.cross_entropy", "F.mse_loss").replace(".argmax(1)", "")
    ending = """
        prices = {"test": labels.numpy() * 50 + 900}
        with torch.no_grad():
            predicted = model(held).numpy() * 50 + 900
        errors = predicted - prices["test"]
        accuracy = np.mean(errors**2) / 50**2
    """
    result, loss = watch(tmp_path, ending, training)

    assert result.health.validation.loss == pytest.approx(loss, rel=1e-3)


def test_a_comparison_in_plain_python_is_seen_and_gives_no_figure(tmp_path):
    ending = """
        names = ["abc"[c] for c in model(held).argmax(1).tolist()]
        accuracy = sum(name == "abc"[c] for name, c in zip(names, labels)) / 100
    """
    validation = watch(tmp_path, ending)[0].health.validation

    assert (validation.loss, validation.error, validation.held_out) == (None, None, True)


@pytest.mark.parametrize(
    "ending",
    [
        "scores = model(held).detach().numpy()\naccuracy = (scores.argmax(1) == 2).mean()",
        "p = model(held).softmax(1)\naccuracy = (torch.rand_like(p) < p).sum()",
    ],
)
def test_predictions_that_meet_no_labels_are_no_validation(ending, tmp_path):
    assert watch(tmp_path, ending)[0].health.validation is None


def test_looking_ahead_runs_none_of_the_scripts_code(tmp_path):
    ending = """
        class Labels:
            asked = 0
            def __getitem__(self, rows):
                Labels.asked += 1
                return labels.numpy()
        truth = Labels()
        (model(held).argmax(1).numpy() == truth[:]).mean()
        accuracy = Labels.asked
    """
    assert watch(tmp_path, ending)[1] == 1


@pytest.mark.parametrize(
    "loss",
    [
        'F.cross_entropy(model(held), some, reduction="sum") / 25',
        "F.cross_entropy(model(held), some, size_average=False) / 25",
        "sum(F.cross_entropy(model(a), b) * (b >= 0).sum() "
        "for a, b in zip(held.split(50), some.split(50))) / 25",
    ],
)
def test_a_validation_loss_is_a_mean_over_the_labels_that_count(loss, tmp_path):
    ending = f"some = labels.clone()\nsome[23:98] = -100\naccuracy = {loss}"
    result, expected = watch(tmp_path, ending)
    (seen,) = result.runs[0].all(Evaluation)

    assert (seen.script_loss, seen.loss) == pytest.approx((expected, expected), rel=1e-5)


def test_a_loader_that_is_read_one_batch_ahead_makes_one_evaluation(tmp_path):
    ending = """
        from accelerate.data_loader import DataLoaderShard
        loader = DataLoaderShard(TensorDataset(held, labels), batch_size=32)
        with torch.no_grad():
            accuracy = sum((model(a).argmax(1) == b).sum() for a, b in loader) / 100
    """
    result, accuracy = watch(tmp_path, ending)

    assert [evaluation.count for evaluation in result.main_run.all(Evaluation)] == [100]
    assert result.health.validation.error == pytest.approx(1 - accuracy)
