"""The printed figure is what its name says."""

from collections.abc import Iterator

from gradsleuth.rules.flow.graph import Flow
from gradsleuth.rules.flow.leads import Lead, flow_rule
from gradsleuth.rules.flow.scoring import answers, decisions, formula, impostors, pooling, rankings
from gradsleuth.rules.flow.scoring.carrying import carried_over
from gradsleuth.rules.flow.scoring.figures import figures_of
from gradsleuth.rules.flow.scoring.flaws import leads_from
from gradsleuth.rules.flow.scoring.last_batch import cut_short, dropped_rows
from gradsleuth.rules.flow.scoring.misnamed import misnamed
from gradsleuth.rules.flow.scoring.padding import counted_padding
from gradsleuth.rules.flow.scoring.units import mixed_units
from gradsleuth.rules.rule import Harm, Mending

_ABSENT = "no figure from a held-out output was printed"


@flow_rule(
    subject=figures_of,
    absent=_ABSENT,
    needs=("rescoring",),
    explains=("accuracy-contradicted",),
    harms=Harm.VALIDATION,
    mending=Mending(flatters=True, changes_data=True),
)
def wrong_figure(flow: Flow) -> Iterator[Lead]:
    """A printed figure is not what its name says.

    gradsleuth follows each figure back from the print to the model's held-out output, computes the
    metric of that name on the same outputs and labels, and marks the step that went wrong:

    - a threshold of 0.5 on logits or of 0 on probabilities, or an `argmax` along the wrong axis;
    - a comparison that broadcasts into all pairs, or that counts padding;
    - labels and predictions in the wrong order, or an AUC from hard decisions;
    - a mean over batches of what is not a mean, such as F1, AUC, R², a root or an exponential;
    - a sum, list or meter that is never emptied, or that keeps only one batch;
    - a wrong denominator, a sum over ranks, or predictions and labels in different units;
    - a variable of the training under the name of a held-out figure;
    - exactly another metric, such as the recall for the precision, or micro for macro;
    - a ranking from the wrong end, or against outputs from before the training.

    Silent where the figure is near ours in any usual variant: percent, macro or micro, or a mean of
    batches. Silent too on the best or the mean of epochs or folds, and on other units.

    ```diff
    - f1 = np.mean([f1_score(y, p) for y, p in zip(labels, predictions)])
    + f1 = f1_score(torch.cat(labels), torch.cat(predictions))
    ```
    """
    yield from misnamed(flow)
    yield from leads_from(
        flow,
        decisions.all_pairs,
        decisions.thresholds,
        decisions.class_axes,
        rankings.wrong_end,
        rankings.inverted_area,
        rankings.undecided,
        rankings.stale_gallery,
        impostors.misread_table,
        answers.unshuffled_labels,
        counted_padding,
        mixed_units,
        formula.swapped_sides,
        formula.ranked_decisions,
        formula.missing_steps,
        cut_short,
        dropped_rows,
        carried_over,
        pooling.summed_over_ranks,
        pooling.mean_of_batches,
        pooling.wrong_denominator,
        pooling.unequal_batches,
        otherwise=(impostors.another_metric, formula.unexplained),
    )


@flow_rule(subject=figures_of, absent=_ABSENT, harms=Harm.NONE, mending=Mending(flatters=True))
def figure_sees_answer(flow: Flow) -> Iterator[Lead]:
    """A printed figure is given its own answer, so it would be high for a poor model too.

    A retrieval score leaves each query in its own gallery. Or a decoder is fed the true tokens
    for a figure that stands for generation.

    Silent where the diagonal is masked or the first neighbour dropped, on two views of the same
    rows, and on a loss or a figure by token under teacher forcing.

    ```diff
      similarity = z @ z.T
    + similarity.fill_diagonal_(float("-inf"))
      nearest = similarity.argmax(1)
    ```
    """
    return leads_from(flow, answers.own_gallery, answers.teacher_forcing)
