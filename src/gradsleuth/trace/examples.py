"""Rows of the user's data. Only `inspect` asks for these records, and it saves no trace."""

from typing import Literal

from gradsleuth.trace.base import Part, Record
from gradsleuth.trace.measures import Summary

Form = Literal["images", "text", "table"]


class Picture(Part, frozen=True):
    height: int
    width: int
    # One byte for each of one or three channels, pixel by pixel: from `low` to `high`.
    pixels: bytes
    low: float = 0.0
    high: float = 0.0
    # Each byte is a class instead, and `UNLABELLED` is none.
    is_mask: bool = False


UNLABELLED = 255


class Passage(Part, frozen=True):
    """Tokens in a row that are all treated alike."""

    text: str
    tokens: int
    supervised: bool = False
    padding: bool = False
    # What the model is to give for it, where that is not the token itself.
    label: str = ""


class Example(Part, frozen=True):
    # Its batch's place in the evaluation, and its own in the batch, from 0.
    batch: int
    row: int
    picture: Picture | None = None
    text: tuple[Passage, ...] = ()
    numbers: tuple[float, ...] = ()
    label: str = ""
    label_picture: Picture | None = None
    predicted: str = ""
    predicted_picture: Picture | None = None
    loss: float | None = None


class Named(Part, frozen=True):
    name: str
    summary: Summary


class Supervision(Part, frozen=True):
    """Of a batch's tokens: those that are no padding, and the labels that count."""

    tokens: int
    supervised: int
    # How far ahead of its position the token lies that a label repeats. None if they repeat none.
    ahead: int | None = None


class ShownBatch(Record, frozen=True):
    """The first batch of the training, or of the last evaluation."""

    held_out: bool
    site: int
    step: int
    form: Form
    rows: int
    # The tensors that the model was given, the main one first.
    arguments: tuple[Named, ...]
    # Named for where they were found, unless they are known to have met the output.
    labels: Named | None = None
    # A table's columns, or an image's channels.
    columns: tuple[Named, ...] = ()
    examples: tuple[Example, ...] = ()
    supervision: Supervision | None = None
    # The script's variables that gave the tokens' text, and the names of the classes.
    vocabulary: str = ""
    class_source: str = ""
    classes: tuple[str, ...] = ()
    # Over the evaluation: the rows that we scored, the worst of them, and labels by predictions.
    scored: int = 0
    worst: tuple[Example, ...] = ()
    confusion: tuple[tuple[int, ...], ...] = ()
    # Its rows had been trained on.
    trained_on: bool = False
