import pytest
from flow import tiny
from flow.rows_scripts import assert_mended, assert_quiet, script
from tracing import assert_found_and_mended, trace_source

RULE = "prepared-differently"
FRAMES = """
        SPLIT
        first, second = (pd.DataFrame(x_train[:, :3], columns=list("abc")),
                         pd.DataFrame(x_test[:, :3], columns=list("abc")))
"""
FAULTS = {
    "columns": FRAMES
    + """\
        x_train = first[["a", "b", "c"]].to_numpy()
        x_test = second[["b", "a", "c"]].to_numpy()  # here
        """,
    "own statistics": """
        SPLIT
        x_train = (x_train - x_train.mean(0)) / x_train.std(0)
        x_test = (x_test - x_test.mean(0)) / x_test.std(0)  # here
        """,
    "statistics in a helper": """
        SPLIT
        def scale(rows):
            values = rows * 2
            return values - values.mean(0)  # here
        raw = x_train
        x_train, x_test = scale(raw), scale(x_test)
        """,
    "a scaler fitted again": """
        from sklearn.preprocessing import StandardScaler
        SPLIT
        scaler = StandardScaler()
        x_train = scaler.fit_transform(x_train)
        x_test = scaler.fit_transform(x_test)  # here
        """,
    "a missing step": """
        x_train, y_train, y_test = x[:150], y[:150], y[150:]
        x_train = np.tanh(x_train) / 4
        test = TensorDataset(torch.tensor(x[150:]).float(), torch.tensor(y_test))  # here
        train = TensorDataset(torch.tensor(x_train).float(), torch.tensor(y_train))
        """,
    "another constant": "SPLIT\nx_train = x_train / 16\nx_test = x_test / 255  # here\n",
    "reversed channels": "SPLIT\nx_test = x_test[:, ::-1].copy()  # here\n",
    "two lists of classes": """
        names = np.array(["no", "yes"])[y].tolist()
        known = sorted(set(names))
        listed = ["yes", "no"]  # here
        x_train, y_train = x[:150], [known.index(name) for name in names[:150]]
        x_test, y_test = x[150:], [listed.index(name) for name in names[150:]]
        """,
    "a vocabulary that is built twice": """
        def vocabulary(words):
            table = {}
            for word in words:
                table.setdefault(word, len(table))
            return table
        names = np.array(["no", "yes"])[y].tolist()
        first = vocabulary(names[:150])
        second = vocabulary(names[150:])  # here
        x_train, y_train = x[:150], [first[name] for name in names[:150]]
        x_test, y_test = x[150:], [second[name] for name in names[150:]]
        """,
    "the commonest first": """
        from collections import Counter
        names = ["no"] * 90 + ["yes"] * 100 + ["no"] * 10
        def encode(words):
            index = {w: i for i, (w, _) in enumerate(Counter(words).most_common())}  # here
            return [index[word] for word in words]
        x_train, x_test = x[:150], x[150:]
        y_train, y_test = encode(names[:150]), encode(names[150:])
        """,
    "dummies of each split": """
        table = pd.DataFrame({"a": x[:, 0], "kind": ["p", "q"] * 75 + ["q", "r"] * 25})
        x_train, y_train = pd.get_dummies(table[:150]).to_numpy("float32"), y[:150]
        x_test, y_test = pd.get_dummies(table[150:]).to_numpy("float32"), y[150:]  # here
        """,
    "classes numbered as they come": """
        names = np.array(["no", "yes"])[y].tolist()
        names[0], names[150] = "no", "yes"
        def encode(words):
            classes = list(dict.fromkeys(words))  # here
            index = {word: i for i, word in enumerate(classes)}
            return [index[word] for word in words]
        x_train, x_test = x[:150], x[150:]
        y_train, y_test = encode(names[:150]), encode(names[150:])
        """,
}
SOUND = {
    "the training's statistics": """
        SPLIT
        mean, std = x_train.mean(0), x_train.std(0)
        x_train, x_test = (x_train - mean) / std, (x_test - mean) / std
        """,
    "each row by its own": """
        SPLIT
        def centre(rows):
            return rows - rows.mean(1, keepdims=True)
        x_train, x_test = centre(x_train), centre(x_test)
        """,
    "noise in training": "SPLIT\nx_train = x_train + 0.1 * rng.normal(size=x_train.shape)\n",
}
PARTS = """
import torch

class Compose:
    def __init__(self, steps):
        self.steps = steps
    def __call__(self, row):
        for step in self.steps:
            row = step(row)
        return row

def ToTensor():
    return lambda row: torch.tensor(row).float()

def Normalize(by):
    return lambda row: row / by

def RandomNoise():
    return lambda row: row + torch.randn_like(row)

class Rows(torch.utils.data.Dataset):
    def __init__(self, x, y, transform):
        self.x, self.y, self.transform = x, y, transform
    def __len__(self):
        return len(self.x)
    def __getitem__(self, i):
        return self.transform(self.x[i]), self.y[i]
"""
PIPELINES = """
    from parts import *
    first = Compose([ToTensor(), RandomNoise(), Normalize(2)])
    second = Compose([%s])  # here
    train = Rows(x[:150], y[:150], first)
    test = Rows(x[150:], y[150:], second)
"""


@pytest.mark.parametrize("fault", FAULTS)
def test_the_two_paths_differ(tmp_path, fault):
    assert_mended(tmp_path, RULE, FAULTS[fault])


@pytest.mark.parametrize("name", SOUND)
def test_the_two_paths_agree(tmp_path, name):
    assert_quiet(tmp_path, RULE, SOUND[name])


@pytest.mark.parametrize(
    "steps", ["ToTensor()", "ToTensor(), Normalize(3)", "ToTensor(), RandomNoise(), Normalize(2)"]
)
def test_lists_of_transforms_across_files(tmp_path, steps):
    (tmp_path / "parts.py").write_text(PARTS)
    _, after = assert_found_and_mended(tmp_path, script(PIPELINES % steps), RULE)
    assert "Compose([ToTensor(), Normalize(2)])" in after.path.read_text()


def test_a_missing_transform_gets_the_place_that_it_has_in_training(tmp_path):
    (tmp_path / "parts.py").write_text(PARTS)
    lists = PIPELINES.replace("ToTensor(), RandomNoise(), Normalize(2)", "Normalize(2), ToTensor()")
    _, after = assert_found_and_mended(tmp_path, script(lists % "ToTensor()"), RULE)
    assert "second = Compose([Normalize(2), ToTensor()])" in after.path.read_text()


def test_the_models_own_steps_prepare_nothing_where_its_output_is_fed_back(tmp_path):
    sampling = """
with torch.no_grad():
    drawn = torch.randn(6, 10, 4)
    drawn = drawn + model(drawn)[:, :1, None]
    print(F.cross_entropy(model(drawn), y))
"""
    source = tiny.script("h = self.inner(x).transpose(1, 2)") + sampling
    assert not trace_source(tmp_path, source).found(RULE)


def test_a_scaler_takes_the_place_of_a_frames_conversion(tmp_path):
    data = """
        from sklearn.preprocessing import StandardScaler
        frame, scaler = pd.DataFrame(5 * x + 9), StandardScaler()
        first, rest, y_train, y_test = frame[:150], frame[150:], y[:150], y[150:]
        x_train = torch.tensor(scaler.fit_transform(first))
        x_test = torch.tensor(rest.values)  # here
    """
    _, after = assert_mended(tmp_path, "prepared-differently", data)
    assert "torch.tensor(scaler.transform(rest))" in after.path.read_text()


PIECES = """
    tables = [pd.DataFrame({"kind": np.where(part, "b", "a")}) for part in (y[:90], y[90:])]
    for table in tables:
        table["label"] = pd.factorize(table["kind"])[0]  # here
    y = pd.concat(tables)["label"].to_numpy()
"""
COLUMNS = """
    table = pd.DataFrame({"kind": np.where(y, "b", "a"), "size": np.where(x[:, 1] > 0, "s", "l")})
    for column in table:
        table[column] = pd.factorize(table[column])[0]
    x, y = table[["size"]].to_numpy(), table["kind"].to_numpy()
"""


def test_a_column_that_is_numbered_in_each_of_the_joined_tables(tmp_path):
    _, after = assert_mended(tmp_path, RULE, PIECES)
    assert "sort=True" in after.path.read_text()


def test_each_column_of_one_table_may_have_its_own_numbering(tmp_path):
    assert_quiet(tmp_path, RULE, COLUMNS)
