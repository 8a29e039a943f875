import inspect

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from experiments.models import CORRECT, around
from torch.autograd import Function

from gradsleuth.experiments.library import check_gradients


def elementwise(value, slope):
    class Custom(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return value(x)

        @staticmethod
        def backward(ctx, grad):
            return slope(ctx.saved_tensors[0], grad)

    return Custom


def test_there_are_twenty_correct_models():
    assert len(CORRECT) >= 20


@pytest.mark.parametrize("name", CORRECT)
def test_correct_models_pass(name):
    result = check_gradients(*CORRECT[name]())
    assert result.passed, result
    assert result.errors
    assert max(result.errors.values()) < 1e-3
    assert not result.estimators


@pytest.mark.parametrize("factor", [1.01, 0.99, 2.0, -1.0])
def test_a_backward_that_is_off_by_a_factor_is_named(factor):
    wrong = elementwise(torch.tanh, lambda x, g: factor * g * (1 - x.tanh() ** 2))
    result = check_gradients(*around(wrong.apply))
    assert result.failed
    (function,) = result.wrong
    assert function.name == "Custom"
    assert function.factor == pytest.approx(factor)
    assert result.place.file == __file__
    assert result.place.line == inspect.getsourcelines(wrong.backward)[1]
    assert result.errors["a.weight"] > 5e-3 > 1e-5 > result.errors["b.weight"]


def test_only_the_wrong_one_of_two_functions_is_named():
    class Product(Function):
        @staticmethod
        def forward(ctx, scale, a, b):
            ctx.save_for_backward(a, b)
            return scale * a * b

        @staticmethod
        def backward(ctx, grad):
            a, b = ctx.saved_tensors
            return None, 2 * grad * b, grad * a

    right = elementwise(torch.sin, lambda x, g: g * x.cos())
    result = check_gradients(*around(lambda h: right.apply(Product.apply(2, h.exp(), h.cos()))))
    assert [(w.name, w.argument) for w in result.wrong] == [("Product", 2)]


def test_a_softmax_backward_without_its_cross_terms_fails():
    wrong = elementwise(lambda x: x.softmax(1), lambda x, g: g * x.softmax(1) * (1 - x.softmax(1)))
    result = check_gradients(*around(wrong.apply))
    assert result.failed
    assert result.wrong[0].factor is None


ESTIMATORS = {
    "reversal": (lambda x: x.view_as(x), lambda x, g: -0.3 * g),
    "clipped": (torch.clone, lambda x, g: g.clamp(-1e-3, 1e-3)),
    "rounding": (torch.round, lambda x, g: g),
    "sign": (torch.sign, lambda x, g: g * (x.abs() < 1)),
    "spike": (lambda x: (x > 0).float(), lambda x, g: g / (1 + 10 * x.abs()) ** 2),
    "clamp": (lambda x: x.clamp(-0.5, 0.5), lambda x, g: g),
    "scaled sign": (lambda x: x.sign() * x.abs().mean(), lambda x, g: g),
    "quantised": (lambda x: (x / x.abs().max() * 7).round() * x.abs().max() / 7, lambda x, g: g),
    "top two": (lambda x: x * (x >= x.topk(2).values[:, 1:]), lambda x, g: g),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimators_differ_by_design(name):
    result = check_gradients(*around(elementwise(*ESTIMATORS[name]).apply))
    assert result.passed, result
    assert result.estimators == ("Custom",)


def test_a_close_approximation_of_the_slope_is_not_a_fault():
    def slope(x, g):
        return torch.ops.aten.gelu_backward(g, x, approximate="tanh")

    assert not check_gradients(*around(elementwise(F.gelu, slope).apply)).failed


@pytest.mark.parametrize("side", ["forward", "backward"])
def test_numpy_is_inconclusive_at_its_line(side):
    def through_numpy(function):
        return lambda x: torch.from_numpy(function(x.detach().numpy()))

    sin = through_numpy(np.sin) if side == "forward" else torch.sin
    cos = through_numpy(np.cos) if side == "backward" else torch.cos
    result = check_gradients(*around(elementwise(sin, lambda x, g: g * cos(x)).apply))
    assert result.status == "inconclusive"
    assert "outside torch" in result.summary
    assert result.place.line == through_numpy.__code__.co_firstlineno + 1


def test_a_gradient_hook_is_not_blamed():
    def halve(h):
        h.register_hook(lambda grad: grad / 2)
        return h

    result = check_gradients(*around(halve))
    assert result.status == "inconclusive"
    assert "hook" in result.summary
    assert result.errors["a.weight"] == pytest.approx(0.5)


def newton_root(x):
    y = x.square() + 1
    for _ in range(5):
        y = y - 0.6 * (y - (x.square() + 1) / y) / 2
    return y


def bisected_root(x):
    low, width = torch.zeros_like(x), x.square() + 2
    for _ in range(20):
        width = width / 2
        low = torch.where((low + width).square() < x.square() + 1, low + width, low)
    return low


@pytest.mark.parametrize("solver", [newton_root, bisected_root])
def test_a_solver_with_the_exact_solutions_gradient_is_not_blamed(solver):
    root = elementwise(solver, lambda x, g: g * x / (x.square() + 1).sqrt())
    result = check_gradients(*around(root.apply))
    assert result.status == "inconclusive"
    assert "iterates" in result.summary
