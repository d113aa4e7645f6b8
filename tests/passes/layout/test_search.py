import itertools
import math

import numpy as np
import pytest

from hexopt.passes.layout.search import Site, cheapest


def total(sites, conversions, choices):
    stored, converted, spent = {}, set(), 0
    for site, choice in zip(sites, choices, strict=True):
        converted |= {v for v, is_last in zip(site.operands, choice, strict=False) if stored.get(v, False) != is_last}
        stored |= dict(zip(site.results, choice[len(site.operands) :], strict=True))
        spent += site.costs[choice]
    return spent + sum(conversions[value] for value in converted)


@pytest.mark.parametrize("seed", range(10))
def test_the_search_finds_the_least_cost(seed):
    generator, sites = np.random.default_rng(seed), []
    for result in range(2, 6):
        operands = generator.choice(result, generator.integers(1, 3), replace=False).tolist()
        choices = itertools.product((False, True), repeat=len(operands) + 1)
        sites.append(Site(operands, [result], {choice: generator.random() for choice in choices}))
    conversions = dict(enumerate(generator.random(6) / 2))
    least = min(total(sites, conversions, each) for each in itertools.product(*(site.costs for site in sites)))
    assert total(sites, conversions, cheapest(sites, conversions)) == pytest.approx(least)


def test_one_conversion_serves_every_reader():
    reader = Site(["x"], [], {(False,): 2, (True,): 1})
    assert cheapest([reader], {"x": 1.5}) == [(False,)]
    assert cheapest([reader, reader], {"x": 1.5}) == [(True,), (True,)]


def test_many_live_values_do_not_stall_the_search():
    makers = [Site([], [n], {(False,): 2, (True,): 1}) for n in range(40)]
    reader = Site(range(40), [], {(False,) * 40: 0, (True,) * 40: 0})
    assert cheapest([*makers, reader], dict.fromkeys(range(40), math.inf))[-1] == (True,) * 40
