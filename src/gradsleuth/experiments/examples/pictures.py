"""Images and masks, made small."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gradsleuth.trace.examples import UNLABELLED, Picture

MAX_SIDE = 112
MIN_SIDE = 4
# More than these on the last axis are no channels.
MAX_LAST_CHANNELS = 4
# Without an axis of channels, a smaller square is as likely a short series.
MIN_BARE_SIDE = 16


def as_images(data: Tensor) -> Tensor | None:
    """As (rows, channels, height, width); None for what are no images."""
    if data.dim() == 3 and data.shape[1] == data.shape[2] >= MIN_BARE_SIDE:
        return data[:, None]
    if data.dim() != 4:
        return None
    if data.shape[3] <= MAX_LAST_CHANNELS < data.shape[1]:
        data = data.movedim(3, 1)
    return data if min(data.shape[2:]) >= MIN_SIDE else None


def picture_of(image: Tensor) -> Picture:
    """Of one as (channels, height, width): the first three channels, or else the first."""
    image = image[: 3 if len(image) in (3, 4) else 1].float().nan_to_num(0, 0, 0)
    image = F.adaptive_avg_pool2d(image, _size(image))
    low, high = (end.item() for end in image.aminmax())
    levels = ((image.double() - low) / (high - low or 1) * 255).round()
    return Picture(image.shape[1], image.shape[2], _bytes(levels.movedim(0, -1)), low, high)


def mask_of(classes: Tensor, counted: Tensor) -> Picture:
    shown = (classes.long() % UNLABELLED).where(counted, UNLABELLED)
    shown = F.interpolate(shown[None, None].float(), _size(shown), mode="nearest-exact")[0, 0]
    return Picture(shown.shape[0], shown.shape[1], _bytes(shown), is_mask=True)


def _size(image: Tensor) -> tuple[int, int]:
    height, width = image.shape[-2:]
    scale = min(MAX_SIDE / max(height, width), 1)
    return max(round(height * scale), 1), max(round(width * scale), 1)


def _bytes(levels: Tensor) -> bytes:
    return bytes(levels.to(torch.uint8).flatten().tolist())
