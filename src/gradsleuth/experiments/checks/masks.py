"""Audit segmentation masks: do they line up with their images only after a flip or a shift?"""

import torch
from torch import Tensor

from gradsleuth.experiments.checks.labels import MAX_SUSPECTS
from gradsleuth.trace.experiments import LabelAudit

MIN_MASKS = 30
# The correlation at which a mask is plainly the outline of something in the image.
MATCHES = 0.75
# A symmetric shape fits nearly as well when flipped, so the best fit must be much better.
BETTER_BY = 0.25
# One random flip displaces half of the masks, and half of those may be symmetric enough.
MIN_DISPLACED = 0.2


def audit_masks(images: Tensor, masks: Tensor, indices: Tensor | None = None) -> LabelAudit:
    """`images` is (rows, channels, height, width). `masks` is (rows, height, width), 0 outside."""
    images, masks = _normalised(images), _normalised(masks)[:, None]
    usable = masks.flatten(1).any(1)
    names = (torch.arange(len(masks), device=usable.device) if indices is None else indices)[usable]
    images, masks, rows = images[usable], masks[usable], int(usable.sum())
    if rows < MIN_MASKS:
        summary = f"the audit needs {MIN_MASKS} masks with something in them; it saw {rows}"
        return LabelAudit(status="inconclusive", summary=summary, rows=rows)
    as_given = (images * masks).sum((2, 3)).abs().amax(1)
    turned = [masks, masks.mT] if masks.shape[-1] == masks.shape[-2] else [masks]
    spectrum, best = torch.fft.rfft2(images), as_given
    for mask in turned:
        for axes in ((), (-1,), (-2,), (-2, -1)):
            product = spectrum * torch.fft.rfft2(mask.flip(axes)).conj()
            at_each_shift = torch.fft.irfft2(product, s=mask.shape[-2:])
            best = torch.maximum(best, at_each_shift.abs().flatten(1).amax(1))
    displaced = (best >= MATCHES) & (best - as_given >= BETTER_BY)
    share = float(displaced.float().mean())
    if share >= MIN_DISPLACED:
        worst = (as_given - best)[displaced].argsort()[:MAX_SUSPECTS]
        return LabelAudit(
            status="failed",
            summary=f"{share:.0%} of {rows} masks match their image only when flipped or shifted: "
            f"their correlation is then {best[displaced].mean():.2f}, "
            f"not {as_given[displaced].mean():.2f}",
            pattern="displaced",
            rows=rows,
            share=share,
            suspects=tuple(names[displaced][worst].tolist()),
            indexed=indices is not None,
        )
    if float((best >= MATCHES).float().mean()) < 0.5:
        summary = "the masks do not follow the images' brightness, so their alignment is unknown"
        return LabelAudit(status="inconclusive", summary=summary, rows=rows)
    summary = f"{1 - share:.0%} of {rows} masks fit their images no better when flipped or shifted"
    return LabelAudit(status="passed", summary=summary, rows=rows)


def _normalised(planes: Tensor) -> Tensor:
    planes = planes.float().nan_to_num(0, 0, 0)
    centred = planes - planes.mean((-2, -1), keepdim=True)
    return torch.nn.functional.normalize(centred.flatten(-2), dim=-1).view_as(centred)
