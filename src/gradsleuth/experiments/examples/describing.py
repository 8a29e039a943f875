"""Puts rows into the form in which a person can read them: images, text or a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from msgspec.structs import replace
from torch import Tensor

from gradsleuth.experiments.examples.names import IDS, Names, class_names, vocabulary
from gradsleuth.experiments.examples.pictures import as_images, mask_of, picture_of
from gradsleuth.experiments.examples.rows import Rows, are_tokens, places_ahead
from gradsleuth.experiments.examples.texts import Token, passages, text_of
from gradsleuth.messages.phrases import figure
from gradsleuth.probe.data.rows import NARROW, is_data
from gradsleuth.probe.data.scoring import BINARY, CLASSES
from gradsleuth.probe.tensors import summarise
from gradsleuth.trace.examples import Example, Form, Named, Picture, Supervision

MAX_COLUMNS = 256
MAX_LABELS = 6


@dataclass(frozen=True)
class Context:
    """What is known of the model and of the script around a batch."""

    names: Sequence[Names]
    # Of each embedding: its size, and the id that it takes for padding.
    embeddings: Sequence[tuple[int, int | None]]
    has_decoder: bool


@dataclass(frozen=True)
class Reader:
    """Reads rows that are like those of `first`."""

    name: str
    first: Rows
    context: Context
    # The training's, by which the model has learnt to number the classes.
    trained: Context

    @cached_property
    def form(self) -> Form:
        if as_images(self.first.data) is not None:
            return "images"
        has_ids = self.context.embeddings or self.words is not IDS
        return "text" if are_tokens(self.first.data) and has_ids else "table"

    @cached_property
    def _embedding(self) -> tuple[int, int | None]:
        highest = int(self.first.data.max()) if are_tokens(self.first.data) else 0
        fitting = (one for one in self.context.embeddings if one[0] > highest)
        return next(fitting, (max(self.first.classes, highest + 1), None))

    @cached_property
    def words(self) -> Names:
        names = (*self.context.names, *self.trained.names)
        return vocabulary(names, self._embedding[0]) if are_tokens(self.first.data) else IDS

    def classes(self, context: Context) -> Names:
        return class_names(context.names, 2 if self.first.task == BINARY else self.first.classes)

    @cached_property
    def _label_words(self) -> Names:
        """For labels that come one to a token: tags, or tokens of some vocabulary."""
        tags, size = self.classes(self.context), self.first.classes or self._embedding[0]
        return vocabulary(self.context.names, size) if tags is IDS else tags

    @cached_property
    def supervision(self) -> Supervision | None:
        rows = self.first
        if self.form != "text" or rows.task != CLASSES or rows.labels is None:
            return None
        if rows.counted is None or rows.labels.dim() != 2 or rows.labels.shape[1] == 1:
            return None
        is_own = not self.context.has_decoder
        ahead = places_ahead(rows.data, rows.labels, rows.counted) if is_own else None
        return Supervision(int((~self._padding(rows)).sum()), int(rows.counted.sum()), ahead)

    def _padding(self, rows: Rows) -> Tensor:
        for name, mask in rows.others.items():
            if "attention_mask" in name and mask.shape == rows.data.shape:
                return mask == 0
        fill = self._embedding[1]
        return rows.data == fill if fill is not None else torch.zeros_like(rows.data).bool()

    def _table(self, rows: Rows) -> dict[str, Tensor]:
        """Its columns. Each is over the rows, and over time for a series or over an image."""
        if (images := as_images(rows.data)) is not None:
            return {f"channel {at}": images[:, at] for at in range(images.shape[1])[:MAX_COLUMNS]}
        found = {}
        beside = {n: t for n, t in rows.others.items() if is_data(n) and t[0].numel() <= NARROW}
        for name, tensor in {self.name: rows.data, **beside}.items():
            if tensor.dim() == 1:
                found[name] = tensor
                continue
            # A series has fewer features than steps.
            axis = min(range(tensor.dim() - 1, 0, -1), key=lambda at: tensor.shape[at])
            for at, column in enumerate(tensor.unbind(axis)[:MAX_COLUMNS]):
                found[f"{name}[{':, ' * axis}{at}]"] = column
        return found

    def columns(self) -> tuple[Named, ...]:
        table = {} if self.form == "text" else self._table(self.first)
        return tuple(Named(name, summarise(column)) for name, column in table.items())

    def example(self, rows: Rows, at: int, batch: int) -> Example:
        example, losses = Example(batch, int(rows.places[at])), rows.row_losses()
        if losses is not None and losses[at] != -torch.inf:
            example = replace(example, loss=losses[at].item())
        if self.form == "text":
            return self._text(example, rows, at)
        if (images := as_images(rows.data)) is None:
            numbers = (float(c[at].flatten()[0]) for c in self._table(rows).values())
            return self._labelled(replace(example, numbers=tuple(numbers)), rows, at)
        example = replace(example, picture=picture_of(images[at]))
        label, guess = (_as_picture(t, rows, at, images) for t in (rows.labels, rows.guesses))
        if label is None:
            return self._labelled(example, rows, at)
        return replace(example, label_picture=label, predicted_picture=guess)

    def _labelled(self, example: Example, rows: Rows, at: int) -> Example:
        def words(values: Tensor | None, names: Names) -> str:
            if values is None or rows.counted is None:
                return ""
            own = values[at][rows.counted[at]].tolist()
            if rows.task == BINARY and len(own) > 1:
                own = [place for place, value in enumerate(own) if value > 0.5]
            texts = [_word(value, names) for value in own[:MAX_LABELS]]
            return ", ".join([*texts, *["..."] * (len(own) > MAX_LABELS)]) or "none"

        label = words(rows.labels, self.classes(self.context))
        return replace(
            example, label=label, predicted=words(rows.guesses, self.classes(self.trained))
        )

    def _text(self, example: Example, rows: Rows, at: int) -> Example:
        ids, padding = rows.data[at].tolist(), self._padding(rows)[at].tolist()
        tokens = [Token(id, is_padding) for id, is_padding in zip(ids, padding, strict=True)]
        if self.supervision is None or rows.labels is None or rows.counted is None:
            return self._labelled(replace(example, text=passages(tokens, self.words)), rows, at)
        ahead, names, counted = self.supervision.ahead, self._label_words, rows.counted[at]
        is_tagged = not self.context.has_decoder and len(counted) == len(ids)
        if ahead is None and not is_tagged:
            example = replace(example, label=text_of(rows.labels[at][counted].tolist(), names))
        for place in counted.nonzero()[:, 0].tolist() if ahead is not None or is_tagged else ():
            label, own = int(rows.labels[at, place]), place + (ahead or 0)
            if own < len(ids):
                text = "" if ahead is not None and label == ids[own] else names.of(label)
                tokens[own] = Token(ids[own], padding[own], True, text)
        if rows.guesses is not None:
            example = replace(example, predicted=text_of(rows.guesses[at][counted].tolist(), names))
        return replace(example, text=passages(tokens, self.words))


def _word(value: float, names: Names) -> str:
    if not isinstance(value, int):
        return figure(value)
    return str(value) if names is IDS else f"{names.of(value)} ({value})"


def _as_picture(values: Tensor | None, rows: Rows, at: int, images: Tensor) -> Picture | None:
    """Labels or predictions that come one to a pixel."""
    if values is None or rows.counted is None:
        return None
    size = values.shape[-2:] if values.dim() > 2 else images.shape[2:]
    if values[at].numel() % size.numel() or min(size) == 1:
        return None
    planes, counted = (tensor[at].reshape(-1, *size) for tensor in (values, rows.counted))
    if rows.task == CLASSES:
        return mask_of(planes[0], counted[0])
    is_mask = rows.task == BINARY and len(planes) == 1 and rows.labels is not None
    if is_mask and rows.labels is not None and bool((rows.labels == rows.labels.round()).all()):
        return mask_of(planes[0] > 0.5, counted[0])
    return picture_of(planes)
