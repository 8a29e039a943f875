import pytest
from flow.rows_scripts import assert_mended, assert_quiet, script
from tracing import trace_source

from gradsleuth.judge.config import load_config
from gradsleuth.messages.errors import UsageError

RULE = "related-rows-split"
CUT = "x_train, x_test, y_train, y_test = train_test_split(x, y, random_state=0)"
VISITS = """
        table = pd.DataFrame(x, columns=list("abcdefgh"))
        table["%s"] = np.arange(200) // 5
        table["ill"] = np.repeat(y[:40], 5)
"""
COLUMNS = """\
        x_train, y_train = first[list("abcd")].to_numpy(), first["ill"].to_numpy()
        x_test, y_test = second[list("abcd")].to_numpy(), second["ill"].to_numpy()
"""
WINDOWS = """
        series = np.cumsum(rng.normal(size=210))
        x = np.stack([series[i : i + 8] for i in range(200)])
        y = (np.diff(series)[7:207] > 0).astype(int)
"""
RELATED = {
    "patients in a frame": VISITS % "patient"
    + "        first, second = train_test_split(table, random_state=0)  # here\n"
    + COLUMNS,
    "patients by a sample": VISITS % "patient"
    + """\
        first = table.sample(frac=0.75, random_state=0)  # here
        second = table.drop(first.index)
"""
    + COLUMNS,
    "an id that fixes the label": VISITS % "slide_id"
    + """\
        table = table.sample(frac=1, random_state=0)  # here
        first, second = table[:150], table[150:]
"""
    + COLUMNS,
    "any name that fixes the label": VISITS % "engine"
    + "        first, second = train_test_split(table, random_state=0)  # here\n"
    + COLUMNS,
    "speakers in an array": """
        speakers = np.arange(200) % 20
        order = rng.permutation(200)  # here
        a, b = order[:150], order[150:]
        x_train, y_train, x_test, y_test = x[a], y[a], x[b], y[b]
        """,
    "subjects from a helper": f"""
        def record():
            rows, labels, who = [], [], []
            for subject in range(20):
                style = rng.normal(size=8)
                for take in range(10):
                    rows.append(style + rng.normal(size=8))
                    labels.append(take % 2)
                    who.append(subject)
            return np.array(rows), np.array(labels), np.array(who)
        x, y, subjects = record()
        {CUT}  # here
        """,
    "folds": """
        patients = np.arange(200) // 5
        folds = KFold(4, shuffle=True, random_state=0)  # here
        a, b = next(folds.split(x))
        x_train, y_train, x_test, y_test = x[a], y[a], x[b], y[b]
        """,
    "a mask": """
        patients = np.arange(200) // 5
        held = rng.random(200) < 0.25  # here
        x_train, y_train, x_test, y_test = x[~held], y[~held], x[held], y[held]
        """,
    "noisy copies": f"""
        x, y = np.concatenate([x, x + rng.normal(0, 0.01, x.shape)]), np.concatenate([y, y])  # here
        {CUT}
        """,
    "copies from a helper": f"""
        def augment(rows, labels):
            rows = np.repeat(rows, 3, axis=0)
            return rows + rng.normal(0, 0.01, rows.shape), np.repeat(labels, 3)
        x = x + y[:, None]
        x, y = augment(x, y)  # here
        {CUT}
        """,
    "copies in a loop": f"""
        x, rows, labels = x + y[:, None], [], []
        for row, label in zip(x, y):
            for _ in range(3):
                rows.append(row + rng.normal(0, 0.01, 8))
                labels.append(label)
        x, y = np.array(rows), np.array(labels)  # here
        {CUT}
        """,
    "a jittered minority": f"""
        def balance(rows, labels):
            extra = rng.choice(np.flatnonzero(labels == 1), 150)
            new = rows[extra] + rng.normal(0, 0.01, (150, 8))
            return np.concatenate([rows, new]), np.concatenate([labels, labels[extra]])
        x, y = balance(x, y)  # here
        {CUT}
        """,
    "windows": f"{WINDOWS}        {CUT}  # here\n",
    "windows of a dataset": """
        class Windows(Dataset):
            def __init__(self, series):
                self.series = torch.tensor(series).float()
            def __len__(self):
                return 200
            def __getitem__(self, i):
                return self.series[i : i + 8], (self.series[i + 8] > 0).long()
        parts = torch.utils.data.random_split(Windows(rng.normal(size=210)), [150, 50])  # here
        train = parts[0]
        test = parts[1]
        """,
}
UNRELATED = {
    "plain rows": f"{CUT}\n",
    "split by patient": VISITS % "patient"
    + """\
        a, b = next(GroupShuffleSplit(1, random_state=0).split(table, groups=table["patient"]))
        first, second = table.iloc[a], table.iloc[b]
"""
    + COLUMNS,
    "patients that are drawn": """
        patients = np.arange(200) // 5
        held = np.isin(patients, rng.permutation(40)[:10])
        x_train, y_train, x_test, y_test = x[~held], y[~held], x[held], y[held]
        """,
    "users that are features": VISITS % "user_id"
    + "        first, second = train_test_split(table, random_state=0)\n"
    + COLUMNS.replace('list("abcd")', '["a", "user_id"]'),
    "fine classes of coarse labels": f"""
        digit = np.arange(200) % 10
        x, y = x + rng.normal(size=(10, 8))[digit], digit % 2
        {CUT}
        """,
    "copies after the split": f"""
        {CUT}
        x_train, y_train = np.concatenate([x_train, x_train + 0.01]), np.tile(y_train, 2)
        """,
    "two classes that are joined": f"""
        x = np.concatenate([x[:100] - 1, x[100:] + 1])
        y = np.repeat([0, 1], 100)
        {CUT}
        """,
    "windows that are cut in order": WINDOWS,
}

TABLE = """
        table = pd.DataFrame(x[:, :3], columns=list("abc"))
        table["town"], table["sold"] = rng.integers(0, 40, 200), y
"""
FEATURES = """\
        first, second = train_test_split(table, random_state=0)
        names = ["a", "b", "c", "extra"]
        x_train, y_train = first[names].to_numpy(), first["sold"].to_numpy()
        x_test, y_test = second[names].to_numpy(), second["sold"].to_numpy()
"""
TOLD = {
    "a selector": f"""
        from sklearn.feature_selection import SelectKBest
        x = SelectKBest(k=4).fit_transform(x, y)  # here
        {CUT}
        """,
    "a ranking in each fold": """
        def best(rows, labels):
            gap = rows[labels == 1].mean(0) - rows[labels == 0].mean(0)
            return np.argsort(-np.abs(gap))[:4]
        for a, b in KFold(4).split(x):
            kept = best(x, y)  # here
            x_train, y_train, x_test, y_test = x[a][:, kept], y[a], x[b][:, kept], y[b]
        """,
    "a ranking by correlation": f"""
        strength = np.abs((x - x.mean(0)).T @ (y - y.mean()))  # here
        x = x[:, np.argsort(-strength)[:4]]
        {CUT}
        """,
    "a category's mean label": TABLE
    + '        table["extra"] = table.groupby("town")["sold"].transform("mean")  # here\n'
    + FEATURES,
    "a category's mean of a formula of the labels": TABLE
    + """\
        share = table["sold"] / (1 + table["a"].abs())
        table["extra"] = share.groupby(table["town"]).transform("mean")  # here
"""
    + FEATURES,
    "a table of mean labels": TABLE
    + """\
        rates = table.groupby("town")["sold"].mean()  # here
        table["extra"] = table["town"].map(rates)
"""
    + FEATURES,
    "gaps filled by class": TABLE
    + """\
        table["extra"] = table["a"].where(table["b"] > 0)
        usual = table.groupby("sold")["extra"].transform("median")  # here
        table["extra"] = table["extra"].fillna(usual)
"""
    + FEATURES,
    "the label's own column": TABLE
    + """\
        names = ["a", "b", "c", "sold"]  # here
        x, y = table[names].to_numpy(), table["sold"].to_numpy()
        """,
    "a label that is not dropped": TABLE
    + """\
        x = table.drop(columns=["town"]).to_numpy()  # here
        y = table["sold"].to_numpy()
        """,
    "a slice that takes the label in": """
        data = np.column_stack([x, y])
        x = data[:, 1:]  # here
        y = data[:, -1].astype(int)
        """,
}
UNTOLD = {
    "a scaler on all rows": f"x = (x - x.mean(0)) / x.std(0)\n{CUT}\n",
    "a selector on the training rows": f"""
        from sklearn.feature_selection import SelectKBest
        {CUT}
        selector = SelectKBest(k=4).fit(x_train, y_train)
        x_train, x_test = selector.transform(x_train), selector.transform(x_test)
        """,
    "a ranking of the fold's own": TOLD["a ranking in each fold"].replace(
        "best(x, y)", "best(x[a], y[a])"
    ),
    "features drawn around their labels": f"""
        x[:, rng.choice(8, 3, replace=False)] += 0.6 * y[:, None]
        x = x + rng.normal(size=(2, 8))[y]
        {CUT}
        """,
    "the training rows' mean labels": TABLE
    + """\
        rates = table[:150].groupby("town")["sold"].mean()
        table["extra"] = table["town"].map(rates).fillna(0.5)
"""
    + FEATURES.replace("random_state=0", "shuffle=False"),
    "mean labels that are only printed": TABLE
    + """\
        print(table.groupby("town")["sold"].mean(), table.groupby("sold")["a"].mean())
        table["extra"] = table.groupby("town")["a"].transform("mean")
        table["extra"] += (table["a"] * table["b"]).groupby(table["town"]).transform("mean")
"""
    + FEATURES,
}

DAYS = """
        table = pd.DataFrame(rng.normal(size=(220, 2)), columns=["load", "wind"])
        table["before"] = table["load"].shift(1)
        table["extra"] = %s  # here
        table = table.dropna()
        x, y = table[["before", "wind", "extra"]].to_numpy(), table[["load"]].to_numpy("float32")
"""
FORESEEN = [
    'table["load"].rolling(3).mean()',
    'table["load"].ewm(span=3).mean()',
    'table["load"].diff()',
    'table["before"].rolling(5, center=True).mean()',
    'table["load"].shift(-1)',
    'table["load"] / (2 + table["wind"].abs())',
]
PAST = [
    'table["load"].shift(1).rolling(3).mean()',
    'table["load"].rolling(3).mean().shift(1)',
    'table["load"].rolling(3, closed="left").mean()',
    'table["before"].diff()',
    'table["wind"].rolling(3).mean()',
]
WINDOW = """
        series = rng.normal(size=210).astype("float32")
        x = np.stack([series[i : i + 8] for i in range(200)])
        y = np.array([series[i + 8%s] for i in range(200)])[:, None]  # here
"""
SMOOTHED = """
        series = rng.normal(size=220).astype("float32")
        smooth = %s  # here
        x = np.stack([smooth[i : i + 8] for i in range(200)])
        y = np.array([series[i + 8] for i in range(200)])[:, None]
"""


@pytest.mark.parametrize("fault", RELATED)
def test_related_rows_are_on_both_sides(tmp_path, fault):
    assert_mended(tmp_path, RULE, RELATED[fault])


@pytest.mark.parametrize("name", UNRELATED)
def test_the_sides_share_nothing(tmp_path, name):
    assert_quiet(tmp_path, RULE, UNRELATED[name])


@pytest.mark.parametrize("key", ["groups", "time"])
def test_the_settings_name_a_column(tmp_path, key):
    (tmp_path / "pyproject.toml").write_text(f'[tool.gradsleuth]\n{key} = "user_id"\n')
    source = script(UNRELATED["users that are features"])
    [found] = trace_source(tmp_path, source, config=load_config(tmp_path)).found(RULE)
    assert (found.verdict, "train_test_split" in source.splitlines()[found.line - 1]) == (
        "confirmed",
        True,
    )


def test_the_settings_name_no_column(tmp_path):
    (settings := tmp_path / "pyproject.toml").write_text('[tool.gradsleuth]\ngroups = "ward"\n')
    traced = trace_source(tmp_path, script(f"{CUT}\n"), config=load_config(tmp_path))
    assert "`ward`, and no such column" in traced.result.checks[RULE].reason
    settings.write_text("[tool.gradsleuth]\ngroups = 3\n")
    with pytest.raises(UsageError, match="`groups` must be the name of one column"):
        load_config(tmp_path)


@pytest.mark.parametrize("fault", TOLD)
def test_the_features_are_told_the_labels(tmp_path, fault):
    assert_mended(tmp_path, "label-leak", TOLD[fault])


@pytest.mark.parametrize("name", UNTOLD)
def test_the_features_know_no_held_out_label(tmp_path, name):
    assert_quiet(tmp_path, "label-leak", UNTOLD[name])


@pytest.mark.parametrize("feature", FORESEEN)
def test_a_feature_reads_the_time_that_is_forecast(tmp_path, feature):
    assert_mended(tmp_path, "label-leak", DAYS % feature, regression=True)


@pytest.mark.parametrize("feature", PAST)
def test_a_feature_reads_the_past(tmp_path, feature):
    assert_quiet(tmp_path, "label-leak", DAYS % feature, regression=True)


def test_a_window_holds_its_own_target(tmp_path):
    assert_mended(tmp_path, "label-leak", WINDOW % " - 1", regression=True)
    assert_quiet(tmp_path, "label-leak", WINDOW % "", regression=True)


def test_a_series_is_smoothed_from_both_sides(tmp_path):
    centred = 'np.convolve(series, np.ones(5) / 5, mode="same")'
    assert_mended(tmp_path, "label-leak", SMOOTHED % centred, regression=True)
    trailing = "np.convolve(series, np.ones(5) / 5)[: len(series)]"
    assert_quiet(tmp_path, "label-leak", SMOOTHED % trailing, regression=True)


def test_edges_that_are_mirrored_before_the_split(tmp_path):
    data = """
        links = np.triu(rng.random((30, 30)) < 0.3, 1)
        pairs = np.argwhere(links | links.T)  # here
        pairs = pairs[rng.permutation(len(pairs))]
        test_pairs, train_pairs = pairs[:50], pairs[50:]
        x_train, y_train = x[train_pairs], y[train_pairs].max(1)
        x_test, y_test = x[test_pairs], y[test_pairs].max(1)
    """
    assert_mended(tmp_path, "related-rows-split", data)


def test_a_window_that_is_applied_to_each_group(tmp_path):
    data = """
        table = pd.DataFrame({"shop": np.arange(200) % 2, "sales": x[:, 0]})
        by_shop = table.groupby("shop")["sales"]
        table["recent"] = by_shop.transform(lambda s: s.rolling(3).mean())  # here
        table = table.dropna()
        x, y = table[["shop", "recent"]].to_numpy(), table[["sales"]].to_numpy("float32")
    """
    _, after = assert_mended(tmp_path, "label-leak", data, regression=True)
    assert "s.rolling(3).mean().shift(1))" in after.path.read_text()


def test_the_index_of_a_file_among_the_features(tmp_path):
    data = """
        table = pd.DataFrame(x[:, :3], columns=list("abc")).assign(label=y).reset_index()
        y = table["label"].to_numpy()
        x = table.drop(columns=["label"]).to_numpy()  # here
    """
    assert_mended(tmp_path, "label-leak", data)


def test_labels_that_are_summed_up_in_a_table_of_groups(tmp_path):
    data = """
        table = pd.DataFrame({"shop": np.arange(200) % 70, "price": x[:, 1], "label": y})
        sums = table.groupby("shop").label.agg(["sum", "count"])  # here
        table["rate"] = table.shop.map(sums["sum"] / sums["count"])
        x, y = table[["price", "rate"]].to_numpy(), table["label"].to_numpy()
    """
    traced = trace_source(tmp_path, script(data))
    assert [found.line for found in traced.found("label-leak")] == traced.marked
