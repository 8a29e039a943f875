"""Writes a result as a TensorBoard event file."""

import socket
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path

from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.summary.writer.record_writer import RecordWriter

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training, validation_loss
from gradsleuth.judge.result import Result
from gradsleuth.report.diagnostic import diagnostic
from gradsleuth.report.layers import by_layer
from gradsleuth.report.terminal import MAX_WIDTH, closing_lines
from gradsleuth.report.text import printable


def write_events(result: Result, folder: Path) -> None:
    now = time.time()
    folder.mkdir(parents=True, exist_ok=True)
    # TensorBoard reads a folder's files in the order of their names, which start with the time.
    name = f"events.out.tfevents.{int(now):010d}.{socket.gethostname()}.gradsleuth.{time.time_ns()}"
    with (folder / name).open("wb") as file:
        writer = RecordWriter(file)
        writer.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
        for step, value in _values(result):
            event = Event(wall_time=now, step=step, summary=Summary(value=[value]))
            writer.write(event.SerializeToString())


def _values(result: Result) -> Iterator[tuple[int, Summary.Value]]:
    yield result.steps, _text("gradsleuth/summary", [*result.problems, *closing_lines(result)])
    for number, finding in enumerate(result.findings, 1):
        lines = [line.plain for line in diagnostic(finding, result, MAX_WIDTH)]
        yield finding.step + 1, _text(f"gradsleuth/findings/{number}-{finding.rule}", lines)
    run = result.main_run
    for number, training in enumerate(run.trainings if run else (), 1):
        assert run is not None
        prefix = "gradsleuth" if len(run.trainings) == 1 else f"gradsleuth-optimizer-{number}"
        for tag, step, value in _scalars(run, training):
            yield step, Summary.Value(tag=printable(prefix + tag), simple_value=value)


def _scalars(run: Run, training: Training) -> Iterator[tuple[str, int, float]]:
    for window in training.windows:
        yield "/loss", window.step + window.steps, window.loss
    for window, rate in training.rates:
        yield "/learning_rate", window.step + window.steps, rate
    for evaluation in training.validation_series:
        if (loss := validation_loss(evaluation)) is not None:
            yield "/validation_loss", evaluation.step, loss
    layers = by_layer(run, training)
    # TensorBoard makes a section of all that precedes a tag's first slash.
    for measure in ("gradient_norm", "update_ratio", "output_spread", "idle_share"):
        for param, series in getattr(layers, measure).items():
            for step, value in series.items():
                yield f".{measure}/{layers.names[param]}", step, value


def _text(tag: str, lines: list[str]) -> Summary.Value:
    """TensorBoard renders text as Markdown, in which an indented block stays as it is."""
    block = textwrap.indent("\n".join(map(printable, lines)), "    ")
    return Summary.Value(
        tag=tag,
        metadata=SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name="text")),
        tensor=TensorProto(dtype=types_pb2.DT_STRING, string_val=[block.encode()]),
    )
