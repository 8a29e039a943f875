"""Audit class labels by comparing each row's with those of the rows that look most like it.

Labels that disagree with their neighbours' are also the mark of a hard task. So each pattern here
is one that overlapping classes do not produce.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gradsleuth.trace.experiments import LabelAudit, Pattern

MIN_ROWS = 200
# Distances in a few principal directions are far less noisy than in all of them.
COMPONENTS = 32
# Sound datasets have a few percent of wrong labels.
MIN_SHARE = 0.12
MAX_SUSPECTS = 100

# A reference speaks only where this many of its nearest rows agree.
UNANIMOUS = 3
MIN_JUDGED = 40
# Beyond this the reference contradicts itself too often to judge others.
MAX_REFERENCE_ERROR = 0.15
# In standard errors. Several references are tried on every run.
SIGNIFICANT = 5.0
# A sampler that rebalances classes changes which label is likeliest, with no label wrong.
MIN_OVERLAP = 0.7
# The part of a dataset, at either end, that is tried as a reference for the rest.
END_SHARE = 0.3

VOTERS = 25
# Where classes overlap, the vote's lead at their edges is under a third of that at their cores.
FLAT = 0.55
# Agreement beyond chance that shows the inputs to have classes at all.
MIN_KAPPA = 0.25
# In standard errors, the agreement that shows any signal.
BEYOND_CHANCE = 2.5


@dataclass(frozen=True)
class Examples:
    features: Tensor  # (rows, features), on the CPU
    labels: Tensor  # (rows,)
    # Each row's index in its dataset.
    indices: Tensor | None = None


def audit_labels(
    train: Examples, held_out: Examples | None = None, *, exact: bool = True
) -> LabelAudit:
    """`exact` is false for labels made by splitting a continuous target, where noise is normal."""
    rows = len(train.labels)
    if rows < MIN_ROWS or len(train.labels.unique()) < 2:
        summary = f"the audit needs {MIN_ROWS} different rows of two classes or more; it saw {rows}"
        return LabelAudit(status="inconclusive", summary=summary, rows=rows)
    train, held_out = _projected(train, held_out)
    votes = _votes(train)
    kappa = max(_kappa(votes.argmax(1), train.labels), _linear_kappa(train))
    no_signal = kappa < BEYOND_CHANCE / math.sqrt(rows)
    found = held_out and _against_held_out(train, held_out)
    if found and no_signal:
        found = replace(found, pattern="unrelated")
    if not found and train.indices is not None and exact:
        found = _between_parts(train, train.indices)
    if not found and exact:
        found = _scattered(train, votes)
    if found:
        names = torch.arange(rows, device="cpu") if train.indices is None else train.indices
        return LabelAudit(
            status="failed",
            summary=f"about {found.share:.0%} of {rows} training labels {found.how}",
            pattern=found.pattern,
            rows=rows,
            share=found.share,
            suspects=tuple(names[found.suspects[:MAX_SUSPECTS]].tolist()),
            indexed=train.indices is not None,
        )
    agreement = float((votes.argmax(1) == train.labels).float().mean())
    summary = f"{agreement:.0%} of {rows} labels agree with those of similar rows"
    if no_signal:
        summary += ", which is chance: the labels may not be these rows', or the task is hard"
        return LabelAudit(status="inconclusive", summary=summary, pattern="unrelated", rows=rows)
    if kappa < MIN_KAPPA:
        return LabelAudit(status="inconclusive", summary=f"only {summary}", rows=rows)
    return LabelAudit(status="passed", summary=summary, rows=rows)


@dataclass(frozen=True)
class _Found:
    share: float
    suspects: Tensor
    how: str
    pattern: Pattern = "contradicted"


def standardised(*tables: Tensor) -> list[Tensor]:
    """Each by the statistics of the first."""
    finite = [table.float().nan_to_num(0, 0, 0) for table in tables]
    mean, spread = finite[0].mean(0), finite[0].std(0)
    # A feature that is nearly constant, such as a corner pixel, must not be blown up.
    spread = spread.clamp(min=float(spread[spread > 0].median()) if spread.any() else 1.0)
    return [(table - mean) / spread for table in finite]


def _projected(train: Examples, held_out: Examples | None) -> tuple[Examples, Examples | None]:
    if held_out is not None and held_out.features.shape[1] != train.features.shape[1]:
        held_out = None
    scaled, others = standardised(train.features, (held_out or train).features)
    axes = torch.linalg.eigh(scaled.T @ scaled).eigenvectors[:, -COMPONENTS:]
    train = replace(train, features=scaled @ axes)
    return train, held_out and replace(held_out, features=others @ axes)


def _nearest(rows: Tensor, among: Tensor, count: int) -> tuple[Tensor, Tensor]:
    distances = torch.cdist(rows, among)
    if rows is among:
        distances.fill_diagonal_(math.inf)
    nearest = distances.topk(count, largest=False)
    return nearest.values, nearest.indices


def _contradictions(reference: Examples, others: Examples) -> tuple[float, Tensor] | None:
    """The share of `others` labelled unlike a self-consistent reference, and those rows.

    Only rows as close to the reference as its own are judged, so augmentation is not noise.
    """
    if (
        len(reference.labels) < MIN_JUDGED
        or _overlap(reference.labels, others.labels) < MIN_OVERLAP
    ):
        return None
    reach = _nearest(reference.features, reference.features, UNANIMOUS)[0].mean(1).quantile(0.75)

    def judge(examples: Examples) -> tuple[Tensor, Tensor, Tensor]:
        distances, nearest = _nearest(examples.features, reference.features, UNANIMOUS)
        theirs, distance = reference.labels[nearest], distances.mean(1)
        judged = (theirs == theirs[:, :1]).all(1) & (distance <= reach)
        return judged, judged & (theirs[:, 0] != examples.labels), distance

    (own_judged, own_wrong, _), (judged, wrong, distance) = judge(reference), judge(others)
    own_count, count = int(own_judged.sum()), int(judged.sum())
    if min(own_count, count) < MIN_JUDGED or len(reference.labels[own_judged].unique()) < 2:
        return None
    own_error, error = int(own_wrong.sum()) / own_count, int(wrong.sum()) / count
    variance = max(own_error, 1 / own_count) * (1 - own_error) / own_count
    noise = math.sqrt(variance + error * (1 - error) / count)
    if own_error > MAX_REFERENCE_ERROR or error - own_error < SIGNIFICANT * noise:
        return None
    suspects = wrong.nonzero()[:, 0]
    return (error - own_error) / (1 - own_error), suspects[distance[suspects].argsort()]


def _against_held_out(train: Examples, held_out: Examples) -> _Found | None:
    found = _contradictions(held_out, train)
    if found is None or found[0] < MIN_SHARE:
        return None
    # Training labels that agree among themselves are not noisy: the two sets number their classes
    # differently, or come from different places.
    if _self_disagreement(train) < _self_disagreement(held_out) + MIN_SHARE:
        return None
    return _Found(*found, "contradict those of nearly identical validation rows")


def _between_parts(train: Examples, indices: Tensor) -> _Found | None:
    """A dataset is often joined from parts, and one part may follow another convention."""
    order, size = indices.argsort(), int(END_SHARE * len(indices))
    candidates = []
    for end, part, rest in (
        ("first", order[:size], order[size:]),
        ("last", order[-size:], order[:-size]),
    ):
        reference, others = (Examples(train.features[r], train.labels[r]) for r in (part, rest))
        found = _contradictions(reference, others)
        if found is not None and (share := found[0] * (1 - END_SHARE)) >= MIN_SHARE:
            how = f"contradict those of nearly identical rows in the {end} part of the dataset"
            candidates.append(_Found(share, rest[found[1]], how))
    # Each part contradicts the other. The smaller is likelier to be the wrong one.
    return min(candidates, key=lambda candidate: candidate.share, default=None)


def _votes(train: Examples) -> Tensor:
    """(rows, classes): the labels of each row's neighbours, with ties going to the nearer."""
    nearest = _nearest(train.features, train.features, VOTERS)[1]
    weights = torch.linspace(1.01, 1, VOTERS, device=nearest.device).expand(len(nearest), -1)
    votes = weights.new_zeros(len(nearest), int(train.labels.max()) + 1)
    return votes.scatter_add_(1, train.labels[nearest], weights)


def _scattered(train: Examples, votes: Tensor) -> _Found | None:
    """Overlap makes errors at the edges of classes. Wrong labels make them everywhere."""
    top = votes.topk(2)
    margin, (first, second) = top.values[:, 0] - top.values[:, 1], top.indices.T
    lead = (train.labels == first).float() - (train.labels == second).float()
    order = margin.argsort(descending=True)
    core, middle, edge = order.tensor_split(3)
    wrong = (train.labels != first).float()
    error = float(wrong[core].mean())
    if error - 2 * math.sqrt(error * (1 - error) / len(core)) < MIN_SHARE:
        return None
    at_edge = float(lead[edge].mean() - lead[edge].std() / math.sqrt(len(edge)))
    if _kappa(first, train.labels) < MIN_KAPPA or at_edge < FLAT * float(lead[core].mean()):
        return None
    share = float(wrong[torch.cat([core, middle])].mean())
    how = "differ from those of similar rows, as often deep inside a class as at its edge"
    return _Found(share, order[wrong[order] > 0], how, "scattered")


def _self_disagreement(examples: Examples) -> float:
    nearest = _nearest(examples.features, examples.features, 1)[1][:, 0]
    return float((examples.labels[nearest] != examples.labels).float().mean())


def _shares(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    classes = int(max(first.max(), second.max())) + 1
    return first.bincount(minlength=classes) / len(first), second.bincount(minlength=classes) / len(
        second
    )


def _overlap(first: Tensor, second: Tensor) -> float:
    return float(torch.minimum(*_shares(first, second)).sum())


def _kappa(predicted: Tensor, labels: Tensor) -> float:
    chance = float(torch.dot(*_shares(predicted, labels)))
    return (float((predicted == labels).float().mean()) - chance) / max(1 - chance, 1e-9)


def _linear_kappa(train: Examples) -> float:
    """Nearest class mean, cross-validated. It finds a weak signal that neighbours miss."""
    features, labels = train.features, train.labels
    predicted = torch.empty_like(labels)
    folds = torch.arange(len(labels), device=labels.device) % 5
    for fold in range(5):
        seen = folds != fold
        sums = torch.zeros(int(labels.max()) + 1, features.shape[1], device=features.device)
        sums.index_add_(0, labels[seen], features[seen])
        means = sums / labels[seen].bincount(minlength=len(sums)).clamp(min=1)[:, None]
        predicted[~seen] = torch.cdist(features[~seen], means).argmin(1)
    return _kappa(predicted, labels)
