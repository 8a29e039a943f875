"""The words and the tables that describe a batch, in the terminal and on the page."""

from collections.abc import Iterator

from gradsleuth.inspection.batches import Batches
from gradsleuth.judge.result import Result
from gradsleuth.messages.phrases import count, figure, percent, shape
from gradsleuth.report.annotated import extent
from gradsleuth.report.health import Row
from gradsleuth.report.text import shown_path
from gradsleuth.trace.examples import Example, Passage, ShownBatch
from gradsleuth.trace.measures import Summary

# Of more columns, the first so many are listed, and those that differ.
MAX_COLUMNS = 16
SHOWN_NUMBERS = 8
# With more classes, a list of the commonest mistakes stands for the matrix.
MAX_MATRIX = 20
MAX_MISTAKES = 10
_AHEAD = {
    0: "each label is the token at its own position",
    1: "each marked token is predicted from those before it",
    2: "each marked token is predicted from two positions before it",
}


def title_of(batch: ShownBatch) -> str:
    if not batch.held_out:
        return "Training batch"
    return (
        "Evaluation batch, of rows that were trained on" if batch.trained_on else "Held-out batch"
    )


def origin_of(batch: ShownBatch, result: Result) -> str:
    site = result.main_run.sites.get(batch.site) if result.main_run else None
    place = f", from {shown_path(site.file, result.root)}:{site.line}" if site else ""
    when = f"after {count(batch.step, 'step')}" if batch.held_out else f"in step {batch.step + 1:,}"
    return f"{count(batch.rows, 'row')}, {when}{place}"


def facts_of(batch: ShownBatch) -> Iterator[Row]:
    names = [argument.name for argument in batch.arguments]
    for argument in batch.arguments:
        yield argument.name, _tensor(argument.summary)
    if batch.labels is None:
        yield "labels", "none were seen"
    elif batch.labels.name not in names:
        source = f" ({batch.labels.name})" if batch.labels.name else ""
        yield "target" if "labels" in names else "labels", _tensor(batch.labels.summary) + source
    if (tokens := batch.supervision) is not None:
        counts = f"{count(tokens.supervised, 'label')} for {count(tokens.tokens, 'token')}"
        how = "" if tokens.ahead is None else f"; {_AHEAD[tokens.ahead]}"
        yield "supervised", counts + how
    if batch.form == "text":
        known = f"decoded with `{batch.vocabulary}`"
        yield "text", known if batch.vocabulary else "shown as ids, since no vocabulary was found"
    if batch.form == "table" and len(batch.arguments[0].summary.shape) > 2:
        yield "rows", "only the first value of each series is shown"
    if batch.class_source:
        yield "classes", f"named by `{batch.class_source}`"


def _tensor(data: Summary) -> str:
    return f"{shape(data.shape)} {data.dtype}, {_figures(data)}"


def _figures(data: Summary) -> str:
    is_real = "float" in data.dtype
    spread = f", mean {figure(data.mean)}, std {figure(data.std)}" if is_real else ""
    holes = ", holds NaN or Inf" if data.non_finite else ""
    return f"{extent(data.low, data.high, is_real)}{spread}{holes}"


def column_table(batches: Batches) -> list[Row]:
    """Empty for text. The last cell of a row says whether the two batches differ there."""
    shown = [batch for batch in batches.shown if batch.columns]
    if not shown:
        return []
    kind = "channel" if shown[0].form == "images" else "column"
    rows: list[Row] = [(kind, *("held out" if b.held_out else "training" for b in shown), "")]
    width = max(len(batch.columns) for batch in shown)
    places = sorted({*range(min(width, MAX_COLUMNS)), *sorted(batches.odd_columns)[:MAX_COLUMNS]})
    for at in places:
        columns = [batch.columns[at] if at < len(batch.columns) else None for batch in shown]
        name = " / ".join(dict.fromkeys(column.name for column in columns if column))
        cells = (_figures(column.summary) if column else "" for column in columns)
        rows.append((name, *cells, "differs" if at in batches.odd_columns else ""))
    left = width - len(places)
    return [*rows, *[(f"and {left:,} more", *[""] * (len(shown) + 1))] * bool(left)]


def row_table(batch: ShownBatch, examples: tuple[Example, ...], ranked: bool) -> list[Row]:
    names = [column.name for column in batch.columns[:SHOWN_NUMBERS]]
    more = ["..."] * (len(batch.columns) > SHOWN_NUMBERS)
    outcomes = [outcome_of(example, ranked) for example in examples]
    kinds = list(dict.fromkeys(kind for outcome in outcomes for kind in outcome))
    rows: list[Row] = [("", *names, *more, *kinds)]
    for example, outcome in zip(examples, outcomes, strict=True):
        numbers = (_number(number) for number in example.numbers[:SHOWN_NUMBERS])
        cells = (outcome.get(kind, "") for kind in kinds)
        rows.append((place_of(example, ranked), *numbers, *more, *cells))
    return rows


def _number(value: float) -> str:
    return extent(value, value, is_real=not value.is_integer())


def place_of(example: Example, ranked: bool) -> str:
    return f"batch {example.batch}, row {example.row}" if ranked else f"row {example.row}"


def outcome_of(example: Example, ranked: bool) -> dict[str, str]:
    """Its label, and for one of the worst rows what the model made of it."""
    loss = "" if example.loss is None else figure(example.loss)
    judged = {"predicted": example.predicted, "loss": loss} if ranked else {}
    return {kind: text for kind, text in {"label": example.label, **judged}.items() if text}


def passage_text(passage: Passage) -> str:
    return f" ({passage.tokens:,} padding) " if passage.padding else passage.text


def worst_title(batch: ShownBatch) -> str:
    return f"Worst predicted, of {count(batch.scored, 'scored row')}"


def confusion_title(batch: ShownBatch) -> str:
    total = sum(map(sum, batch.confusion))
    wrong = total - sum(row[at] for at, row in enumerate(batch.confusion))
    return (
        f"Confusion: {wrong:,} of {count(total, 'label')} wrong ({percent(wrong / (total or 1))})"
    )


def class_name(batch: ShownBatch | None, number: int) -> str:
    names = batch.classes if batch else ()
    return f"{names[number]} ({number})" if number < len(names) else str(number)


def mistake_table(batches: Batches) -> list[Row]:
    counts = batches.held_out.confusion if batches.held_out else ()
    cells = [(n, a, b) for a, row in enumerate(counts) for b, n in enumerate(row) if n and a != b]
    rows = [
        (class_name(batches.held_out, label), class_name(batches.training, guess), f"{times:,}")
        for times, label, guess in sorted(cells, key=lambda cell: -cell[0])[:MAX_MISTAKES]
    ]
    return [("label", "predicted", "times"), *rows] if rows else []


def absences(batches: Batches) -> Iterator[str]:
    if batches.training is None:
        yield "No training batch is shown: no model was seen to take a tensor with grad on."
    if batches.held_out is None:
        yield "No held-out batch is shown: no evaluation was seen."
    elif not batches.held_out.worst:
        yield "No worst rows are shown: the held-out outputs were not seen to meet labels by batch."
