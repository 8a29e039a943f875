import textwrap

import pytest
from tracing import assert_found_and_mended, trace_source

SCRIPT = """
import math
import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import confusion_matrix, f1_score, r2_score, roc_auc_score
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x = torch.randn(192, 4)
{task}
x_train, y_train, x_val, y_val = x[:128], y[:128], x[128:], y[128:]
val_loader = DataLoader(TensorDataset(x_val, y_val), batch_size=8)
optimizer = torch.optim.Adam(model.parameters(), lr={rate})
{before}
for epoch in range(3):
    for rows in torch.randperm(128).split({batch}):
        optimizer.zero_grad()
        criterion(model(x_train[rows]), y_train[rows]).backward()
        optimizer.step()
    with torch.no_grad():
{scoring}
"""
TASKS = {
    "classes": "y, model, criterion = x[:, :3].argmax(1), nn.Linear(4, 3), F.cross_entropy",
    "binary": "y, model = (x[:, :1] + x[:, 1:2] ** 2 > 1).float(), nn.Linear(4, 1)\n"
    "criterion = F.binary_cross_entropy_with_logits",
    "rare": "y, model = (x[:, :1] > 1).float(), nn.Linear(4, 1)\nmodel.bias.data.fill_(-1)\n"
    "criterion = F.binary_cross_entropy_with_logits",
    "sure": "y, model = (x[:, :1] > 0).float(), nn.Linear(4, 1)\n"
    "criterion = F.binary_cross_entropy_with_logits",
    "tags": "y, model = (x > 0).float(), nn.Linear(4, 4)\n"
    "criterion = F.binary_cross_entropy_with_logits",
    "values": "y, model, criterion = x[:, :1] * 3 + x[:, 1:2] ** 2, nn.Linear(4, 1), F.mse_loss",
    "scaled": "price = 500 + 80 * x[:, :1]\ncentre, spread = price.mean(), price.std()\n"
    "y, model, criterion = (price - centre) / spread, nn.Linear(4, 1), F.mse_loss",
    "padded": "x = torch.randint(5, (192, 6)) * (torch.arange(6) < 3)\n"
    "y, model = x, nn.Sequential(nn.Embedding(5, 5))\n"
    "criterion = lambda out, y: F.cross_entropy(out.transpose(1, 2), y, ignore_index=0)",
}
METER = """
class Meter:
    def __init__(self):
        self.reset()
    def reset(self):
        self.total, self.count = 0, 0
    def update(self, value, n):
        self.total += value * n
        self.count += n
"""
CELLS = """
        logits = model(x_val)
        print("val_loss", criterion(logits, y_val).item())
        said, truth = logits > 0, y_val > 0.5
        tp, fp, fn = (said & truth).sum(), (said & ~truth).sum(), (~said & truth).sum()
"""
# Each is a task, what stands before the training, and the scoring. The line that ends in `# here`
# is at fault.
FAULTS = {
    "the recall for the precision": (
        "binary",
        "",
        CELLS
        + """
        precision = tp / (tp + fn + 1e-9)  # here
        print(f"val_precision {precision:.3f}")
        """,
    ),
    "a union that counts the overlap twice": (
        "binary",
        "",
        CELLS
        + """
        iou = tp / (said.sum() + truth.sum())  # here
        print(f"val_iou {iou:.3f}")
        """,
    ),
    "the cells in another order": (
        "binary",
        "",
        """
        tp, fp, fn, tn = confusion_matrix(y_val, model(x_val) > 0).ravel()  # here
        print(f"val_recall {tp / (tp + fn):.3f}")
        """,
    ),
    "micro for macro": (
        "rare",
        "",
        """
        f1 = f1_score(y_val, model(x_val) > 0, average="micro")  # here
        print(f"val_macro_f1 {f1:.3f}")
        """,
    ),
    "a share of the guesses": (
        "classes",
        "",
        """
        hits = model(x_val).topk(2).indices == y_val[:, None]  # here
        print(f"val_top2 {hits.float().mean():.3f}")
        """,
    ),
    "the best score for its class": (
        "classes",
        "",
        """
        said, _ = torch.max(model(x_val), 1)  # here
        print(f"val_acc {(said.long() == y_val).float().mean():.3f}")
        """,
    ),
    "the first batch": (
        "classes",
        "",
        """
        hits = 0
        for xb, yb in val_loader:
            hits += (model(xb).argmax(1) == yb).sum().item()
            break  # here
        print(f"val_acc {hits / len(y_val):.3f}")
        """,
    ),
    "dropped rows": (
        "classes",
        "loader = DataLoader(TensorDataset(x_val, y_val), 24, drop_last=True)  # here",
        """
        hits = 0
        for xb, yb in loader:
            hits += (model(xb).argmax(1) == yb).sum().item()
        print(f"val_acc {hits / len(loader.dataset):.3f}")
        """,
    ),
    "a small last batch": (
        "values",
        "y_val[-2:] += 40",
        """
        errors = []
        for xb, yb in DataLoader(TensorDataset(x_val, y_val), 62):
            errors.append((model(xb) - yb).abs().mean().item())  # here
        print(f"val_mae {np.mean(errors):.3f}")
        """,
    ),
    "all pairs": (
        "classes",
        "",
        """
        best = model(x_val).argmax(1, keepdim=True)
        acc = (best == y_val).float().mean()  # here
        print(f"val_acc {acc:.3f}")
        """,
    ),
    "logits at a half": (
        "binary",
        "",
        """
        said = model(x_val) > 0.5  # here
        print("val acc", (said == y_val).float().mean().item())
        """,
    ),
    "probabilities at zero": (
        "binary",
        "",
        """
        said = torch.sigmoid(model(x_val)) > 0  # here
        print("val acc %.3f" % (said == y_val).float().mean())
        """,
    ),
    "the best of one score": (
        "binary",
        "",
        """
        said = model(x_val).argmax(1)  # here
        print("val acc {:.3f}".format((said == y_val[:, 0]).float().mean()))
        """,
    ),
    "swapped": (
        "values",
        "",
        """
        r2 = r2_score(model(x_val).numpy(), y_val.numpy())  # here
        print({"val_r2": r2})
        """,
    ),
    "area of decisions": (
        "binary",
        "",
        """
        scores = model(x_val).sigmoid()
        said = (scores > 0.5).long()
        print(f"val_f1 {f1_score(y_val, said):.3f}")
        print(f"val_auc {roc_auc_score(y_val, said):.3f}")  # here
        """,
    ),
    "mean of batches": (
        "rare",
        "",
        """
        each = []
        for xb, yb in val_loader:
            each.append(f1_score(yb, model(xb) > 0, zero_division=0))  # here
        print(f"val_f1 {np.mean(each):.3f}")
        """,
    ),
    "mean of roots": (
        "values",
        "y_val[:8] += 40",
        """
        total = 0
        for xb, yb in val_loader:
            total += F.mse_loss(model(xb), yb).sqrt().item()  # here
        print(f"val_rmse {total / len(val_loader):.3f}")
        """,
    ),
    "no root": (
        "values",
        "",
        """
        rmse = ((model(x_val) - y_val) ** 2).mean()  # here
        print(f"val_rmse {rmse:.3f}")
        """,
    ),
    "counts never reset": (
        "classes",
        "hits, seen = 0, 0  # here",
        """
        for xb, yb in val_loader:
            hits += (model(xb).argmax(1) == yb).sum().item()
            seen += len(yb)
        print(f"val_acc {100 * hits / seen:.1f}")
        """,
    ),
    "meter never reset": (
        "values",
        METER + "meter = Meter()  # here",
        """
        for xb, yb in val_loader:
            meter.update(F.mse_loss(model(xb), yb).item(), len(yb))
        print(f"val_loss {meter.total / meter.count:.3f}")
        """,
    ),
    "a default that is kept": (
        "values",
        """
model.weight.data -= 1
def score(errors=[]):  # here
    for xb, yb in val_loader:
        errors.append((model(xb) - yb).abs())
    return torch.cat(errors).mean()
""",
        """
        print(f"val_mae {score():.3f}")
        """,
    ),
    "reset for each batch": (
        "values",
        "",
        """
        for xb, yb in val_loader:
            total = 0  # here
            total += (model(xb) - yb).abs().sum()
        print(f"val_mae {total / len(y_val):.3f}")
        """,
    ),
    "overwritten": (
        "classes",
        "",
        """
        hits = 0
        for xb, yb in val_loader:
            hits = (model(xb).argmax(1) == yb).sum().item()  # here
        print(f"val_acc {hits / len(y_val):.3f}")
        """,
    ),
    "denominator": (
        "classes",
        "",
        """
        hits = 0
        for xb, yb in val_loader:
            hits += (model(xb).argmax(1) == yb).float().mean().item()
        print(f"val_acc {hits / len(val_loader.dataset):.3f}")  # here
        """,
    ),
    "padding": (
        "padded",
        "",
        """
        hits = model(x_val).argmax(-1) == y_val  # here
        print(f"val_acc {hits.float().mean():.3f}")
        """,
    ),
    "half of the way back to the labels' units": (
        "scaled",
        "",
        """
        predicted = model(x_val) * spread  # here
        print(f"val_mae {(predicted - price[128:]).abs().mean():.3f}")
        """,
    ),
    "the training's variable": (
        "classes",
        "",
        """
        with torch.enable_grad():
            loss = criterion(model(x_train), y_train)
            loss.backward()
        held = criterion(model(x_val), y_val)
        print(f"val_loss {loss.item():.3f}")  # here
        """,
    ),
    "shuffled predictions": (
        "classes",
        "loader = DataLoader(x_val, batch_size=16, shuffle=True)  # here",
        """
        said = torch.cat([model(xb).argmax(1) for xb in loader])
        print(f"val_acc {(said == y_val).float().mean():.3f}")
        """,
    ),
    "shuffled by a function's default": (
        "classes",
        "def batches(rows, shuffle=True):\n"
        "    return DataLoader(rows, batch_size=16, shuffle=shuffle)\n"
        "loader = batches(x_val)  # here",
        """
        said = torch.cat([model(xb).argmax(1) for xb in loader])
        print(f"val_acc {(said == y_val).float().mean():.3f}")
        """,
    ),
}
# These are settled only by a trial.
SUSPECTS = {
    "the lowest scores first": (
        "classes",
        "",
        """
        logits = model(x_val)
        ranked = logits.argsort(1)[:, :1]  # here
        print(f"hit@1 {(ranked == y_val[:, None]).any(1).float().mean():.3f}")
        """,
    ),
    "truncated probabilities": (
        "binary",
        "",
        """
        said = model(x_val).sigmoid().long()  # here
        print(f"val_acc {(said == y_val).float().mean():.3f}")
        """,
    ),
    "a score that is low for the positives": (
        "sure",
        "",
        """
        scores = -model(x_val)  # here
        print(f"val_auc {roc_auc_score(y_val, scores):.3f}")
        """,
    ),
    "a softmax over several labels": (
        "tags",
        "",
        """
        chances = model(x_val).softmax(1)  # here
        print(f"val_acc {((chances > 0.5) == y_val).float().mean():.3f}")
        """,
    ),
    "a gallery from before the training": (
        "classes",
        "with torch.no_grad():\n    bank = model(x_train)  # here",
        """
        nearest = (model(x_val) @ bank.T).argmax(1)
        print(f"knn_acc {(y_train[nearest] == y_val).float().mean():.3f}")
        """,
    ),
}
LOOK_ALIKES = {
    "a score for each label, from layers that are called one by one": (
        "classes",
        "layers = [nn.Linear(4, 4), nn.Linear(4, 4)]\n"
        "shuffled = DataLoader(TensorDataset(x_val, y_val), batch_size=64, shuffle=True)",
        """
        xb, yb = next(iter(shuffled))
        scores = []
        for label in range(3):
            h, parts = xb + label, []
            for layer in layers:
                h = layer(h)
                parts += [h.pow(2).mean(1)]
            scores += [sum(parts).unsqueeze(1)]
        print("error", 1 - torch.cat(scores, 1).argmax(1).eq(yb).float().mean().item())
        """,
    ),
    "counts by hand, also of the other class": (
        "binary",
        "",
        CELLS
        + """
        tn = len(said) - tp - fp - fn
        precision, recall = tp / (tp + fp), tp / (tp + fn)
        f1 = 2 * precision * recall / (precision + recall)
        print(f"precision {precision:.3f} recall {recall:.3f} f1 {f1:.3f}")
        print(f"negative recall {tn / (tn + fp):.3f} iou {tp / (tp + fp + fn):.3f}")
        """,
    ),
    "a ranking that is read from its end, and the drift of the same rows": (
        "classes",
        "with torch.no_grad():\n    before = model(x_val)",
        """
        logits = model(x_val)
        ranked = logits.argsort(1)[:, -1:]
        print(f"hit@1 {(ranked != y_val[:, None]).float().mean():.3f}")
        print(f"similarity {F.cosine_similarity(logits, before).mean():.3f}")
        """,
    ),
    "dropped rows that are not counted": (
        "classes",
        "loader = DataLoader(TensorDataset(x_val, y_val), 24, drop_last=True)",
        """
        hits = seen = 0
        for xb, yb in loader:
            _, said = torch.max(model(xb), 1)
            hits, seen = hits + (said == yb).sum().item(), seen + len(yb)
        print(f"val_acc {hits / seen:.3f}")
        """,
    ),
    "meters that are reset, and the best and the mean so far": (
        "classes",
        METER + "meter, history = Meter(), []",
        """
        meter.reset()
        for xb, yb in val_loader:
            meter.update((model(xb).argmax(1) == yb).float().mean().item(), len(yb))
        history.append(meter.total / meter.count)
        print(f"val_acc {history[-1]:.3f} best {max(history):.3f} mean acc {np.mean(history):.3f}")
        """,
    ),
    "pooled figures, with a tuned threshold": (
        "binary",
        "",
        """
        scores = torch.cat([model(xb).sigmoid() for xb, _ in val_loader])
        f1 = max(f1_score(y_val, scores > cut) for cut in (0.3, 0.5, 0.7))
        print(f"val_f1 {f1:.3f} val_auc {roc_auc_score(y_val, scores):.3f}")
        """,
    ),
    "an error in other units, and a summed loss": (
        "values",
        "",
        """
        total = 0
        for xb, yb in val_loader:
            total += F.mse_loss(model(xb), yb).item()
        print(f"val_rmse {(total / len(val_loader)) ** 0.5 * 12.5:.3f} val_loss {total / 64:.3f}")
        """,
    ),
    "the labels' own units": (
        "scaled",
        "",
        """
        predicted = model(x_val) * spread + centre
        print(f"val_mae {(predicted - price[128:] - 300).abs().mean():.3f}")
        """,
    ),
    "masked padding": (
        "padded",
        "",
        """
        counts = y_val != 0
        hits = (model(x_val).argmax(-1) == y_val) & counts
        print(f"val_acc {hits.sum() / counts.sum():.3f}")
        """,
    ),
    "the top two": (
        "classes",
        "",
        """
        hits = (model(x_val).topk(2).indices == y_val[:, None]).any(1)
        print(f"val_acc {hits.float().mean():.3f}")
        """,
    ),
}


def script(task, before, scoring):
    scoring = textwrap.indent(textwrap.dedent(scoring), " " * 8)
    # Units are judged only of a model that has had the steps to show its skill.
    rate, batch = {"classes": (0.1, 32), "scaled": (0.1, 6), "sure": (0.1, 6)}.get(task, (0.2, 32))
    return SCRIPT.format(task=TASKS[task], before=before, scoring=scoring, rate=rate, batch=batch)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_step_that_went_wrong_is_marked_and_mended(tmp_path, fault):
    before, after = assert_found_and_mended(tmp_path, script(*FAULTS[fault]), "wrong-figure")
    assert before.found("wrong-figure")[0].likelihood == 1
    assert not after.found("wrong-figure")
    assert before.stdout != after.stdout


@pytest.mark.parametrize("fault", SUSPECTS)
def test_a_suspect_step_is_marked_and_its_edit_raises_the_figure(tmp_path, fault):
    before, after = assert_found_and_mended(tmp_path, script(*SUSPECTS[fault]), "wrong-figure")
    assert float(after.stdout.split()[-1]) > float(before.stdout.split()[-1])


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_legitimate_variant_is_left_alone(tmp_path, name):
    traced = trace_source(tmp_path, script(*LOOK_ALIKES[name]))
    assert traced.result.checks["wrong-figure"].status == "passed"


def test_both_figures_are_the_proof(tmp_path):
    before, after = assert_found_and_mended(tmp_path, script(*FAULTS["no root"]), "wrong-figure")
    [found] = before.found("wrong-figure")
    printed, mended = (float(t.stdout.split()[-1]) for t in (before, after))
    assert found.verdict == "confirmed"
    assert found.evidence["printed"] == pytest.approx(printed, abs=1e-3)
    assert found.proof.value == pytest.approx(mended, abs=1e-3)


RETRIEVAL = """
        z = F.normalize(model(x_val), dim=1)
        near = z @ z.T  # here
        {ranking}
        print(f"rank1 {{(y_val[nearest] == y_val).float().mean():.3f}}")
"""


def test_a_query_in_its_own_gallery(tmp_path):
    source = script("classes", "", RETRIEVAL.format(ranking="nearest = near.argmax(1)"))
    before, after = assert_found_and_mended(tmp_path, source, "figure-sees-answer")
    assert before.stdout.endswith("1.000\n")
    assert 0.5 < float(after.stdout.split()[-1]) < 1


@pytest.mark.parametrize(
    "ranking",
    ["nearest = near.topk(2).indices[:, 1]", "nearest = (near - 9 * torch.eye(64)).argmax(1)"],
)
def test_a_query_that_is_left_out(tmp_path, ranking):
    traced = trace_source(tmp_path, script("classes", "", RETRIEVAL.format(ranking=ranking)))
    assert traced.result.checks["figure-sees-answer"].status == "passed"


def test_a_query_in_its_own_index(tmp_path):
    scoring = """
        z = model(x_val).numpy()
        nearest = NearestNeighbors().fit(z).kneighbors(z, return_distance=False)  # here
        print(f"rank1 {(y_val[nearest[:, 0]] == y_val).float().mean():.3f}")
    """
    source = script("classes", "from sklearn.neighbors import NearestNeighbors", scoring)
    _, after = assert_found_and_mended(tmp_path, source, "figure-sees-answer")
    assert 0.5 < float(after.stdout.split()[-1]) < 1
    second = trace_source(tmp_path, source.replace("[:, 0]]", "[:, 1]]"))
    assert not second.found("figure-sees-answer")


DECODER = """
class Decoder(nn.Linear):
    def forward(self, x, truth=None, teacher_forcing=1):
        is_forced = truth is not None and teacher_forcing
        return super().forward(x) + (9 * F.one_hot(truth, 3) if is_forced else 0)
model.__class__ = Decoder
"""


def test_teacher_forcing_in_a_figure_for_generation(tmp_path):
    scoring = """
        said = model(x_val, y_val).argmax(1)  # here
        print(f"exact_match {(said == y_val).float().mean():.3f}")
    """
    assert_found_and_mended(tmp_path, script("classes", DECODER, scoring), "figure-sees-answer")


def test_hits_over_all_positions_and_a_count_without_the_padding(tmp_path):
    scoring = """
        hits = (model(x_val).argmax(-1) == y_val).sum().item()
        print(f"val_acc {hits / (y_val != 0).sum().item():.3f}")
    """
    before = "model[0].weight.data[:, 0] = -9"
    assert not trace_source(tmp_path, script("padded", before, scoring)).found("wrong-figure")


def test_a_mean_of_batches_that_were_gathered_first(tmp_path):
    scoring = """
        pairs = [(truth, model(rows)) for rows, truth in val_loader]
        r2 = np.mean([r2_score(truth, said) for truth, said in pairs])  # here
        print(f"val_r2 {r2:.3f}")
    """
    before, after = assert_found_and_mended(tmp_path, script("values", "", scoring), "wrong-figure")
    assert "mean of each batch" in before.found("wrong-figure")[0].message
    assert not after.found("wrong-figure")
