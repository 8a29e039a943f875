import pytest
import torch
from sklearn import datasets

from gradsleuth.experiments.checks.labels import Examples, audit_labels
from gradsleuth.experiments.checks.masks import audit_masks


def shuffled(x, y):
    order = torch.randperm(len(y))
    return torch.as_tensor(x).float()[order], torch.as_tensor(y).long()[order]


def digits():
    return shuffled(*datasets.load_digits(return_X_y=True))


def audit(x, y, held_out=0, **options):
    train = Examples(x[held_out:], y[held_out:], torch.arange(len(y) - held_out))
    return audit_labels(
        train, Examples(x[:held_out], y[:held_out]) if held_out else None, **options
    )


def corrupt(y, share, start=0):
    wrong = torch.rand(len(y)) < share
    wrong[:start] = False
    classes = int(y.max()) + 1
    return torch.where(wrong, (y + torch.randint(1, classes, y.shape)) % classes, y), wrong


@pytest.mark.parametrize("share", [0.2, 0.4])
@pytest.mark.parametrize("held_out", [0, 300])
def test_random_wrong_labels_are_counted_and_listed(share, held_out):
    x, y = digits()
    y, wrong = corrupt(y, share, held_out)
    result = audit(x, y, held_out)
    assert result.failed, result
    assert result.share == pytest.approx(share, abs=0.05)
    assert wrong[held_out:][list(result.suspects)].float().mean() > 0.9


def test_flips_between_two_classes_are_found():
    x, y = shuffled(*datasets.make_moons(2000, noise=0.1, random_state=0))
    result = audit(x, corrupt(y, 0.25)[0])
    assert result.pattern == "scattered"
    assert result.share == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize("part", [slice(0, 500), slice(1100, None)])
def test_a_part_with_another_numbering_is_blamed(part):
    x, y = digits()
    y[part] = (y[part] + 3) % 10
    result = audit(x, y)
    assert result.pattern == "contradicted"
    assert result.share == pytest.approx(len(y[part]) / len(y), abs=0.06)
    assert sum(i in range(len(y))[part] for i in result.suspects) > 0.95 * len(result.suspects)


def test_shuffled_labels_are_a_fault_only_beside_sound_ones():
    x, y = digits()
    y[300:] = y[300:][torch.randperm(len(y) - 300)]
    beside = audit(x, y, 300)
    assert (beside.status, beside.pattern) == ("failed", "unrelated")
    assert beside.share > 0.8
    alone = audit(x[300:], y[300:])
    assert (alone.status, alone.pattern) == ("inconclusive", "unrelated")


def test_a_few_percent_pass():
    x, y = digits()
    assert audit(x, corrupt(y, 0.04, 300)[0], 300).passed


def test_validation_with_another_numbering_is_not_noise():
    x, y = digits()
    y[:300] = (y[:300] + 1) % 10
    assert audit(x, y, 300).passed


def test_heavy_augmentation_is_not_noise():
    x, y = digits()
    x[300:] += 8 * torch.randn_like(x[300:])
    assert not audit(x, y, 300).failed


def test_a_dataset_sorted_by_class_passes():
    x, y = digits()
    assert audit(x[y.argsort()], y.sort().values).passed


@pytest.mark.parametrize("classes", [2, 3, 10])
@pytest.mark.parametrize("features", [2, 20])
@pytest.mark.parametrize("separation", [0.3, 0.7, 1.5, 3.0])
@pytest.mark.parametrize("rows", [400, 2000])
def test_overlapping_classes_are_not_noise(classes, features, separation, rows):
    y = torch.multinomial(torch.rand(classes) + 0.3, rows, replacement=True)
    centres = separation * torch.randn(classes, features) / features**0.5
    assert not audit(centres[y] + torch.randn(rows, features), y, rows // 5).failed


def segmentation():
    images = torch.tensor(datasets.load_digits().images[:200]).float()[:, None] / 16
    return images + 0.1 * torch.randn_like(images), images[:, 0] > 0.5


def test_masks_that_line_up_pass():
    assert audit_masks(*segmentation()).passed


@pytest.mark.parametrize("move", [lambda x: x.roll(2, -1), lambda x: x.mT])
def test_masks_left_behind_by_augmentation_are_listed(move):
    images, masks = segmentation()
    images[::2] = move(images[::2]).clone()
    result = audit_masks(images, masks, torch.arange(1000, 1200))
    assert result.pattern == "displaced"
    assert result.share == pytest.approx(0.5, abs=0.1)
    assert all(index >= 1000 and index % 2 == 0 for index in result.suspects)


def test_masks_that_brightness_does_not_show_are_inconclusive():
    images, masks = segmentation()
    assert audit_masks(torch.randn_like(images), masks).status == "inconclusive"
