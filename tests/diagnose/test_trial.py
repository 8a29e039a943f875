"""Trials of changes that no finding asked for."""

from contextlib import closing

import pytest
from diagnose.executing import edit, executing
from toy_training import script

from gradsleuth.rerun.execution import Change
from gradsleuth.rerun.figures import course
from gradsleuth.rerun.inside.seeds import STRIDE
from gradsleuth.rerun.trial import OutOfBudget, Terms, settled, trial, trials
from gradsleuth.trace.plan import Intervention

# Recording swaps an LSTM's kernel. The rate is far too low, unless an argument gives another.
RECURRENT = """
import sys, time, torch
from torch import nn
torch.manual_seed(0)
x = torch.randn(400, 3, 4)
y = (x.sum((1, 2)) > 0).long()
lstm, head = nn.LSTM(4, 8, batch_first=True), nn.Linear(8, 2)
rate = float([1e-5, *sys.argv[1:]][-1])
optimizer = torch.optim.Adam([*lstm.parameters(), *head.parameters()], rate)
for step in range(80):
    rows = torch.randint(300, (20,))
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(head(lstm(x[rows])[0][:, -1]), y[rows])
    loss.backward()
    optimizer.step()
print("val_acc", (head(lstm(x[300:])[0][:, -1]).argmax(1) == y[300:]).float().mean().item())
"""


def test_a_change_of_any_kind_is_set_against_one_baseline_that_ran_as_it_did(tmp_path):
    changes = [
        edit(tmp_path, RECURRENT + "# nothing"),
        Change("a rate", arguments=("0.02",)),
        Change("a factor", intervention=Intervention("rate", 2000)),
        Change("no NaN to fill", intervention=Intervention("fill")),
    ]
    with executing(tmp_path, RECURRENT) as (executor, first):
        idle, argued, scaled, void = made = list(trials(executor, first, changes))
        assert all(one.before is idle.before for one in made)
        assert course(idle.before) == course(idle.after) != ""
        assert [one.comparison.outcome for one in made] == ["same", "better", "better", "unsettled"]
        assert argued.figures["the script's own val_acc"].value > 0.9
        assert "nothing to act on" in void.comparison.proof.measure
        # Against a better version, in place of the files on disk.
        assert trial(executor, scaled.after, changes[0]).comparison.outcome == "worse"
        executor.budget = 0
        with pytest.raises(OutOfBudget, match="--budget"):
            trial(executor, first, Change("late", arguments=("0.01",)))


@pytest.mark.slow
def test_a_hopeless_run_and_an_unwanted_one_are_not_waited_for(tmp_path):
    def endless(spoil):
        return edit(tmp_path, script(epochs=10**9, before="import time", each_epoch=spoil))

    with executing(tmp_path, script()) as (executor, first):
        lost = trial(executor, first, endless("x *= torch.nan; time.sleep(0.05)"))
        assert (lost.after.abandoned, lost.comparison.outcome) == (True, "worse")
        assert "no longer a number" in lost.comparison.proof.measure
        idle = trial(executor, first, endless("y.random_(4); time.sleep(0.05)"))
        assert "learnt nothing" in idle.comparison.proof.measure
        patient = trial(
            executor,
            first,
            edit(tmp_path, script(each_epoch="x *= torch.nan")),
            Terms(patient=True),
        )
        assert (patient.after.abandoned, patient.comparison.outcome) == (False, "worse")
        changes = [edit(tmp_path, script(f"# {n}")) for n in range(2)] + [endless("time.sleep(1)")]
        with closing(trials(executor, first, changes)) as each:
            assert [next(each).comparison.outcome for _ in range(2)] == ["same", "same"]
        assert executor.can_afford()


@pytest.mark.slow
def test_a_small_gap_is_settled_by_seeds_that_change_the_run_and_by_no_others(tmp_path):
    def scoring(values, before="torch.manual_seed(7)"):
        line = f"print('test_f1', {values}[torch.initial_seed() // {STRIDE}])"
        return script(before=before, epochs=1, after=line)

    def outcome(base, values, **options):
        made = settled(executor, trial(executor, base, edit(tmp_path, scoring(values, **options))))
        return made.comparison.outcome, made.comparison.proof.measure.removeprefix(
            "the script's own "
        )

    with executing(tmp_path, scoring((0.5,) * 5)) as (executor, first):
        assert outcome(first, (0.56, 0.55, 0.57)) == ("better", "test_f1, as a mean of 3 seeds,")
        assert outcome(first, (0.56, 0.42, 0.5))[0] == "same"
        assert outcome(first, (0.53, 0.95, 0.5, 0.5, 0.5))[0] == "unsettled"
        pinned = {"before": "torch.default_generator.manual_seed(7)"}
        base = executor.execute(edit(tmp_path, scoring((0.5,), **pinned)))
        assert outcome(base, (0.56,), **pinned) == ("unsettled", "test_f1")


@pytest.mark.slow
def test_the_branches_of_torch_cond_get_their_gradients_in_an_execution(tmp_path):
    routed = "torch.cond(x[rows].sum() > 0, lambda x: model(x), lambda x: model(x) * 1, (x[rows],))"
    with executing(tmp_path, script(epochs=1).replace("model(x[rows])", routed)) as (_, first):
        assert first.works, first.stderr
        assert float(first.stdout.split()[-1]) > 0.5
