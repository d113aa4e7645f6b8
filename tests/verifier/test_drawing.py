import numpy as np
import pytest

from hexopt.base.errors import UsageError
from hexopt.graph.load import load
from hexopt.optimizer import optimize
from hexopt.verifier import verify
from hexopt.verifier.drawing import drawn_runs
from models.synthetic import TINY
from tests.verifier.small import loaded, model


def drawn(of):
    return [next(attempts)[0].arrays for attempts in drawn_runs(of, {})]


def shapes(arrays):
    return {name: array.shape for name, array in arrays.items()}


def test_each_dimension_gets_several_sizes_and_no_two_get_the_same():
    runs = drawn(loaded("float[N,S,3] x, int32[?,-1] u, float[N,T] v, bool b, float d = {1}"))
    assert list(map(shapes, runs)) == [
        {"x": (1, 32, 3), "u": (1, 32), "v": (1, 34), "b": ()},
        {"x": (2, 19, 3), "u": (3, 19), "v": (2, 21), "b": (), "d": ()},
        {"x": (3, 8, 3), "u": (3, 8), "v": (3, 10), "b": ()},
    ]


def test_a_sum_of_dimensions():
    sizes = shapes(drawn(load(TINY["llama"].build()))[1])
    assert sizes["attention_mask"][1] == sizes["input_ids"][1] + sizes["past.0.key"][2]


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[N,past] x, float[N,new] u, float[N,total] v", "c = Concat<axis=1>(x, u) y = Add(c, v)"),
        ('float[N,p] x, float[N,n] u, float[N,"p + 1"] v', "c = Concat<axis=1>(x, u) y = Add(c, v)"),
        ("float[N,a] x, float[N,b] u", "y = Add(x, u)"),
        ("float[N,1,H,W] x", "y = SpaceToDepth<blocksize=32>(x)"),
        ("float[N,S] x", "a = Constant<value_ints=[0]>() y = Squeeze(x, a)"),
        ("float[N,5] x, int64[1] k", "y, places = TopK(x, k)"),
    ],
)
def test_other_guesses_follow_when_the_model_refuses_the_first(inputs, body):
    found = verify(model(body, inputs), model(body, inputs))
    assert (found.ok, found.notes) == (True, ())
    assert len(found.runs) > 1


def test_indices_cover_the_smallest_table_and_masks_are_full_padded_and_empty():
    lookups = loaded(
        "int64[N,S] x, int64[N,S] a, float[N,S] b",
        "c = Cast<to=6>(x) f = Flatten(c) d = DequantizeLinear(small, one) y = Gather<axis=1>(d, f) z = Gather(big, x)",
        "<int8[1,3] small = {1,2,3}, float[5] big = {1,2,3,4,5}, float one = {1}>",
    )
    runs = drawn(lookups)
    for arrays, again in zip(runs, drawn(lookups), strict=True):
        assert np.array_equal(arrays["x"], again["x"])
        assert set(arrays["x"].flat) == {0, 1, 2}
    for name, (full, padded, empty) in {"a": runs, "b": (runs[0], runs[2], runs[1])}.items():
        assert full[name].all()
        assert all(list(row) == sorted(row, reverse=True) and (row[0], row[-1]) == (1, 0) for row in padded[name])
        assert [(row[0], row[-1]) for row in empty[name]] == [(0, 0)] + [(0, 1)] * (len(empty[name]) - 1)


def test_tables_are_found_inside_fused_nodes():
    original = TINY["minilm"].build()
    before, after = drawn(load(original))[0], drawn(optimize(original).model)[0]
    assert before["input_ids"].max() > 7
    assert all(np.array_equal(before[name], after[name]) for name in before)


def test_positions_count_and_lengths_fit():
    body = "f = Cast<to=1>(at) angle = Mul(x, f) y = Cos(angle)"
    full, padded, _ = drawn(loaded("float[N,S] x, int64[N,S] at, int64[N] n", body))
    assert padded["at"].tolist() == [list(range(19))] * 2
    assert (full["n"].tolist(), padded["n"].tolist()) == ([32], [16, 13])


def test_results_that_are_all_nan_do_not_pass_for_agreement():
    def logarithms(last):
        return model(f"l = Log(x) s = ReduceSum(l) y = {last}(s)", "float[N,40] x")

    (difference, *_) = verify(logarithms("Identity"), logarithms("Neg")).differences
    assert "positive" in difference


@pytest.mark.parametrize(
    ("inputs", "right", "wrong"),
    [
        ("bool[N,8] x, bool[N,8] u", "And(x, u)", "Or(x, u)"),
        ("bool x, bool u", "Identity(x)", "Identity(u)"),
        ("int64[N,8] x", "Abs(x)", "Identity(x)"),
        ("float[1] x", "Abs(x)", "Identity(x)"),
        ("float[N,8] x, float[M,8] u", "Shape(x)", "Shape(u)"),
        ("float[1,?,?] x", "Identity(x)", "Transpose<perm=[0,2,1]>(x)"),
        ("float[2] x, float[2] w = {1, 1}", "Mul(x, w)", "Identity(x)"),
        ("float[2] x, float[2] w = {0, 0}", "Add(x, w)", "Identity(x)"),
    ],
)
def test_drawn_inputs_tell_near_twins_apart(inputs, right, wrong):
    right, wrong = model(f"y = {right}", inputs), model(f"y = {wrong}", inputs)
    assert verify(right, right).ok
    assert verify(right, wrong).differences[0].startswith("drawn inputs")


def test_integers_that_become_sizes_are_never_negative():
    sized = loaded("int64[2] x", "twice = Add(x, x) y = ConstantOfShape(twice)")
    assert all(arrays["x"].min() > 0 for arrays in drawn(sized))


def test_sizes_that_the_second_model_has_fixed_are_kept():
    body = "y = Add(x, u)"
    found = verify(model(body, "float[N,S] x, float[?,S] u"), model(body, "float[5,S] x, float[5,S] u"))
    assert found.ok
    assert found.notes == ("the second model takes only N=5, axis 0 of u=5",)


@pytest.mark.parametrize("inputs", ["float[] x", "string[2] x", "seq(float[2]) x"])
def test_inputs_that_cannot_be_drawn(inputs):
    with pytest.raises(UsageError, match=r"'x'.*--inputs"):
        drawn(loaded(inputs))
