import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.rule import finding, rule
from gradsleuth.rules.subjects import observed, present
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Before, Edit, edit
from gradsleuth.source.project import Project
from gradsleuth.source.values import parameters
from gradsleuth.trace.stacks import Shard

# Two epochs are seeded alike when `set_epoch` merely comes late in each.
MIN_EPOCHS = 3


def _shuffling(run: Run) -> list[Shard]:
    shards = present((s for s in run.all(Shard) if s.shuffle), "no DistributedSampler shuffles")
    return observed((s for s in shards if s.epochs >= MIN_EPOCHS), f"it needs {MIN_EPOCHS} epochs")


@rule("fact", subject=_shuffling, needs=("loaders", "samplers"))
def sampler_epoch_not_set(run: Run, code: Code) -> Iterator[Finding]:
    """A shuffling DistributedSampler gives the same order in every epoch.

    It seeds its shuffle with the number given to `set_epoch`. Without that call each rank sees the
    same rows in the same batches for the whole run, and `drop_last` drops the same rows each time.

    Samplers that do not shuffle, and those used only for validation, are left alone.

    ```diff
      for epoch in range(epochs):
    +     loader.sampler.set_epoch(epoch)
          train(model, loader)
    ```
    """
    for shard in _shuffling(run):
        if shard.repeats == shard.epochs - 1:
            loader = run.loaders.get(shard.loader)
            yield finding(
                "note",
                "the DistributedSampler repeats one order in every epoch",
                code.at(shard.loop_site, "each epoch starts here, with the same seed"),
                code.at(loader.site, "the loader is built here") if loader else None,
                seen=f"all {shard.epochs:,} epochs were shuffled with the seed {shard.seed}",
                help="call `set_epoch(epoch)` on the sampler at the start of each epoch",
                epochs=shard.epochs,
            )


@sampler_epoch_not_set.minor_remedy
def _set_the_epoch(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    batches = tree.enclosing(project.node(found.span), ast.For)
    epochs = next((loop for loop in tree.loops(batches) if isinstance(loop, ast.For)), None)
    if batches is None:
        return
    loader: ast.expr | None = batches.iter
    while tree.called(loader) in ("enumerate", "tqdm"):
        loader = tree.argument(loader, 0)
    function = tree.enclosing(batches, ast.FunctionDef)
    counters = [tree.text(epochs.target)] if epochs else []
    counters += [name for name in (parameters(function) if function else ()) if name == "epoch"]
    if loader is not None and counters:
        code = f"{tree.atom(loader)}.sampler.set_epoch({counters[0]})"
        yield edit(f"call `{code}` before each epoch", Before(batches, code))
