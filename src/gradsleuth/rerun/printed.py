"""Reads the scores that a script prints, where their names say which way is better."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

# Atomic, or a number that is refused whole would be read in part.
_NUMBER = r"(?>-?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)\.?\d*|\.\d+)(?:e[-+]?\d+)?|-?nan\b|-?inf\b)"
_PAIR = re.compile(
    rf"(?<![\w/@-])([a-z][\w/@-]*+)[\s:='\"]++(?:tensor\(|np\.float\d+\()?({_NUMBER})(?!\w)(/?)",
    re.IGNORECASE,
)
_WORD = re.compile(r"[A-Z]?[a-z0-9]+|[A-Z0-9]+(?![a-z])")
_HIGHER = {"acc", "accuracy", "ap", "auc", "auroc", "bleu", "dice", "f1", "iou", "map", "miou"}
_HIGHER |= {"precision", "psnr", "r2", "recall", "return", "reward", "ssim", "top1", "top5"}
_LOWER = {"cer", "err", "error", "mae", "mape", "mse", "rmse", "wer"}
_LOSSES = {"loss", "nll", "perplexity", "ppl"}
_HELD_OUT = {"dev", "eval", "holdout", "test", "testing", "val", "valid", "validation"}
_TRAINING = {"tr", "train", "training", "trn"}


@dataclass(frozen=True)
class Printed:
    value: float
    higher_is_better: bool
    is_loss: bool
    held_out: bool


def printed_scores(output: str) -> dict[str, Printed]:
    """The last value under each name, the latest first, but for those of the training set.

    A name that does not say whose score it is may be the training set's, so it counts only where
    no other does.
    """
    scores: dict[str, Printed] = {}
    for line in reversed(output.splitlines()):
        for name, score in _scores_in(line):
            scores.setdefault(name, score)
    if any(score.held_out and not score.is_loss for score in scores.values()):
        return {name: score for name, score in scores.items() if score.held_out}
    return scores


def _scores_in(line: str) -> Iterator[tuple[str, Printed]]:
    """A split's name holds until the next one: `train loss 0.2 acc 0.9, val loss 0.4 acc 0.8`."""
    split, read = "", 0
    for match in _PAIR.finditer(line):
        name, number, slash = match.groups()
        named = [w for w in _WORD.findall(line, read, match.end(1)) if _is_split(w)]
        split, read = named[-1] if named else split, match.end()
        parts = {*re.split(r"[^a-z0-9]+", name.lower()), *map(str.lower, _WORD.findall(name))}
        higher, lower, loss = (bool(parts & words) for words in (_HIGHER, _LOWER, _LOSSES))
        held_out = split.lower() in _HELD_OUT
        if split.lower() in _TRAINING or parts & _TRAINING or higher == (lower or loss):
            continue
        # `9712/10000` is a count, and in `train/val acc 0.99/0.93` the first is not held out.
        if slash and not (held_out and "." in number and len(named) <= 1):
            continue
        if held_out or not loss:
            name = f"{split} {name}" if held_out and not parts & _HELD_OUT else name
            yield name, Printed(float(number.replace(",", "")), higher, loss, held_out)


def _is_split(word: str) -> bool:
    return word.lower() in _HELD_OUT or word.lower() in _TRAINING
