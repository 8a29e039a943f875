from collections.abc import Iterator

from gradsleuth.analysis.run import Run, Seen
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import shape
from gradsleuth.rules.repairs.activations import along, removal, swap
from gradsleuth.rules.rule import finding, rule
from gradsleuth.rules.subjects import MIN_REPEATS, needs_ops, present
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit, edit
from gradsleuth.source.project import Project
from gradsleuth.trace.loop import Softmax
from gradsleuth.trace.measures import Origin


def _softmaxes(run: Run) -> list[Seen[Softmax]]:
    own = (seen for seen in run.events(Softmax) if not run.via(seen.event.site))
    found = present(own, "no softmax of the script's own was seen")
    return found if sum(seen.count for seen in found) >= MIN_REPEATS else []


@rule(
    "fact",
    subject=_softmaxes,
    needs=("objective", "dataflow"),
    explains=("init-too-small", "output-range", "unstable-sigmoid-bce"),
    checklist="outputs and shapes",
)
def degenerate_softmax(run: Run, code: Code) -> Iterator[Finding]:
    """A softmax runs over an axis that always has size 1.

    Its output is 1 whatever its input, so the layers that produce the scores get no gradient. In
    attention, every item then gets the same weight.

    Silent on an axis that is sometimes longer, as after a first decoding step.

    ```diff
      scores = self.score(states)  # (batch, time, 1)
    - weights = scores.softmax(dim=-1)
    + weights = scores.softmax(dim=1)
    ```
    """
    needs_ops(run)
    events = _softmaxes(run)
    useful = {(run.place(s.event.site), s.event.layer_site) for s in events if not s.event.trivial}
    for site, layer_site in dict.fromkeys((s.event.site, s.event.layer_site) for s in events):
        own = [s for s in events if (s.event.site, s.event.layer_site) == (site, layer_site)]
        if (run.place(site), layer_site) in useful or sum(s.count for s in own) < MIN_REPEATS:
            continue
        event = own[0].event
        longer = [axis for axis, size in enumerate(event.shape) if size > 1 and axis]
        yield finding(
            "error",
            "softmax runs over an axis of size 1, so its output is always 1",
            code.at(layer_site or site, f"axis {event.dim} has size 1"),
            seen=f"its input has shape {shape(event.shape)}",
            help=f"normalise along `dim={longer[-1]}`"
            if longer
            else "for a single score, use a sigmoid or the score itself",
            step=own[0].first,
            shape=list(event.shape),
        )


@degenerate_softmax.remedy
def _another_axis(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    call, sizes = project.call(found.span), found.evidence["shape"]
    longer = [axis for axis, size in enumerate(sizes) if size > 1 and axis]
    for axis in reversed(longer):
        yield edit(f"normalise along `dim={axis}`", *along(call, axis))
    if not longer:
        yield edit("use a sigmoid for the single score", *swap(call, "sigmoid"))
        for seen in run.events(Softmax):
            origin = Origin("softmax", seen.event.site, seen.event.layer_site)
            if seen.event.trivial:
                yield edit("remove the softmax", *removal(project, origin))
