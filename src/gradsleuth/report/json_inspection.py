"""What `inspect` adds to the JSON."""

from dataclasses import asdict
from typing import Any

from msgspec import structs

from gradsleuth.inspection.batches import Batches
from gradsleuth.inspection.lines import Line
from gradsleuth.inspection.whole import Inspection
from gradsleuth.report.json_report import render_json
from gradsleuth.report.pictures import Scale, data_url, shared_scale
from gradsleuth.report.text import shown_path
from gradsleuth.trace.examples import Example, Named, ShownBatch


def render_inspection_json(inspection: Inspection) -> str:
    result, batches = inspection.result, inspection.batches
    counted = (line for line in inspection.lines if line.count is not None or line.values)
    return render_json(
        result,
        problems=(*result.problems, *inspection.gaps),
        lines=[_line(line, result.root) for line in counted],
        **({} if batches is None else {"batches": _batches(batches)}),
    )


def _line(line: Line, root: str) -> dict[str, Any]:
    return {
        "file": shown_path(line.file, root),
        "line": line.line,
        "source": line.text,
        "runs": line.count.runs if line.count else 0,
        "at_least": line.count is None or line.count.at_least,
        "values": [asdict(value) for value in line.values],
    }


def _batches(batches: Batches) -> dict[str, Any]:
    scale = shared_scale(batches.shown)
    return {
        "training": batches.training and _batch(batches.training, scale),
        "held_out": batches.held_out and _batch(batches.held_out, scale),
        "differences": batches.differences,
    }


def _batch(batch: ShownBatch, scale: Scale) -> dict[str, Any]:
    document = structs.asdict(batch) | {
        "arguments": [*map(_named, batch.arguments)],
        "labels": batch.labels and _named(batch.labels),
        "columns": [*map(_named, batch.columns)],
        "supervision": batch.supervision and structs.asdict(batch.supervision),
        "examples": [_example(example, scale) for example in batch.examples],
        "worst": [_example(example, scale) for example in batch.worst],
    }
    return {key: value for key, value in document.items() if key not in ("site", "held_out")}


def _named(named: Named) -> dict[str, Any]:
    return {"name": named.name, **structs.asdict(named.summary)}


def _example(example: Example, scale: Scale) -> dict[str, Any]:
    document = structs.asdict(example) | {
        "picture": example.picture and data_url(example.picture, scale),
        "label_picture": example.label_picture and data_url(example.label_picture),
        "predicted_picture": example.predicted_picture and data_url(example.predicted_picture),
        "text": [structs.asdict(passage) for passage in example.text],
    }
    return {key: value for key, value in document.items() if value not in (None, "", (), [])}
