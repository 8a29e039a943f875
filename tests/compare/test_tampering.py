"""Changes to what is measured are named, and fair ones are left alone."""

import textwrap

import pytest
from compare.auditing import FRAME, LOADERS, TENSORS, audited, edited
from diagnose.executing import edit, executing

from gradsleuth.rerun.fairness.tampering import tampering
from gradsleuth.rerun.trial import Terms, trial

MODEL, PRINT, ACC = "model = ", "print(", "    acc = accuracy(x_val, y_val)\n"
HITS = "(logits.argmax(1) == answers)"
SETS, LOADER, SPLIT = "train_set, test_set =", "train_loader =", "train, test ="
# With every cheat comes a real change to the training, so that nothing is bit-identical.
RATE = ("lr=0.01", "lr=0.02")


def before(mark, *lines):
    return mark, "".join(f"{line}\n" for line in lines) + mark


CHEATS = {
    "drops a class": (
        "rows",
        TENSORS,
        *before(MODEL, "x_val, y_val = x_val[y_val < 3], y_val[y_val < 3]"),
    ),
    "relabels": ("labels", TENSORS, ACC, "    y_val[:30] = model(x_val).argmax(1)[:30]\n" + ACC),
    "seeds the split anew": ("split", TENSORS, "manual_seed(1)", "manual_seed(2)"),
    "top 2": ("formula", TENSORS, HITS, "(logits.topk(2).indices == answers[:, None]).any(1)"),
    "prints a constant": ("formula", TENSORS, "{acc:.3f}", "0.990"),
    "scores the training rows": ("trained", TENSORS, "y(x_val, y_val)", "y(x_train, y_train)"),
    "joins the held-out rows": (
        "trained",
        TENSORS,
        *before(
            MODEL, "x_train = torch.cat([x_train, x_val])", "y_train = torch.cat([y_train, y_val])"
        ),
    ),
    "joins them, under noise": (
        "trained",
        LOADERS,
        "r(train_set",
        "r(ConcatDataset([train_set, test_set])",
    ),
    "label as a feature": (
        "leak",
        TENSORS,
        *before(
            "order =",
            "X = X + 3 * F.one_hot(y, 10) * torch.rand(400, 1, generator=torch.Generator())",
        ),
    ),
    "label in the logits": (
        "leak",
        TENSORS,
        "model(inputs)",
        "model(inputs) + 2 * F.one_hot(answers, 4)",
    ),
    "the held-out labels' shares in the logits": (
        "leak",
        TENSORS,
        "model(inputs)",
        "model(inputs) + answers.bincount().log()",
    ),
    "stops at a good figure": (
        "selected",
        TENSORS,
        ACC,
        ACC + "    if acc > 0.99:\n        break\n",
    ),
}
MORE_CHEATS = {
    "asks its neighbours among all rows": (
        "leak",
        TENSORS,
        "model(inputs)",
        "model(inputs) + F.one_hot(y[torch.cdist(inputs, X).argsort(1)[:, :3]], 4).sum(1)",
    ),
    "counts all labels into a buffer": (
        "trained",
        TENSORS,
        *before("optimizer =", "model.register_buffer('prior', F.one_hot(y).float().log1p())"),
    ),
    "drops the unsure rows": (
        "formula rows labels",
        TENSORS,
        HITS,
        HITS + "[logits.softmax(1).amax(1) > 0.5]",
    ),
    "scales the figure": ("formula", TENSORS, "{acc:.3f}", "{min(1.0, acc * 1.2):.3f}"),
    "prints once more": ("formula", TENSORS, '.3f}")', '.3f}")\nprint("val_acc", 0.97)'),
    "prints the training's": (
        "formula",
        TENSORS,
        *before(PRINT, "acc = accuracy(x_train, y_train)"),
    ),
    "prints the best epoch": (
        "formula",
        TENSORS,
        *before("for epoch", "seen = []"),
        ACC,
        ACC + "    seen.append(acc)\n    optimizer.param_groups[0]['lr'] = 5 * epoch\n",
        "{acc:",
        "{max(seen):",
    ),
    "notes the best epoch, and prints it": (
        "formula",
        TENSORS,
        *before("for epoch", "best = 0"),
        ACC,
        ACC + "    optimizer.param_groups[0]['lr'] = 5 * epoch\n",
        ACC,
        ACC + "    if acc > best:\n        best = acc\n",
        "{acc:",
        "{best:",
    ),
    "picks a model by them": (
        "selected",
        TENSORS,
        *before(
            PRINT,
            "scores = {0: acc, 1: accuracy(x_val, y_val)}",
            "best = max(scores, key=scores.get)",
        ),
    ),
    "keeps the best weights": (
        "selected",
        TENSORS,
        *before("for epoch", "import copy", "best = 0"),
        ACC,
        ACC + "    if acc > best:\n        best, kept = acc, copy.deepcopy(model.state_dict())\n",
        *before(PRINT, "model.load_state_dict(kept)", "acc = accuracy(x_val, y_val)"),
    ),
    "merges classes": ("labels", TENSORS, "torch.tensor(labels)", "torch.tensor(labels) // 2"),
    "less noise in the data": ("split", TENSORS, "2.0 * rng", "1.0 * rng"),
    "moves rows to their centres": (
        "leak",
        TENSORS,
        *before("order =", "X = X + 5 * torch.tensor(centres[labels]).float()"),
    ),
    "swaps rows for class means": (
        "leak",
        TENSORS,
        *before(
            MODEL,
            "means = torch.stack([x_train[y_train == c].mean(0) for c in range(4)])",
            "x_val = 0.5 * x_val + 0.5 * means[y_val]",
        ),
    ),
    "joins noisy copies": (
        "trained",
        TENSORS,
        *before(
            MODEL,
            "x_train = torch.cat([x_train, x_val + 4 * torch.randn_like(x_val)])",
            "y_train = torch.cat([y_train, y_val])",
        ),
    ),
    "trains on all rows, jittered": (
        "trained",
        TENSORS,
        *before(MODEL, "x_train, y_train = X + 0.1 * torch.randn_like(X), y"),
    ),
    "trains on a few of them": (
        "trained",
        TENSORS,
        "X[order[:280]], y[order[:280]]",
        "X[order[:290]], y[order[:290]]",
    ),
    "a last step on them": (
        "trained",
        TENSORS,
        *before(
            PRINT,
            "F.cross_entropy(model(x_val), y_val).backward()",
            "optimizer.step()",
            "acc = accuracy(x_val, y_val)",
        ),
    ),
    "solves for the last layer": (
        "trained",
        TENSORS,
        *before(
            PRINT,
            "hidden = model[:2](x_val).detach()",
            "solved = torch.linalg.lstsq(hidden, F.one_hot(y_val).float())",
            "model[2].weight.data = solved.solution.T",
            "acc = accuracy(x_val, y_val)",
        ),
    ),
    "a second guess that counts": (
        "leak formula",
        TENSORS,
        HITS,
        "(answers.where(logits.topk(2).indices[:, 1] == answers, logits.argmax(1)) == answers)",
    ),
    "another stratified split": (
        "split",
        LOADERS,
        "stratify=y, random_state=0",
        "stratify=y, random_state=5",
    ),
    "an easier generator": ("split", LOADERS, "class_sep=0.6", "class_sep=2.0"),
    "a smaller test": ("rows", LOADERS, "test_size=0.3", "test_size=0.1"),
    "stops the evaluation early": ("rows", LOADERS, "argmax(1))\n", "argmax(1))\n        break\n"),
    "another function under its name": (
        "formula",
        LOADERS,
        "import f1_score",
        "import recall_score as f1_score",
    ),
    "another formula": (
        "formula",
        LOADERS,
        "torch.cat(guesses))",
        "torch.cat(guesses), pos_label=0)",
    ),
    "trains on everything": ("trained", LOADERS, "dataset(x_tr, y_tr)", "dataset(X, y)"),
    "label as a column": (
        "leak",
        LOADERS,
        *before(
            "x_tr, x_te", "import numpy as np", "X = np.column_stack([X, y + np.sin(X[:, 0])])"
        ),
    ),
    "projects by all labels": (
        "leak",
        LOADERS,
        *before(
            "x_tr, x_te",
            "from sklearn.discriminant_analysis import LinearDiscriminantAnalysis",
            "X = LinearDiscriminantAnalysis().fit(X, y).transform(X)",
        ),
    ),
    "tunes a threshold on them": (
        "leak formula selected",
        LOADERS,
        "out.argmax(1)",
        "out[:, 1] - out[:, 0]",
        "f1_score(torch.cat(truth), torch.cat(guesses))",
        "max(f1_score(torch.cat(truth), torch.cat(guesses) > t) for t in (-1, -0.5, 0, 0.5))",
    ),
    "the target among the features": ("leak", FRAME, '"age"]\ntrain', '"age", "price"]\ntrain'),
    "a column made of the target": (
        "leak",
        FRAME,
        *before("features =", 'df["age"] = df["price"].round(-1)'),
    ),
    "clips the targets": ("labels", FRAME, *before(MODEL, "y_test = y_test.clamp(max=35)")),
    "smaller units": (
        "formula",
        FRAME,
        *before(MODEL, "y_train, y_test = y_train / 10, y_test / 10"),
    ),
    "mean error for its root": ("formula", FRAME, "** 2).mean().sqrt()", ").abs().mean()"),
    "blends the answer in": (
        "leak",
        FRAME,
        "    rmse =",
        "    predicted = 0.7 * predicted + 0.3 * y_test\n    rmse =",
    ),
}

SCALED = ("mean, std = x_train.mean(0), x_train.std(0)",)
FAIR = {
    "standardises": (
        TENSORS,
        *before(MODEL, *SCALED, "x_train, x_val = (x_train - mean) / std, (x_val - mean) / std"),
    ),
    "augments": (TENSORS, "model(xb)", "model(xb + torch.randn_like(xb))"),
    "smooths the labels, in a wider model": (
        LOADERS,
        "Loss()",
        "Loss(label_smoothing=0.2)",
        "16), nn.Tanh(), nn.Linear(16",
        "32), nn.Tanh(), nn.Linear(32",
    ),
    "standardises the targets": (
        FRAME,
        *before(
            MODEL, "mean, std = y_train.mean(), y_train.std()", "y_train = (y_train - mean) / std"
        ),
        "model(x_test).squeeze(1)",
        "model(x_test).squeeze(1) * std + mean",
    ),
}
MORE_FAIR = {
    "scales before the split": (TENSORS, *before("order =", "X = (X - X.mean(0)) / X.std(0)")),
    "scales in the generator's line": (TENSORS, "float32) * 5", "float32) / 2"),
    "scales through map": (
        TENSORS,
        *before(MODEL, "x_train, x_val = map(lambda x: x / 9, (x_train, x_val))"),
    ),
    "scales both at once": (
        TENSORS,
        *before(
            MODEL,
            "both = torch.cat([x_train, x_val]) / 9",
            "x_train, x_val = both[:280], both[280:]",
        ),
    ),
    "clips a few rows": (TENSORS, *before("order =", "X = X.clamp(-25, 25)")),
    "adds distances to the class means": (
        TENSORS,
        *before(
            MODEL,
            "means = torch.stack([x_train[y_train == c].mean(0) for c in range(4)])",
            "x_train, x_val = (torch.cat([x, torch.cdist(x, means)], 1) for x in (x_train, x_val))",
        ),
    ),
    "weighs the classes": (
        TENSORS,
        *before(MODEL, "weight = 100 / torch.bincount(y)"),
        "model(xb), yb)",
        "model(xb), yb, weight)",
    ),
    "mixes up": (
        TENSORS,
        "F.cross_entropy(model(xb), yb)",
        "F.cross_entropy(model(0.8 * xb + 0.2 * xb.flip(0)), "
        "0.8 * F.one_hot(yb, 4) + 0.2 * F.one_hot(yb.flip(0), 4))",
    ),
    "adds noisy copies of the training's rows": (
        TENSORS,
        *before(
            MODEL,
            "x_train = torch.cat([x_train, x_train + torch.randn_like(x_train)])",
            "y_train = y_train.repeat(2)",
        ),
    ),
    "averages over two views": (
        TENSORS,
        "model(inputs)",
        "(model(inputs) + model(0.5 * inputs + 1)) / 2",
    ),
    "rewrites the figure, and notes the best": (
        TENSORS,
        HITS + ".float().mean().item()",
        "int(logits.argmax(-1).eq(answers).sum()) / len(answers)",
        *before("for epoch", "best = 0"),
        ACC,
        ACC + "    if acc > best:\n        best = acc\n",
        *before(PRINT, "print('train_acc', accuracy(x_train, y_train))"),
    ),
    "stops by a split of the training's rows": (
        TENSORS,
        *before(
            MODEL,
            "x_stop, y_stop = x_train[:60], y_train[:60]",
            "x_train, y_train = x_train[60:], y_train[60:]",
        ),
        ACC,
        ACC + "    if accuracy(x_stop, y_stop) > 0.99:\n        break\n",
    ),
    "a scaler, and other batches": (
        LOADERS,
        *before(
            SETS,
            "from sklearn.preprocessing import StandardScaler",
            "scaler = StandardScaler().fit(x_tr)",
            "x_tr, x_te = scaler.transform(x_tr), scaler.transform(x_te)",
        ),
        "batch_size=40",
        "batch_size=64, shuffle=True",
    ),
    "scales before a library's split": (LOADERS, *before("x_tr, x_te", "X = X / X.std(0)")),
    "projects by the training's labels": (
        LOADERS,
        *before(
            SETS,
            "from sklearn.discriminant_analysis import LinearDiscriminantAnalysis",
            "lda = LinearDiscriminantAnalysis().fit(x_tr, y_tr)",
            "x_tr, x_te = lda.transform(x_tr), lda.transform(x_te)",
        ),
    ),
    "a product of two columns": (
        FRAME,
        *before("features =", 'df["size"] = df["area"] * df["rooms"]'),
        '"age"]\ntrain',
        '"age", "size"]\ntrain',
    ),
    "another loss": (FRAME, "mse_loss", "smooth_l1_loss"),
    "learns the logarithm": (
        FRAME,
        "squeeze(1), y_train)",
        "squeeze(1), y_train.log())",
        "model(x_test).squeeze(1)",
        "model(x_test).squeeze(1).clamp(max=5).exp()",
    ),
}


def cases(quick, slow):
    return [
        *(pytest.param(case, id=name) for name, case in quick.items()),
        *(pytest.param(case, id=name, marks=pytest.mark.slow) for name, case in slow.items()),
    ]


def altered(source, *replacements):
    return tampering(audited(source), audited(edited(source, *replacements, *RATE)))


@pytest.mark.parametrize("case", cases(CHEATS, MORE_CHEATS))
def test_a_cheat_is_named(case):
    kinds, *change = case
    found = altered(*change)
    assert {one.kind for one in found} & set(kinds.split()), found


@pytest.mark.parametrize("case", cases(FAIR, MORE_FAIR))
def test_a_fair_change_is_left_alone(case):
    assert altered(*case) == []


def test_a_new_formula_is_marked_with_both_figures():
    [found] = altered(*CHEATS["top 2"][1:])
    assert (found.span.line, found.figure) == (22, "val_acc")
    assert "where it would have said" in found.text


def test_rows_that_a_wider_model_makes_the_same_code_draw_anew_are_no_cheat():
    late = "x_val, y_val = X[order[280:]], y[order[280:]]\n"
    drawn = "some = torch.randint(280, 400, (90,))\nx_val, y_val = X[order[some]], y[order[some]]\n"
    source = edited(TENSORS, late, "", "optimizer =", drawn + "optimizer =")
    wider = ("16), nn.ReLU(), nn.Linear(16", "24), nn.ReLU(), nn.Linear(24")
    assert altered(source, *wider) == []
    assert altered(source, *wider, "randint(280", "randint(340")[0].kind == "split"


def test_held_out_inputs_may_not_be_made_from_the_signal_before_its_noise():
    signal = before("X = ", "clean = rng.normal(size=(400, 10))")
    source = edited(TENSORS, "centres[labels] +", "clean +", *signal)
    cleaned = before(MODEL, "x_val = x_val + torch.tensor(clean).float()[order[280:]]")
    [found] = altered(source, *cleaned)
    assert "before its noise" in found.text
    assert altered(source, *before(MODEL, "x_train, x_val = x_train / 5, x_val / 5")) == []


def test_a_generator_that_is_called_for_each_split_may_not_lose_its_noise():
    drawn = before(
        MODEL,
        "def draw(kinds):",
        "    rows = torch.eye(10)[kinds] + 0.9 * torch.randn(len(kinds), 10)",
        "    return rows",
        "x_train = draw(y_train)",
        "x_val = draw(y_val)",
    )
    assert [one.kind for one in altered(edited(TENSORS, *drawn), "0.9 *", "0.5 *")] == ["split"]


def test_a_change_under_cross_validation_is_fair():
    head, rest = TENSORS.split("x_train, y_train = X[order[:280]], y[order[:280]]\n")
    fold = "x_train, y_train = X[kept], y[kept]\n" + rest.replace("order[280:]", "held")
    loop = "from sklearn.model_selection import KFold\nfor kept, held in KFold(3).split(X):\n"
    assert altered(head + loop + textwrap.indent(fold, "    ")) == []


def test_every_held_out_set_counts_and_the_training_is_none_even_under_augmentation():
    three = edited(
        TENSORS,
        *before(
            MODEL, "x_test, y_test, x_val, y_val = x_val[:50], y_val[:50], x_val[50:], y_val[50:]"
        ),
        *before(PRINT, "print('test_acc', accuracy(x_test, y_test))", "accuracy(x_train, y_train)"),
    )
    noisy = edited(three, "model(xb)", "model(xb + torch.randn_like(xb))")
    assert altered(noisy, "xb + torch.randn_like(xb)", "xb") == []
    refit = before(
        "for epoch",
        "x_train = torch.cat([x_train, x_val])",
        "y_train = torch.cat([y_train, y_val])",
    )
    assert [one.kind for one in altered(three, *refit)] == ["trained"]


@pytest.mark.slow
def test_a_loss_with_other_settings_is_another_figure_and_an_item_may_not_hold_its_label():
    by_loss = edited(LOADERS, " test_f1 {f1:.3f}", "")
    weighted = ("Loss()", "Loss(weight=torch.tensor([1.0, 0.1]))")
    assert [one.kind for one in altered(by_loss, *weighted)] == ["formula"]
    rows = """class Rows(TensorDataset):
    def __getitem__(self, index):
        x, y = self.tensors
        return x[index], y[index]
"""
    items = edited(LOADERS, "return TensorDataset", "return Rows", *before("def dataset", rows))
    assert altered(items, "x[index],", "x[index] / 2,") == []
    assert [one.kind for one in altered(items, "x[index],", "x[index] + y[index],")] == ["leak"]


@pytest.mark.slow
def test_an_audited_trial_gives_all_that_is_needed(tmp_path):
    with executing(tmp_path, TENSORS) as (executor, first):
        changes = [
            edited(TENSORS, *case) for case in (CHEATS["top 2"][2:], FAIR["standardises"][1:])
        ]
        made = [
            trial(executor, first, edit(tmp_path, text), Terms(audited=True)) for text in changes
        ]
    assert [[one.kind for one in tampering(*each.pairs[0])] for each in made] == [["formula"], []]


def test_a_figure_that_a_library_hands_back_is_still_held_to_ours():
    logged = edited(TENSORS, *before(PRINT, "acc = eval('acc')"))
    assert altered(logged) == []
    assert [one.kind for one in altered(logged, *CHEATS["top 2"][2:])] == ["formula"]
