import pytest

from flow.tiny import assert_mended_to, assert_quiet

FAULTS = {
    "scaled-and-cast": ({"data": "mask = (y > 0) * 254", "loss": "for _ in range(2):\n"
"    labels = (mask / 255).long()  # here\n"
"    loss = F.cross_entropy(model(x), labels)"}, "> 0.5"),
}
LOOK_ALIKES = {
    "constant-from-the-start": {"loss": "for _ in range(2):\n"
"    loss = F.cross_entropy(model(x), torch.ones(6).long())"},
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_marked_and_mended(tmp_path, name):
    assert_mended_to(tmp_path, "labels-erased", *FAULTS[name])


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_is_left_alone(tmp_path, name):
    assert_quiet(tmp_path, "labels-erased", LOOK_ALIKES[name])
