"""The usual metrics, each in all the variants that go by its name, the commonest first."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Classes = NDArray[np.int64]
Figures = dict[str, tuple[float, ...]]
TOP_KS = (2, 3, 5, 10)
_TINY = 1e-12


def of_classes(scores: Array, labels: Classes) -> Figures:
    """`scores` are logits or log-probabilities, as (positions, classes)."""
    shifted = scores - scores.max(1, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    own = logs[np.arange(len(labels)), labels]
    places, loss = (logs > own[:, None]).sum(1), -float(own.mean())
    figures = _of_decisions(scores.argmax(1), labels, scores.shape[1])
    figures |= {f"top{k}": (float((places < k).mean()),) for k in TOP_KS if k < scores.shape[1]}
    figures |= {"loss": (loss,), "perplexity": (float(np.exp(loss)),)}
    return figures | (_of_ranking(logs[:, 1], labels == 1) if scores.shape[1] == 2 else {})


def of_binary(logits: Array, labels: Array) -> Figures:
    loss = float((np.logaddexp(0, logits) - labels * logits).mean())
    truth = labels > 0.5
    decided = _of_decisions((logits > 0).astype(np.int64), truth.astype(np.int64), 2)
    return decided | _of_ranking(logits, truth) | {"loss": (loss,)}


def of_values(values: Array, labels: Array) -> Figures:
    """Both as (rows, columns). An error may be summed over the columns, or averaged."""
    squares, width = np.square(values - labels), values.shape[1]
    mse, mae = float(squares.mean()), float(np.abs(values - labels).mean())
    by_column = 1 - squares.mean(0) / np.maximum(labels.var(0), _TINY)
    r2 = (by_column.mean(), 1 - mse / max(labels.var(), _TINY), 1 - mse / labels.var(0).mean())
    return {
        "mse": (mse, mse * width),
        "mae": (mae, mae * width),
        "rmse": (mse**0.5, (mse * width) ** 0.5, float(np.sqrt(squares.mean(0)).mean())),
        "r2": tuple(map(float, r2)),
        "loss": (mse, mae, mse * width),
    }


def _of_decisions(decided: Classes, labels: Classes, classes: int) -> Figures:
    hits = np.bincount(labels[decided == labels], minlength=classes).astype(np.float64)
    said, true = (np.bincount(side, minlength=classes) for side in (decided, labels))
    accuracy, seen = float(hits.sum()) / len(labels), said + true > 0

    def averages(wholes: NDArray[Any]) -> tuple[float, ...]:
        shares = hits / np.maximum(wholes, _TINY)
        macro, weighted = shares[seen].mean(), (shares * true).sum() / true.sum()
        of_positive = [shares[1]] if classes == 2 else []
        return tuple(map(float, (*of_positive, macro, weighted, hits.sum() / wholes.sum())))

    balanced = float((hits[true > 0] / true[true > 0]).mean())
    return {
        "accuracy": (accuracy, balanced),
        "error": (1 - accuracy, 1 - balanced),
        "precision": averages(said),
        "recall": averages(true),
        "f1": averages((said + true) / 2),
        "dice": averages((said + true) / 2),
        "iou": averages(said + true - hits),
    }


def _of_ranking(scores: Array, truth: NDArray[np.bool_]) -> Figures:
    if truth.all() or not truth.any():
        return {}
    negatives = np.sort(scores[~truth])
    below, not_above = (np.searchsorted(negatives, scores[truth], s) for s in ("left", "right"))
    ranked = truth[np.argsort(-scores, kind="stable")]
    precisions = ranked.cumsum() / np.arange(1, len(ranked) + 1)
    return {
        "auc": (float((below + not_above).mean()) / 2 / len(negatives),),
        "ap": (float(precisions[ranked].mean()),),
    }
