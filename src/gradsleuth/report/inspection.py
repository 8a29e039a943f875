"""What `inspect` prints: the source, then the batches, then the run's health."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from gradsleuth.inspection.batches import Batches
from gradsleuth.inspection.whole import Inspection
from gradsleuth.judge.result import Result
from gradsleuth.report import annotated, health, one_line
from gradsleuth.report import batches as words
from gradsleuth.report.pictures import Scale, drawn, shared_scale
from gradsleuth.report.terminal import Terminal, findings_line, next_step, steps_seen, table
from gradsleuth.report.text import printable
from gradsleuth.trace.examples import Example, Picture, ShownBatch

# So many rows of text, each of which may fill a screen.
MAX_TEXTS = 4
PICTURE_CELLS, GAP = 16, 2
SUPERVISED = "bold black on green"
_OPEN, _CLOSE = "[[", "]]"

Lines = Iterator[Text | str]


def show_inspection(inspection: Inspection, terminal: Terminal, verbose: bool = False) -> None:
    terminal.show_fitted(_lines(inspection, terminal, verbose))


def _lines(inspection: Inspection, terminal: Terminal, verbose: bool) -> Lines:
    result, batches = inspection.result, inspection.batches
    if inspection.lines:
        yield Text(annotated.LEGEND, "dim")
        yield from annotated.listing(inspection.lines, result.root, verbose)
    if batches is not None:
        yield from _batches(batches, inspection, terminal)
    if result.final is not None:
        yield from table(list(health.summary(*result.final)))
        yield ""
    for difference in batches.differences if batches else ():
        yield Text(printable(difference), "bold yellow")
    yield from one_line.concise(result)
    yield from (f"gradsleuth: {gap}" for gap in inspection.gaps)
    if result.runs:
        closing = (headline(result), next_step(result))
        yield from (Text(printable(line), "bold") for line in closing if line)


def headline(result: Result) -> str:
    """It does not say "no findings", since much of what is shown is for the reader to judge."""
    return findings_line(result) if result.findings else f"Inspected {steps_seen(result)}."


def _batches(batches: Batches, inspection: Inspection, terminal: Terminal) -> Lines:
    scale, held_out = shared_scale(batches.shown), batches.held_out
    for batch in batches.shown:
        origin = words.origin_of(batch, inspection.result)
        yield Text.assemble((words.title_of(batch), "bold"), f": {printable(origin)}")
        facts = list(words.facts_of(batch))
        if batch.form == "images":
            facts.append(("shades", f"{annotated.extent(*scale)}, the same for every batch"))
        if any(passage.supervised for example in batch.examples for passage in example.text):
            facts.append(("marks", f"the loss counts only what is {_OPEN}in brackets{_CLOSE}"))
        yield from _indented(table(facts))
        yield ""
        yield from _examples(batch, batch.examples, False, scale, terminal)
    if columns := words.column_table(batches):
        yield from _indented(table([(*row[:-1], row[-1] and f"<- {row[-1]}") for row in columns]))
        yield ""
    if held_out is not None and held_out.worst:
        yield Text(words.worst_title(held_out), "bold")
        yield from _examples(held_out, held_out.worst, True, scale, terminal)
    if held_out is not None and held_out.confusion:
        yield Text(words.confusion_title(held_out), "bold")
        is_small = len(held_out.confusion) <= words.MAX_MATRIX
        yield from _indented(table(_matrix(held_out) if is_small else words.mistake_table(batches)))
        yield ""
    if absences := list(words.absences(batches)):
        yield from (*absences, "")


def _indented(lines: Iterator[str]) -> Lines:
    return (f"  {line}" for line in lines)


def _matrix(batch: ShownBatch) -> list[health.Row]:
    rows = [
        (words.class_name(batch, label), *(str(n or ".") for n in counts))
        for label, counts in enumerate(batch.confusion)
    ]
    return [("label \\ predicted", *map(str, range(len(rows)))), *rows]


def _examples(
    batch: ShownBatch, examples: tuple[Example, ...], ranked: bool, scale: Scale, terminal: Terminal
) -> Lines:
    if batch.form == "table":
        yield from _indented(table(words.row_table(batch, examples, ranked)))
    elif batch.form == "text":
        for example in examples[:MAX_TEXTS]:
            yield from _text(example, ranked)
    else:
        across = max((terminal.width - GAP) // (PICTURE_CELLS + GAP), 1)
        yield from _gallery(examples[:across], ranked, scale, terminal.draws_pixels)
    yield ""


def _text(example: Example, ranked: bool) -> Lines:
    place = f"  {words.place_of(example, ranked)}  "
    line = Text.assemble((place, "dim"))
    for passage in example.text:
        text = printable(words.passage_text(passage))
        if passage.supervised:
            label = f" -> {printable(passage.label)}" if passage.label else ""
            line.append(f"{_OPEN}{text}{label}{_CLOSE}", SUPERVISED)
        else:
            line.append(text, "dim" if passage.padding else "")
    yield line
    for kind, text in words.outcome_of(example, ranked).items():
        yield Text.assemble((f"{'':{len(place)}}{kind}: ", "dim"), printable(text.strip()))


def _gallery(examples: Sequence[Example], ranked: bool, scale: Scale, in_colour: bool) -> Lines:
    def strip(pictures: Sequence[Picture | None], scale: Scale | None) -> Lines:
        columns = [list(drawn(p, scale, PICTURE_CELLS, in_colour)) for p in pictures if p]
        for cells in zip(*columns, strict=True):
            yield Text(" " * GAP, no_wrap=True).join([Text(), *cells])

    def captions(texts: Sequence[str]) -> Lines:
        cells = [Text(printable(text)) for text in texts]
        for cell in cells:
            if cell.cell_len > PICTURE_CELLS:
                cell.truncate(PICTURE_CELLS - 2, overflow="crop")
                cell.append("..")
            cell.truncate(PICTURE_CELLS, pad=True)
        yield Text(" " * GAP, no_wrap=True).join([Text(), *cells])

    outcomes = [words.outcome_of(example, ranked) for example in examples]
    yield from captions([words.place_of(example, ranked) for example in examples])
    yield from strip([example.picture for example in examples], scale)
    targets = {"label": [example.label_picture for example in examples]}
    targets |= {"predicted": [e.predicted_picture for e in examples]} if ranked else {}
    for kind, pictures in targets.items():
        if any(pictures):
            yield f"  {kind}:"
            yield from strip(pictures, None)
    for kind in dict.fromkeys(kind for outcome in outcomes for kind in outcome):
        short = kind.replace("predicted", "pred.")
        yield from captions([f"{short} {outcome.get(kind, '')}" for outcome in outcomes])
