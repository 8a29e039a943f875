import pytest
from flow.tiny import assert_mended_to, assert_quiet, script
from tracing import assert_found_and_mended

FAULTS = {
    "squares": (
        {"data": "pixels = (x.abs() * 60).byte()\nx = (pixels * pixels).float()  # here"},
        "pixels.long() * pixels",
    ),
    "numpy-difference": (
        {
            "data": "pixels = (x.abs() * 60).byte()\n"
            "steps = np.diff(pixels.numpy(), axis=1)  # here\n"
            "x = torch.tensor(steps).float()"
        },
        '.astype("int64"), axis=1',
    ),
    "in-place": (
        {"data": "pixels = (x.abs() * 60).byte()\npixels += 200  # here\nx = pixels.float()"},
        "pixels = pixels.long() + 200",
    ),
    "fractions-dropped": ({"data": "x = (x / 3).long()  # here\nx = x.float()"}, "(x / 3).float()"),
    "stored-into-integers": (
        {
            "data": "out = np.zeros(x.shape, int)  # here\n"
            "out[:] = x.numpy()\n"
            "x = torch.tensor(out).float()"
        },
        'int).astype("float32")',
    ),
    "timestamps": (
        {
            "data": "times = (1.7e9 + x.double().numpy().cumsum(1)).astype('float32')  # here\n"
            "x = torch.tensor(np.diff(times, axis=1)).float()"
        },
        "astype('float64')",
    ),
    "clamped": ({"data": "x = x.clamp(0, 1)  # here"}, "x = x  #"),
    "scaled-twice": (
        {
            "data": "pixels = (x.abs() * 60).byte()\nx = pixels / 255",
            "forward": "h = x / 255  # here",
        },
        "h = x  #",
    ),
    "decaying-dataset": (
        {
            "data": "class Rows(torch.utils.data.Dataset):\n"
            "    def __getitem__(self, i):\n"
            "        row = x[i]  # here\n"
            "        row *= 0.5\n"
            "        return row\n"
            "",
            "loss": "loss = F.cross_entropy(model(torch.stack([Rows()[i] for i in range(6)])), y)",
        },
        "x[i].clone()",
    ),
    "one-buffer": (
        {
            "data": "rows, row = [], torch.zeros(10, 4)\n"
            "for i in range(6):\n"
            "    row[:] = x[i]\n"
            "    rows.append(row)  # here\n"
            "x = torch.stack(rows)"
        },
        "row.clone()",
    ),
    "marker": (
        {
            "data": "x[0, 0] = -999\n"
            "np.save(__file__, x)\n"
            "x = np.load(__file__ + '.npy')  # here\n"
            "x = torch.tensor(x)"
        },
        "x[x == -999] =",
    ),
    "blended-labels": (
        {
            "data": "mask = y.view(1, 1, 6).float()\n"
            "mask = F.interpolate(mask, 7, mode='linear')  # here\n"
            "y = mask.flatten()[:6].long()"
        },
        "mode='nearest'",
    ),
}
LOOK_ALIKES = {
    "fits": {"data": "pixels = (x.abs() * 60).byte()\nx = (pixels // 4 + 3).float()"},
    "hash": {"data": "pixels = (x.abs() * 60).byte()\nx = (pixels * 31 % 8).float()"},
    "copied-item": {
        "data": "class Rows(torch.utils.data.Dataset):\n"
        "    def __getitem__(self, i):\n"
        "        row = x[i] + 0\n"
        "        row *= 0.5\n"
        "        return row\n"
        "",
        "loss": "loss = F.cross_entropy(model(torch.stack([Rows()[i] for i in range(6)])), y)",
    },
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_marked_and_mended(tmp_path, name):
    assert_mended_to(tmp_path, "values-lost", *FAULTS[name])


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_is_left_alone(tmp_path, name):
    assert_quiet(tmp_path, "values-lost", LOOK_ALIKES[name])


def test_a_count_that_wraps_on_its_way_to_a_printed_figure_is_marked(tmp_path):
    scoring = """
with torch.no_grad():
    guess = model(x).argmax(1).byte()
    cells = (y.byte() + 20) * 30 + guess  # here
    print("val_acc", (cells.long() // 30 - 20 == guess).float().mean().item())
"""
    assert_found_and_mended(tmp_path, script() + scoring, "values-lost")
