import random

import numpy as np

from gradsleuth.rules.flow.reorderings import crossings, inverse, orders, permuting


def test_the_best_order_is_the_permutation_that_a_reshape_stood_for():
    chance = random.Random(0)
    for _ in range(30):
        sizes = chance.sample([2, 3, 5, 7], 4)
        meant = tuple(chance.sample(range(4), 4))
        array = np.arange(210).reshape(sizes)
        wanted = array.transpose(meant)
        (_, order), *_ = orders(sizes, wanted.shape)
        assert order == meant
        assert bool(crossings(sizes, wanted.shape)) == (meant != (0, 1, 2, 3))
        assert np.array_equal(eval(f"wanted{permuting(inverse(order), False)}"), array)
