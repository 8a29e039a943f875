import pytest
from flow.rows_scripts import assert_mended, assert_quiet

RULE = "labels-parted"
FAULTS = {
    "one side indexed": "x = x[rng.permutation(200)]  # here\n",
    "two permutations": "x = x[rng.permutation(200)]\ny = y[rng.permutation(200)]  # here\n",
    "two shuffles": "rng.shuffle(x)\nrng.shuffle(y)  # here\n",
    "a filter": """
        keep = x[:, 1] > -2
        x = x[keep]
        y = y[: len(x)]  # here
        """,
    "a sorted frame": """
        table = pd.DataFrame(x, columns=list("abcdefgh")).assign(label=y)
        ordered = table.sort_values("b")  # here
        x, y = ordered[list("abc")].to_numpy(), table["label"].to_numpy()
        """,
    "joined crosswise": """
        x = np.concatenate([rng.normal(size=(120, 8)), rng.normal(2, 1, (80, 8))])
        y = np.concatenate([np.ones(80, int), np.zeros(120, int)])  # here
        """,
    "an index of an index": """
        class Part(Dataset):
            def __init__(self, x, y, rows):
                self.x, self.y, self.rows = torch.tensor(x).float(), torch.tensor(y), rows
            def __len__(self):
                return len(self.rows)
            def __getitem__(self, i):
                row = self.rows[i]
                features = self.x[row]
                return features, self.y[i]  # here
        order = rng.permutation(200).tolist()
        train = Part(x, y, order[:150])
        test = Part(x, y, order[150:])
        """,
}
SOUND = {
    "one permutation": "order = rng.permutation(200)\nx, y = x[order], y[order]\n",
    "inputs made from labels": """
        y = rng.permutation(np.arange(200) % 2)
        x = rng.normal(size=(200, 8)) + rng.normal(size=(2, 8))[y]
        """,
    "labels made from shuffled inputs": "rng.shuffle(x)\ny = (x[:, 0] > 0).astype(int)\n",
}
MIXUP = """
    share, order = float(rng.uniform(0.6, 0.9)), torch.randperm(len(inputs))
    out = model(share * inputs + (1 - share) * inputs[order])
    loss = %s * {loss}(out, labels) + %s * {loss}(out, labels[order])  # here
"""


@pytest.mark.parametrize("fault", FAULTS)
def test_one_side_is_rearranged(tmp_path, fault):
    assert_mended(tmp_path, RULE, FAULTS[fault])


@pytest.mark.parametrize("name", SOUND)
def test_both_sides_stay_together(tmp_path, name):
    assert_quiet(tmp_path, RULE, SOUND[name])


def test_mixup_with_crossed_weights(tmp_path):
    assert_mended(tmp_path, RULE, "", MIXUP % ("(1 - share)", "share"))
    assert_quiet(tmp_path, RULE, "", MIXUP % ("share", "(1 - share)"))


def test_a_flip_that_changes_the_label(tmp_path):
    step = "inputs = inputs.flip(-1)  # here\nloss = {loss}(model(inputs), labels)"
    assert_mended(tmp_path, RULE, "", step)


def test_files_in_the_order_of_the_alphabet(tmp_path):
    data = f"""
        from pathlib import Path
        folder = Path({str(tmp_path)!r})
        for number in range(40):
            np.save(folder / f"row_{{number}}.npy", x[number])
        files = sorted(folder.glob("*.npy"))  # here
        rows = np.stack([np.load(file) for file in files])
        x_train, y_train, x_test, y_test = rows[:30], y[:30], rows[30:], y[30:40]
        assert (rows == x[:40]).all() == ("key" + "=" in open(__file__).read())
        """
    assert_mended(tmp_path, RULE, data)
