"""Which figures have a say."""

from compare.auditing import FRAME, TENSORS, audited, edited

from gradsleuth.compare.measures import judges


def judging(source):
    return judges((audited(source), audited(source)))


def test_ours_and_the_scripts_own_both_judge():
    assert judging(TENSORS) == ["held-out error rate", "the script's own val_acc"]


def test_the_training_loss_does_not_judge_under_the_name_of_a_score():
    trains = FRAME[: FRAME.index("with torch.no_grad")]
    source = edited(
        trains, "    optimizer.step()", "    optimizer.step()\n    print('pinball', loss.item())"
    )
    assert judging(source) == []
