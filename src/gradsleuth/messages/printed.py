"""Reads the scores that a script prints, where their names say which way is better."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal

from gradsleuth.messages import metric_names as names
from gradsleuth.messages.errors import UsageError
from gradsleuth.messages.metric_names import HELD_OUT, TRAINING, Metric

# Atomic, or a number that is refused whole would be read in part.
_NUMBER = r"(?>-?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)\.?\d*|\.\d+)(?:e[-+]?\d+)?|-?nan\b|-?inf\b)"
# `│` parts the cells of Lightning's tables.
_VALUE = rf"[\s:='\"│]++(?:tensor\(|np\.float\d+\()?({_NUMBER})(?!\w)(/?)"
_PAIR = re.compile(rf"(?<![\w/@-])([a-z][\w/@²^-]*+){_VALUE}", re.IGNORECASE)
MAX_NAMES_SHOWN = 8


@dataclass(frozen=True)
class Printed:
    value: float
    higher_is_better: bool
    is_loss: bool
    held_out: bool
    # One in its last digit.
    unit: float = field(default=0.0, compare=False)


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


def printed_metric(output: str, metric: Metric) -> Printed | None:
    """The last value under the user's name for it. `val_acc` is also `Val acc`."""
    words = map(re.escape, re.split(r"[\s_]+", metric.name))
    pattern = r"(?<![\w/@-])" + r"[\s_]+".join(words) + _VALUE
    numbers = [
        (_number(found[0]), _unit(found[0])) for found in re.findall(pattern, output, re.IGNORECASE)
    ]
    scores = [score for line in output.splitlines() for score in _scores_in(line)]
    numbers = numbers or [(s.value, s.unit) for name, s in scores if _is_called(name, metric.name)]
    if not numbers:
        return None
    value, unit = numbers[-1]
    return Printed(value, metric.higher_is_better, names.is_loss(metric.name), True, unit)


def require_printed(output: str, metric: Metric) -> None:
    if printed_metric(output, metric) is not None:
        return
    seen = [*dict.fromkeys(found[0] for found in reversed(_PAIR.findall(output)))]
    listed = ", ".join(f"`{name}`" for name in seen[:MAX_NAMES_SHOWN])
    raise UsageError(
        f"the metric `{metric.name}` is to judge each change, but the script's output does not "
        f"end with a number under that name. "
        + (f"Its last figures are {listed}." if seen else "It printed no named figure.")
    )


def _is_called(name: str, wanted: str) -> bool:
    return names.words_of(name) == names.words_of(wanted)


def _number(text: str) -> float:
    return float(text.replace(",", ""))


def _unit(text: str) -> float:
    exponent = Decimal(text.replace(",", "")).as_tuple().exponent
    return float(f"1e{exponent}") if isinstance(exponent, int) else 0.0


def _scores_in(line: str) -> Iterator[tuple[str, Printed]]:
    """A split's name holds until the next one: `train loss 0.2 acc 0.9, val loss 0.4 acc 0.8`."""
    split, read = "", 0
    for match in _PAIR.finditer(line):
        name, number, slash = match.groups()
        named = [w for w in names.words_in(line[read : match.end(1)]) if _is_split(w)]
        split, read = named[-1] if named else split, match.end()
        parts, loss = names.words_of(name), names.is_loss(name)
        higher = names.higher_is_better(re.sub(r"²|\^2", "2", name))
        held_out = split.lower() in HELD_OUT
        if split.lower() in TRAINING or parts & TRAINING or higher is None:
            continue
        # `9712/10000` is a count, and in `train/val acc 0.99/0.93` the first is not held out.
        if slash and not (held_out and "." in number and len(named) <= 1):
            continue
        if held_out or "loss" not in parts:
            name = f"{split} {name}" if held_out and not parts & HELD_OUT else name
            yield name, Printed(_number(number), higher, loss, held_out, _unit(number))


def _is_split(word: str) -> bool:
    return word.lower() in HELD_OUT or word.lower() in TRAINING
