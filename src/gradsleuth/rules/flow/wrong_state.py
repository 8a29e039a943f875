"""The model that is scored is the one that was trained."""

from collections.abc import Iterator

from gradsleuth.rules.flow.graph import Flow
from gradsleuth.rules.flow.leads import Lead, flow_rule
from gradsleuth.rules.flow.state import keeping, loading, resuming, seeds, stopping, syncs
from gradsleuth.rules.flow.state.aliases import aliases
from gradsleuth.rules.flow.state.carrying import carried_states, shared_models
from gradsleuth.rules.flow.state.objects import trained_models
from gradsleuth.rules.flow.state.selection import choices_of, wrong_choices
from gradsleuth.rules.rule import Harm, Mending

_NO_MODEL = "no optimizer was given a model's parameters in the script's own code"


@flow_rule(
    subject=lambda flow: flow.calls("state_dict", "deepcopy", "save") or choices_of(flow),
    absent="no weights were kept",
    harms=Harm.VALIDATION,
    explains=("evaluating-untrained-model", "worst-restored"),
)
def worst_kept(flow: Flow) -> Iterator[Lead]:
    """The epoch or trial that is kept as the best is not the best.

    The comparison is the wrong way round for the figure's name. Or the best so far is never
    updated, is forgotten in each epoch, or starts where nothing can beat it. Or the choice is made
    by the training's own loss, where a held-out figure is at hand. Or the weights are kept whatever
    the figure, or before the training, or are never loaded for the final evaluation.

    Silent where the figure's names do not say which way is better, or disagree.

    ```diff
    - if val_loss > best_loss:
    + if val_loss < best_loss:
          best_loss, best = val_loss, copy.deepcopy(model.state_dict())
    ```
    """
    yield from wrong_choices(flow)
    yield from keeping.wrong_keepings(flow)


@flow_rule(subject=trained_models, absent=_NO_MODEL, explains=("evaluating-untrained-model",))
def broken_copy(flow: Flow) -> Iterator[Lead]:
    """A copy of the model does not stay behind it, or follow it, as it is meant to.

    A best model, a target network or an average is the live model under another name, or holds
    views of its tensors. Or the weights are copied the wrong way, an average has its two weights
    exchanged or never leaves its start, or a target network is never refreshed. Or a copy is loaded
    for each evaluation, and the training goes on from it.

    An alias is a finding on sight. The rest are findings only if an edit is shown to help, so a
    fixed teacher or reference is left alone.

    ```diff
    - target = online
    + target = copy.deepcopy(online)
    ```
    """
    yield from aliases(flow)
    yield from syncs.wrong_way(flow)
    yield from syncs.wrong_decay(flow)
    yield from syncs.never_refreshed(flow)
    yield from loading.never_swapped_back(flow)


@flow_rule(
    subject=lambda flow: flow.calls("load_state_dict"),
    absent="nothing was loaded",
    explains=("checkpoint-not-loaded",),
)
def state_not_restored(flow: Flow) -> Iterator[Lead]:
    """A run goes on from a checkpoint, and starts a part of its state afresh.

    That is the count of steps behind the rate, the schedule, the optimizer, or a normaliser that is
    not saved. The first is a finding on sight, and the rest only if an edit is shown to help.

    Also a checkpoint whose keys are filtered until none is left, one that holds only a part of the
    trained model, a model that is rebuilt with other settings, and an old optimizer's rate that
    replaces a new stage's.

    Silent on fine-tuning, which loads only the weights and counts its epochs from the start.

    ```diff
      optimizer.load_state_dict(saved["optimizer"])
    + scheduler.load_state_dict(saved["scheduler"])
    ```
    """
    yield from resuming.restarted(flow)
    yield from loading.left_out_of_the_state(flow)
    yield from loading.filtered_away(flow)
    yield from loading.rebuilt_otherwise(flow)
    yield from loading.rate_overwritten(flow)
    yield from keeping.kept_in_part(flow)


@flow_rule(
    subject=trained_models,
    absent=_NO_MODEL,
    harms=Harm.VALIDATION,
    explains=("train-val-overlap",),
    mending=Mending(flatters=True),
)
def model_carried_over(flow: Flow) -> Iterator[Lead]:
    """One model is trained on through all the folds or trials.

    From the second fold on, it has been trained on the rows that it is scored on. In a search, each
    setting starts from what the earlier ones learnt. Or the models are new, and the best so far is
    not, so that a fold ends with an earlier fold's weights.

    Silent where the weights are reset or loaded in the loop, on folds that move forward in time,
    and on stages of one training.

    ```diff
    - model = Net()
      for train_rows, val_rows in KFold(5).split(x):
    +     model = Net()
          fit(model, train_rows)
    ```
    """
    yield from shared_models(flow)
    yield from stopping.best_of_another_model(flow)


@flow_rule(
    subject=lambda flow: flow.calls("LSTM", "GRU", "RNN", "LSTMCell", "GRUCell", "RNNCell"),
    absent="no recurrent layer was built",
)
def state_carried_over(flow: Flow) -> Iterator[Lead]:
    """A recurrent layer starts each batch from the state that an unrelated one left.

    That is right where the batches continue each other, so it is a finding only if an empty state
    is shown to help.

    ```diff
    - out, self.state = self.rnn(x, self.state)
    + out, _ = self.rnn(x)
    ```
    """
    return carried_states(flow)


@flow_rule(subject=lambda flow: flow.calls(*seeds.SEEDINGS), absent="no generator was seeded")
def reseeded_in_training(flow: Flow) -> Iterator[Lead]:
    """A generator is given the same seed again and again, so the same batches or noise come back.

    The seed is often set in the evaluation, to make that repeatable. It is a finding only if
    seeding once is shown to help.

    Silent where the seed changes, and where each seeding starts a new model.

    ```diff
      for step in range(steps):
    -     torch.manual_seed(0)
          rows = torch.randint(len(x), (32,))
    ```
    """
    return seeds.reseeded(flow)
