"""What the name of a figure says: which way is better, and whose figure it is."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth.messages.errors import UsageError


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WORD = re.compile(r"[A-Z]?[a-z0-9]+|[A-Z0-9]+(?![a-z])")
_HIGHER = word_set(
    "acc accuracy agreement ami ap ari auc aucpr aupr auprc auroc bacc bleu chrf cider cindex "
    "concordance corr correlation cosine dice dsc elbo em exactmatch f1 fbeta fmeasure fscore "
    "hit hitrate hits hr iou jaccard kappa kendall likelihood ll loglik logp logprob map "
    "match mcc meteor miou mrr ndcg nmi nse pck pearson pesq ppv prauc prec precision psnr purity "
    "qwk r2 recall return returns reward rocauc rouge rougel rsq sdr sens sensitivity sharpe "
    "silhouette similarity sisdr snr solved spearman specificity ssim stoi success tpr win wins"
)
# `top5` and `rank1` are shares of hits, where `mean_rank` is a place in a list.
_HITS_AMONG = re.compile(r"(top|rank|cmc|pass)_?(at_?)?(\d+|k)(?![a-z0-9])|(?<![a-z])[rp]_at_\d")
_LOWER = word_set(
    "ade brier cer chamfer crps deviance dist distance distortion drift ece eer emd epe err error "
    "errors fde fid fnr fpr gap hamming hausdorff kid levenshtein lpips mae mape mase medae "
    "misclassification misclassified mismatch mmd mpjpe mse msle nmae nmse nrmse pinball regret "
    "residual rms rmsd rmse rmsle rmspe smape swd violation violations wape wasserstein wer wrong"
)
_LOSSES = word_set(
    "bce bpb bpc bpd bits ce crossentropy kl kld logloss loss nats nelbo nll perplexity ppl xent"
)
_NEGATIONS = word_set("neg negative")
_ERRORS = word_set("err error")
# The first that fits counts.
_FORMULAS = {
    "ap": word_set("ap auprc aupr aucpr prauc pr"),
    "auc": word_set("auc auroc rocauc"),
    "precision": word_set("precision prec ppv"),
    "recall": word_set("recall sensitivity"),
    "iou": word_set("iou miou jaccard"),
    "perplexity": word_set("perplexity ppl"),
    "accuracy": word_set("acc accuracy"),
    **{word: word_set(word) for word in ("f1", "dice", "rmse", "mse", "mae", "r2")},
    "error": _ERRORS,
}
HELD_OUT = word_set("cv dev eval held heldout holdout oof te test testing va val valid validation")
TRAINING = word_set("tr train training trn")
# Such a figure is not that of the latest evaluation.
OVER_TIME = word_set("best cumulative cv ema ensemble far folds max min oof running smoothed")


@dataclass(frozen=True)
class Metric:
    """The printed figure that the user has named."""

    name: str
    higher_is_better: bool


def parse_metric(text: object, where: str) -> Metric:
    name, _, way = text.rpartition(":") if isinstance(text, str) else ("", "", "")
    if not name.strip() or way.strip().lower() not in ("min", "max"):
        raise UsageError(f"{where} must be NAME:min or NAME:max, such as val_f1:max")
    return Metric(name.strip(), way.strip().lower() == "max")


def words_in(text: str) -> Iterator[str]:
    return iter(_WORD.findall(text))


def words_of(name: str) -> frozenset[str]:
    """In lower case. `valAcc1` has `val`, `acc1` and `acc`, and `f1` stays whole."""
    parts = {*re.split(r"[^a-z0-9]+", name.lower()), *map(str.lower, _WORD.findall(name))}
    return frozenset({*parts, *(re.sub(r"(?<=[a-z]{2})\d+$", "", part) for part in parts)} - {""})


def is_loss(name: str) -> bool:
    """Whether it may be the objective itself, whose meaning an edit can change."""
    return bool(words_of(name) & (_LOSSES | {"elbo"}))


def higher_is_better(name: str) -> bool | None:
    """None where the name does not say. `top1_error` and `dice_loss` are better low."""
    words = words_of(name)
    is_hits = _HITS_AMONG.search(re.sub(r"[\s-]", "_", name.lower()).replace("@", "_at_"))
    if words & (_LOWER | _LOSSES):
        way = False
    elif words & _HIGHER or is_hits or "score" in words:
        way = True
    elif words & {"rank", "l1", "l2"} and words & (HELD_OUT | {"mean", "median"}):
        way = False
    else:
        return None
    return way != bool(words & _NEGATIONS)


def formula_of(name: str) -> str:
    """The formula that a name stands for, if it is one that we compute too."""
    words, lower = words_of(name), name.lower()
    if "loss" in words and not words & {"mse", "mae", "rmse"}:
        return "loss"
    if among := re.search(r"(?:top|acc@|acc)[_-]?(\d+)", lower):
        if words & _ERRORS:
            return ""
        return "accuracy" if among[1] == "1" else f"top{among[1]}"
    if "@" in name or "at" in words:
        return ""
    return next((formula for formula, known in _FORMULAS.items() if words & known), "")


def direction_of(variable: str) -> bool | None:
    """As `higher_is_better`, for a name in code, where a `score` is any figure at all."""
    return higher_is_better(re.sub(r"scores?|returns?", "", variable, flags=re.IGNORECASE))


def is_plain_accuracy(name: str) -> bool:
    """Whether it is called held out, and no word makes it another kind of accuracy."""
    words = words_of(name)
    others = words - HELD_OUT - word_set("acc accuracy final epoch valacc testacc")
    return formula_of(name) == "accuracy" and bool(words & HELD_OUT) and not others
