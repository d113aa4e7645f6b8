import math

import pytest

from hexopt.expr.facts import Facts, Guards, Guesses, ShapeError, at_least, divisible, equal
from hexopt.expr.size import Symbol, evaluate, minimum

n, m = Symbol("n"), Symbol("m")


def test_an_answer_is_proved_refuted_or_unknown():
    assert Facts().decide(divisible(n * 8, 4)) is True
    assert Facts().decide(equal(n, -1)) is False
    assert Facts().decide(equal(n, m)) is None
    assert Facts().decide(at_least(n, 1)) is None  # a dimension can be 0


def test_an_unknown_choice_is_put_off():
    choice = Facts().choose(equal(n, 1), m, n)
    assert [evaluate(choice, {n: value, m: 7}) for value in (0, 1, 2)] == [0, 7, 2]


def test_only_a_refuted_requirement_is_an_error():
    Facts().require(equal(n, m), "unused")
    with pytest.raises(ShapeError, match=r"\[n, 3\] is odd"):
        Facts().require(equal(n, -1), "{} is odd", (n, 3))


def test_guards_hold_only_where_each_answer_does():
    guards = Guards({n: 8, m: 3})
    assert guards.decide(divisible(n, 4))
    assert not guards.decide(equal(n, m))
    for values, alike in (({n: 12, m: 5}, True), ({n: 6, m: 5}, False), ({n: 4, m: 4}, False)):
        assert all(condition.holds(values) == answer for condition, answer in guards.answers.items()) == alike


def test_guards_complain_in_numbers():
    with pytest.raises(ShapeError, match=r"\[8\] is not 3"):
        Guards({n: 8, m: 3}).require(equal(n, m), "{} is not {}", (n,), m)


def test_guards_solve_their_equations():
    a, b, c = (Symbol(name, (1, math.inf)) for name in "abc")
    guards = Guards({a: 2, b: 2, c: 4})
    guards.decide(equal(a, b))
    guards.decide(equal(c * 3, a * b * 3))
    assert guards.solutions() == {b: a, c: a * a}


def test_a_factor_cancels_from_an_equation_only_if_it_cannot_be_zero():
    a, b, c = (Symbol(name, (1, math.inf)) for name in "abc")
    for factor, solutions in ((c, {b: a * 4}), (n, {})):
        guards = Guards({a: 2, b: 8, factor: 3})
        guards.decide(equal(b * factor * factor, a * 4 * factor * factor))
        assert guards.solutions() == solutions


def test_only_guesses_and_guards_settle_a_minimum():
    assert Facts().settle(minimum(n, 512)) is minimum(n, 512)
    assert Guesses().settle(minimum(n, 512)) is n
    assert Guards({n: 600}).settle(minimum(n, 512)) == 512
