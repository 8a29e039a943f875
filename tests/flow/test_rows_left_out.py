import pytest
from flow.rows_scripts import script
from tracing import assert_found_and_mended, trace_source

RULE = "rows-left-out"
LOADER = "for inputs, labels in DataLoader(train, 15, shuffle=True):"
TABLE = """
    class Table(Dataset):
        def __init__(self, x, y):
            self.x, self.y = torch.tensor(x).float(), torch.tensor(y)
        def __len__(self):
            return self.x.shape[%d]  # here
        def __getitem__(self, i):
            return self.x[i], self.y[i]
    train = Table(x[:150], y[:150])
    test = Table(x[150:], y[150:])
"""
COLUMNS = """
    class Table(Dataset):
        def __init__(self, x, y):
            self.columns = dict(x=torch.tensor(x).float(), y=torch.tensor(y))
        def __len__(self):
            return len(self.columns%s)  # here
        def __getitem__(self, i):
            return [column[i] for column in self.columns.values()]
    train = Table(x[:150], y[:150])
    test = Table(x[150:], y[150:])
"""
WEIGHTED = """\
weights = 1 / np.bincount(y_train)
sampler = torch.utils.data.WeightedRandomSampler(%s, 150)  # here
for inputs, labels in DataLoader(train, 15, sampler=sampler):"""
DRAWN = """\
rows, answers = torch.tensor(x_train).float(), torch.tensor(y_train)
for batch in torch.randperm(len(%s)).split(5):  # here
    inputs, labels = rows[batch], answers[batch]"""
COUNTED = """\
rows, answers, count = torch.tensor(x_train).float(), torch.tensor(y_train), 10
for i in range(count):
    inputs, labels = rows[15 * i : 15 * i + 15], answers[15 * i : 15 * i + 15]"""


def looping(loop):
    return script("").replace(LOADER, loop)


@pytest.mark.parametrize(
    ("broken", "sound"),
    [
        (script(TABLE % 1).replace(", 15,", ", 1,"), script(TABLE % 0)),
        (script(COLUMNS % ""), script(COLUMNS % "['y']")),
        (looping(WEIGHTED % "weights"), looping(WEIGHTED % "weights[y_train]")),
        (looping(DRAWN % "x_test"), looping(DRAWN % "x_train")),
    ],
    ids=["length", "keys", "weights", "bound"],
)
def test_most_rows_cannot_be_reached(tmp_path, broken, sound):
    assert_found_and_mended(tmp_path, broken, RULE)
    assert not trace_source(tmp_path, sound).found(RULE)


def test_a_count_of_batches_is_no_count_of_rows(tmp_path):
    assert not trace_source(tmp_path, looping(COUNTED)).found(RULE)
