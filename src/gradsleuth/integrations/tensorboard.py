"""Writes a run to a TensorBoard event file, as it goes or afterwards."""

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
from gradsleuth.findings import Finding
from gradsleuth.judge.result import Result
from gradsleuth.report.diagnostic import diagnostic
from gradsleuth.report.layers import by_layer
from gradsleuth.report.terminal import MAX_WIDTH, closing_lines
from gradsleuth.report.text import printable


class Board:
    """One event file, which gets each point once, however often it is given the growing run.

    TensorBoard reads a folder's files in the order of their names, which start with a time, and
    does not go back to one. So ours is named before the script starts, lest it hide the script's
    own, and takes the last place when the run has ended.
    """

    def __init__(self, folder: Path) -> None:
        self._path = _named_now(folder)
        self._written: set[tuple[str, int]] = set()

    def add(self, result: Result) -> None:
        """A run under way. Its findings have no rank yet."""
        found = (_finding(f"gradsleuth/live/{f.rule}", f, result) for f in result.findings)
        self._write([*found, *_series(result)])

    def finish(self, result: Result) -> None:
        summary = _text("gradsleuth/summary", [*result.problems, *closing_lines(result)])
        found = (
            _finding(f"gradsleuth/findings/{number}-{finding.rule}", finding, result)
            for number, finding in enumerate(result.findings, 1)
        )
        self._write([(result.steps, summary), *found, *_series(result)])
        if max(self._path.parent.glob("*tfevents*")) != self._path:
            self._path.rename(_named_now(self._path.parent))

    def _write(self, values: list[tuple[int, Summary.Value]]) -> None:
        now = time.time()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab") as file:
            writer = RecordWriter(file)
            # A script may empty its folder of logs as it starts.
            if not file.tell():
                self._written.clear()
                writer.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
            for step, value in values:
                if (value.tag, step) not in self._written:
                    self._written.add((value.tag, step))
                    event = Event(wall_time=now, step=step, summary=Summary(value=[value]))
                    writer.write(event.SerializeToString())


def _named_now(folder: Path) -> Path:
    now, host = time.time_ns(), socket.gethostname()
    return folder / f"events.out.tfevents.{now // 10**9:010d}.{host}.gradsleuth.{now}"


def _finding(tag: str, finding: Finding, result: Result) -> tuple[int, Summary.Value]:
    lines = [line.plain for line in diagnostic(finding, result, MAX_WIDTH)]
    return finding.step + 1, _text(tag, lines)


def _series(result: Result) -> Iterator[tuple[int, Summary.Value]]:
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
