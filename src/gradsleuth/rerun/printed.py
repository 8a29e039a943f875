"""Reads the scores that a script prints, where their names say which way is better."""

import re
from dataclasses import dataclass

_NUMBER = r"-?(?:\d+\.?\d*(?:e[-+]?\d+)?|\.\d+|nan\b|inf\b)"
_PAIR = re.compile(
    rf"(?:\b(train\w*|val\w*|test|dev|eval\w*) )?\b([a-z][\w/@-]*)[\s:='\"]+({_NUMBER})(?![\w/])",
    re.IGNORECASE,
)
_HIGHER = {"acc", "accuracy", "ap", "auc", "auroc", "bleu", "dice", "f1", "iou", "map", "miou"}
_HIGHER |= {"precision", "psnr", "r2", "recall", "return", "reward", "ssim", "top1", "top5"}
_LOWER = {"cer", "err", "error", "mae", "mape", "mse", "rmse", "wer"}
_LOSSES = {"loss", "nll", "perplexity", "ppl"}
_HELD_OUT = {"dev", "eval", "test", "val", "valid", "validation"}


@dataclass(frozen=True)
class Printed:
    value: float
    higher_is_better: bool
    is_loss: bool


def printed_scores(output: str) -> dict[str, Printed]:
    """The last value under each name, the latest first, but for those of the training set."""
    scores: dict[str, Printed] = {}
    for line in reversed(output.splitlines()):
        for qualifier, word, number in _PAIR.findall(line):
            name = f"{qualifier} {word}".strip()
            parts = set(re.split(r"[^a-z0-9]+", name.lower()))
            higher, lower, loss = (bool(parts & words) for words in (_HIGHER, _LOWER, _LOSSES))
            if any(part.startswith("train") for part in parts) or higher == (lower or loss):
                continue
            if not loss or parts & _HELD_OUT:
                scores.setdefault(name, Printed(float(number), higher, loss))
    return scores
