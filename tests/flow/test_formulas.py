import numpy as np
import pytest
from sklearn import metrics

from gradsleuth.experiments.values import formulas


@pytest.mark.parametrize("seed", range(3))
def test_our_figures_are_those_of_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    scores, labels = rng.normal(size=(60, 4)), rng.integers(4, size=60)
    ours, said = formulas.of_classes(scores, labels), scores.argmax(1)
    for name in ("precision", "recall", "f1", "jaccard"):
        score = getattr(metrics, f"{name}_score")
        theirs = [score(labels, said, average=way) for way in ("macro", "weighted", "micro")]
        assert ours[name.replace("jaccard", "iou")] == pytest.approx(theirs)
    assert ours["top2"][0] == pytest.approx(metrics.top_k_accuracy_score(labels, scores))

    truth, logits = labels == 1, scores[:, 1]
    ours = formulas.of_binary(logits, truth * 1.0)
    assert ours["auc"][0] == pytest.approx(metrics.roc_auc_score(truth, logits))
    assert ours["ap"][0] == pytest.approx(metrics.average_precision_score(truth, logits))
    assert ours["f1"][0] == pytest.approx(metrics.f1_score(truth, logits > 0))

    wanted = scores + rng.normal(size=scores.shape)
    ours = formulas.of_values(scores, wanted)
    assert ours["r2"][0] == pytest.approx(metrics.r2_score(wanted, scores))
    assert ours["rmse"][2] == pytest.approx(metrics.root_mean_squared_error(wanted, scores))
