from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import figure, percent
from gradsleuth.rules.advice import TRAINER, Advice
from gradsleuth.rules.rule import finding, rule
from gradsleuth.rules.subjects import observed, present
from gradsleuth.source.code import Code
from gradsleuth.trace.measures import Loader

LARGE_SHARE = 0.5
# Collating even a tiny batch takes a millisecond or so, and workers would not make it quicker.
MIN_WAIT_S = 0.004
MIN_BATCHES = 10


def _timed_loaders(run: Run) -> list[Loader]:
    used = {t.loader.id: t.loader for t in run.trainings if t.loader is not None}
    loaders = present(used.values(), "training used no DataLoader")
    timed = (loader for loader in loaders if loader.batches >= MIN_BATCHES)
    return observed(timed, f"it needs {MIN_BATCHES} batches")


@rule(
    "fact",
    subject=_timed_loaders,
    needs=("loaders", "inputs"),
    advice=(Advice(TRAINER, "raise `dataloader_num_workers`", at=("dataloader_num_workers",)),),
    charts=(),
)
def slow_transfer(run: Run, code: Code) -> Iterator[Finding]:
    """Training spends much of its time waiting for data.

    The rule times each wait for a batch and, on an accelerator, the way from there to the model.
    It is a note, with the setting that fits: workers, `pin_memory` or `non_blocking`.

    ```diff
    - loader = DataLoader(images, batch_size=64)
    + loader = DataLoader(images, batch_size=64, num_workers=4)
    ```
    """
    for loader in _timed_loaders(run):
        copying = loader.handover if loader.device not in ("", "cpu") else 0.0
        lost = loader.waited + copying
        if lost < max(MIN_WAIT_S * loader.batches, LARGE_SHARE * loader.elapsed):
            continue
        share = min(lost / loader.elapsed, 1.0) if loader.elapsed else 1.0
        yield finding(
            "note",
            f"{percent(share)} of the training time goes on waiting for data",
            code.at(loader.site, "this loader is the bottleneck"),
            seen=f"each batch took {figure(1000 * loader.waited / loader.batches)} ms to load"
            + (
                f", and {figure(1000 * copying / loader.batches)} ms to reach the model"
                if copying
                else ""
            ),
            help=_remedy(loader, copying),
            share=share,
        )


def _remedy(loader: Loader, copying: float) -> str:
    if copying > loader.waited:
        move = "move each batch with `.to(device, non_blocking=True)`"
        return move if loader.pin_memory else f"pass `pin_memory=True`, and {move}"
    if loader.workers:
        return (
            f"raise `num_workers` above {loader.workers}, or do the costly preprocessing once, "
            "beforehand"
        )
    return "pass `num_workers=4`, so that batches load while the model trains"
