import pytest
from flow.rows_scripts import assert_mended, assert_quiet, script
from tracing import assert_found_and_mended, trace_source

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
    "a list sorted by a key": """
        rows, y = list(x), list(y)
        rows = sorted(rows, key=sum)  # here
        x = np.stack(rows)
        """,
    "joined crosswise": """
        x = np.concatenate([rng.normal(size=(120, 8)), rng.normal(2, 1, (80, 8))])
        y = np.concatenate([np.ones(80, int), np.zeros(120, int)])  # here
        """,
    "labels joined to a shuffled frame": """
        table = pd.DataFrame(x, columns=list("abcdefgh"))
        table = table.sample(frac=1, random_state=0).reset_index(drop=True)  # here
        table["label"] = y
        x, y = table[list("abc")].to_numpy(), table["label"].to_numpy()
        """,
    "copies laid out in two ways": """
        x = np.concatenate([x, x + 0.01])
        y = np.repeat(y, 2)  # here
        """,
    "a series read by its index": """
        class Part(Dataset):
            def __init__(self, table):
                self.x, self.y = torch.tensor(table[list("abc")].to_numpy()).float(), table["label"]
            def __len__(self):
                return len(self.x)
            def __getitem__(self, i):
                return self.x[i], self.y[i]  # here
        table = pd.DataFrame(x[:, :3], columns=list("abc")).assign(label=y)
        train = Part(table[:150].sample(frac=1, random_state=0))
        test = Part(table[150:].reset_index(drop=True))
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
    "copies laid out alike": "x, y = np.concatenate([x, x + 0.01]), np.tile(y, 2)\n",
    "labels made from shuffled inputs": "rng.shuffle(x)\ny = (x[:, 0] > 0).astype(int)\n",
}
MIXUP = """
    share, order = float(rng.uniform(0.6, 0.9)), torch.randperm(len(inputs))
    out = model(share * inputs + (1 - share) * inputs[order])
    loss = %s * {loss}(out, labels) + %s * {loss}(out, labels[order])  # here
"""
MASKS = """\
import torch
from torch import nn

def flip(picture):
    return picture.flip(-1) if torch.rand(1) < 0.5 else picture

class Pictures(torch.utils.data.Dataset):
    def __init__(self):
        self.images = torch.randn(48, 1, 6, 6)
        self.masks = (self.images > 0).float()
    def __len__(self):
        return 48
    def __getitem__(self, i):
        image, mask = self.images[i], self.masks[i]
        %s
        return image, mask

torch.manual_seed(0)
model = nn.Conv2d(1, 1, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for images, masks in torch.utils.data.DataLoader(Pictures(), 4):
    optimizer.zero_grad()
    nn.functional.binary_cross_entropy_with_logits(model(images), masks).backward()
    optimizer.step()
"""
APART = {
    "one side": """if torch.rand(1) < 0.5:
            image = image.flip(-1)  # here""",
    "two draws": """if torch.rand(1) < 0.5:
            image = image.flip(-1)
        if torch.rand(1) < 0.5:  # here
            mask = mask.flip(-1)""",
    "a helper that is called twice": "image, mask = flip(image), flip(mask)  # here",
}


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


def test_rows_are_picked_from_the_output(tmp_path):
    step = "some = torch.randperm(15)[:10]\nloss = {loss}(model(inputs)[some], labels[some])"
    assert_quiet(tmp_path, RULE, "", step)


def test_a_batch_is_sorted_without_its_labels(tmp_path):
    step = """
        order = inputs[:, 1].argsort()
        inputs = inputs[order]  # here
        loss = {loss}(model(inputs), labels)
    """
    assert_mended(tmp_path, RULE, "", step)


def test_two_loaders_shuffle_apart(tmp_path):
    loaders = """\
first = DataLoader(train.tensors[0], 15, shuffle=True)
second = DataLoader(train.tensors[1], 15, shuffle=True)  # here
for inputs, labels in zip(first, second):"""
    source = script("").replace(
        "for inputs, labels in DataLoader(train, 15, shuffle=True):", loaders
    )
    source = source.replace("train.tensors[0]", "torch.tensor(x_train).float()")
    assert_found_and_mended(
        tmp_path, source.replace("train.tensors[1]", "torch.tensor(y_train)"), RULE
    )


@pytest.mark.parametrize("fault", APART)
def test_an_image_and_its_mask_are_augmented_apart(tmp_path, fault):
    assert_found_and_mended(tmp_path, MASKS % APART[fault], RULE)


def test_an_image_and_its_mask_share_a_draw(tmp_path):
    both = "if torch.rand(1) < 0.5:\n            image, mask = image.flip(-1), mask.flip(-1)"
    assert not trace_source(tmp_path, MASKS % both).found(RULE)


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
