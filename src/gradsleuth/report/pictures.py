"""Draws a picture, as a PNG file or in characters."""

import base64
import colorsys
import struct
import zlib
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from rich.text import Text

from gradsleuth.trace.examples import UNLABELLED, Picture, ShownBatch

Scale = tuple[float, float]
Pixels = NDArray[np.uint8]

SHADES = " .:-=+*#%@"
_CLASS_MARKS = ".123456789abcdefghijklmnopqrstuvwxyz"
# Steps of the golden ratio keep the hues of neighbouring classes far apart.
_HUES = [colorsys.hsv_to_rgb(number * 0.618 % 1, 0.7, 0.95) for number in range(1, UNLABELLED)]
_PALETTE = (255 * np.array([(0, 0, 0), *_HUES, (0.6, 0.6, 0.6)])).astype(np.uint8)


def shared_scale(batches: Iterable[ShownBatch]) -> Scale:
    """One for all inputs, so that a batch on another scale looks different."""
    examples = (example for batch in batches for example in (*batch.examples, *batch.worst))
    pictures = [example.picture for example in examples if example.picture]
    return min((p.low for p in pictures), default=0), max((p.high for p in pictures), default=0)


def colours(picture: Picture, scale: Scale | None = None) -> Pixels:
    """As (height, width, 3). Without a scale, the picture's own range goes from black to white."""
    levels = _levels(picture)
    if picture.is_mask:
        return np.asarray(_PALETTE[levels[..., 0]], np.uint8)
    low, high = scale or (picture.low, picture.high)
    values = picture.low + levels / 255 * (picture.high - picture.low)
    shades = ((values - low) / (high - low or 1) * 255).clip(0, 255).round().astype(np.uint8)
    return np.broadcast_to(shades, (*levels.shape[:2], 3))


def _levels(picture: Picture) -> Pixels:
    return np.frombuffer(picture.pixels, np.uint8).reshape(picture.height, picture.width, -1)


def data_url(picture: Picture, scale: Scale | None = None) -> str:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", picture.width, picture.height, 8, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in colours(picture, scale)))
    png = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def drawn(picture: Picture, scale: Scale | None, width: int, in_colour: bool) -> Iterator[Text]:
    """A square of `width` cells, each of which is twice as high as it is wide."""
    down = width if in_colour else width // 2
    rows, columns = (
        ((np.arange(cells) + 0.5) * size / cells).astype(int)
        for cells, size in ((down, picture.height), (width, picture.width))
    )
    pixels = colours(picture, scale)[rows][:, columns]
    if in_colour:
        names = [[f"#{pixel.tobytes().hex()}" for pixel in row] for row in pixels]
        for upper, lower in zip(names[::2], names[1::2], strict=True):
            yield Text.assemble(*(("▀", f"{a} on {b}") for a, b in zip(upper, lower, strict=True)))
    elif picture.is_mask:
        for row in _levels(picture)[rows][:, columns, 0].tolist():
            yield Text("".join(" " if n == UNLABELLED else _CLASS_MARKS[n % 36] for n in row))
    else:
        for row in (pixels.mean(2) * len(SHADES) / 256).astype(int).tolist():
            yield Text("".join(SHADES[shade] for shade in row))
