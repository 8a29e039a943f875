import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradsleuth.judge.config import load_config
from gradsleuth.messages.errors import UsageError
from gradsleuth.messages.metric_names import Metric, higher_is_better
from gradsleuth.messages.printed import printed_metric, printed_scores, require_printed
from gradsleuth.rerun.comparison import T_NEEDED, gain, is_clear_gain, is_worth_having, t_value
from gradsleuth.rerun.figures import Figure


@pytest.mark.parametrize(
    ("output", "scores"),
    [
        ("epoch 1 val_acc 0.5\r\nepoch 2 val_acc 0.75\r\n", {"val_acc": 0.75}),
        ("{'eval_loss': '0.12', 'eval_runtime': '3.0'}", {"eval_loss": 0.12}),
        ("Test Accuracy: 93.5%", {"Test Accuracy": 93.5}),
        ("val/rmse=1e-3 test_r2 -0.017", {"val/rmse": 0.001, "test_r2": -0.017}),
        ("loss 0.3 train_acc 0.9 train accuracy 0.9 lr 0.1 accumulation 4", {}),
        ("accuracy 9712/10000", {}),
        ("test accuracy 9712/10000", {}),
        ("val_acc 0.93/0.95", {"val_acc": 0.93}),
        ("train/val acc 0.99/0.93", {}),
        ("acc 0.99/0.93", {}),
        ("val_mse 12,345.5, val_mae 3,4", {"val_mse": 12345.5, "val_mae": 3}),
        ("val_acc 0.93s", {}),
        ("epoch 3 train loss 0.21 acc 0.99", {}),
        ("Train: loss 0.21, accuracy 0.99", {}),
        ("trainAcc=0.99 valAcc=0.9", {"valAcc": 0.9}),
        ("train loss 0.2 acc 0.99 | val loss 0.4 acc 0.8", {"val loss": 0.4, "val acc": 0.8}),
        ("step 9 acc 0.99\n[Test] acc tensor(0.8)", {"Test acc": 0.8}),
        ("accuracy 0.8", {"accuracy": 0.8}),
    ],
)
def test_only_scores_of_a_known_direction_are_read(output, scores):
    assert {name: score.value for name, score in printed_scores(output).items()} == scores


@pytest.mark.parametrize(
    ("way", "names"),
    [
        (True, "recall_at_1 hit_at_10 hits@3 NDCG@10 mrr rank1 rank-5 exact_match line_acc R@1"),
        (True, "corr kappa mcc auprc success_rate valAcc1 mAP50 top5 elbo neg_mse f1_macro"),
        (False, "neg_elbo bpc gap dist mmd fid brier regret px_error top1_err dice_loss mean_rank"),
        (False, "neg_log_likelihood brier_score val_l1 edit_distance hd95_dist"),
        (None, "epoch lr step rank time accumulation temperature l2 params"),
    ],
)
def test_a_name_says_which_way_is_better(way, names):
    assert [name for name in names.split() if higher_is_better(name) is not way] == []


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("wobble", "wobble 3\nwobble: 0.5 max_wobble 9"),
        ("val_acc", "Val acc = 0.5, train acc 0.9"),
        ("val_acc", "val loss 0.3 acc 0.5"),
        ("cost (€)", "cost (€): 0.5"),
    ],
)
def test_the_named_metric_is_read(name, output):
    assert printed_metric(output, Metric(name, False)).value == 0.5


def test_a_metric_that_is_never_printed_is_an_error():
    with pytest.raises(UsageError, match=r"`val_f1`.*are `val_acc`, `epoch`"):
        require_printed("epoch 3 val_acc 0.9", Metric("val_f1", True))


def test_the_flag_replaces_the_configured_metric(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.gradsleuth]\nmetric = "val/f1:max"')
    assert load_config(tmp_path).metric == Metric("val/f1", True)
    assert load_config(tmp_path, metric="gap:min").metric == Metric("gap", False)
    with pytest.raises(UsageError, match="--metric must be NAME:min or NAME:max"):
        load_config(tmp_path, metric="gap")


@settings(derandomize=True, max_examples=200)
@given(st.text("val_acc mse:=.-+e019n \n"))
def test_any_output_can_be_read(output):
    assert all(name.split()[-1] in output for name in printed_scores(output))


@pytest.mark.parametrize(
    ("kind", "old", "new", "scale", "clear"),
    [
        ("share", 0.2, 0.05, 400, True),
        ("share", 0.2, 0.05, 20, False),
        ("share", 0.051, 0.05, 10**7, False),
        ("loss", 0.9, 0.3, 1.0, True),
        ("loss", 0.002, 0.001, 1.0, False),
        ("loss", 0.02, 0.001, 1.0, True),
        ("loss", math.nan, 0.7, 1.0, True),
        ("loss", math.nan, math.inf, 1.0, False),
        ("score", -0.02, 0.48, 0, True),
        ("score", 0.01, 0.05, 0, False),
        ("score", 91.0, 93.0, 0, False),
    ],
)
def test_a_gain_is_clear_only_beyond_what_a_seed_does(kind, old, new, scale, clear):
    assert is_clear_gain(Figure(kind, old, scale), Figure(kind, new, scale)) is clear


@settings(derandomize=True)
@given(st.sampled_from(["share", "loss", "score"]), st.floats(0, 1), st.floats(0, 1))
def test_one_sides_gain_is_the_others_loss(kind, first, second):
    old, new = Figure(kind, first, 100), Figure(kind, second, 100)
    assert gain(old, new) == -gain(new, old)
    assert not (is_clear_gain(old, new) and is_clear_gain(new, old))


def test_t_counts_only_gains_worth_having():
    assert t_value([0.1, 0.2, 0.3]) == pytest.approx(2 * math.sqrt(3))
    assert t_value([0.001, 0.001, 0.001]) == 0


def test_gains_that_agree_by_chance_are_not_certain():
    assert t_value([0.021, 0.021, 0.021]) < T_NEEDED[3] < t_value([0.1, 0.1, 0.1])


@pytest.mark.parametrize(("wrong", "counts"), [(19, False), (17, False), (16, True)])
def test_a_gain_of_a_few_held_out_rows_is_none(wrong, counts):
    pairs = [(Figure("share", 20 / 200, 200), Figure("share", wrong / 200, 200))] * 3
    assert is_worth_having(pairs) is counts
