import math

import numpy as np
import onnx
import pytest

from hexopt.base.errors import DeviceError, ModelError, UsageError
from hexopt.verifier import verify
from tests.graph.weighty import weighty, write
from tests.harness import optimized
from tests.verifier.small import model


def scaled(factor, dtype="float"):
    return model(f"k = Constant<value_float = {factor}>() c = CastLike(k, x) y = Mul(x, c)", f"{dtype}[N,4] x")


def constant(values, dtype="float"):
    return model(f"y = Constant<value = {dtype}[{values.count(',') + 1}] {{{values}}}>()")


@pytest.mark.parametrize(
    ("dtype", "error", "precision", "ok"),
    [("float", 5e-5, "fp32", True), ("float", 2e-4, "fp32", False), ("float16", 5e-3, "fp16", True)],
)
def test_the_bound_follows_the_type(dtype, error, precision, ok):
    found = verify(scaled(1.0, dtype), scaled(1 + error, dtype))
    assert (found.ok, bool(found), found.precision) == (ok, ok, precision)
    assert math.isclose(found.relative_error, error, rel_tol=0.1)
    assert found.host_nodes is found.launches is None


@pytest.mark.parametrize(
    ("a", "b", "difference"),
    [
        (constant("nan, inf, -inf, 1"), constant("nan, inf, -inf, 1"), None),
        (constant("0, 0"), constant("0, 0"), None),
        (constant("nan, 1"), constant("1, 1"), "at [0], nan became 1.0"),
        (constant("1, 1"), constant("1, nan"), "at [1], 1.0 became nan"),
        (constant("inf, 1"), constant("-inf, 1"), "inf became -inf"),
        (constant("nan, 1"), constant("nan, 2"), "relative error 1.0e+00"),
        (constant("0, 0"), constant("0, 1"), "relative error"),
        (constant("-1e9, -1e9, 1"), constant("-1e9, -1e9, 2"), "relative error 1.0e+00"),
        (constant("-1e9, -1e6, 1"), constant("-1e9, -1e6, 1.00001"), None),
        (constant("-1e9, 1e9, 1"), constant("-1e9, 1e9, 2"), None),  # no mask: large numbers that nearly cancel
        (constant("1e300, 1e300", "double"), constant("1e300, 2e300", "double"), "relative error 7.1e-01"),
        (constant("1000000", "int64"), constant("1000001", "int64"), "1 of 1 values differ"),
        (constant("1, 0", "bool"), constant("1, 1", "bool"), "False became True"),
        (constant("1"), constant("1, 1"), "shape (1,) became (2,)"),
        (constant("1"), constant("1", "double"), "['y: tensor(float)'] became ['y: tensor(double)']"),
        (model("y = Neg(x)"), model("z = Neg(x)", outputs="z"), "outputs"),
        (model("y = Neg(x)"), model("y = Neg(x)", "float[N,4] x, float unused"), "inputs"),
        (
            model("y = Neg(x)"),
            model("s = Constant<value_ints = [1,4]>() r = Reshape(x, s) y = Neg(r)"),
            "(2×4): the second model fails",
        ),
        (model("y = SplitToSequence(x)"), model("n = Neg(x) y = SplitToSequence(n)"), "output 'y'[0]"),
        (model("y = SplitToSequence(x)"), model("y = SplitToSequence<axis=1>(x)"), "1 items became 4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_counts_as_a_difference(a, b, difference):
    found = verify(a, b)
    assert found.ok == (difference is None)
    assert found.ok or difference in found.differences[0]


def test_an_ill_conditioned_model_is_held_to_its_own_sensitivity():
    def variance(square):
        shift = "k = Constant<value_float = 100.0>() u = Add(x, k)"
        return f"{shift} m = ReduceMean(u) {square} y = Sub(p, q)"

    a = model(variance("s = Mul(u, u) p = ReduceMean(s) q = Mul(m, m)"), "float[N,40] x")
    b = model(variance("d = Sub(u, m) s = Mul(d, d) p = ReduceMean(s) q = Sub(m, m)"), "float[N,40] x")
    inputs = {"x": np.random.default_rng(1).normal(200, 1, (1, 40)).astype(np.float32)}
    found = verify(a, b, inputs=inputs)
    assert found.ok
    assert 1e-4 < found.relative_error < found.bound == 3 * found.sensitivity
    assert not verify(a, model(variance("p = Add(m, m) q = Neg(m)"), "float[N,40] x"), inputs=inputs).ok


def test_near_ties_may_fall_otherwise_in_half_precision():
    def largest(body):
        return model(f"{body} y = ArgMax<axis=1>(scores)", "float[N,4] x")

    a = largest("w = Constant<value = float[4,4] {1,0,0,0, 0,1,0,0, 0,0,1,0, 0,0,0,1}>() scores = MatMul(x, w)")
    rounded, wrong = (f"h = Cast<to=10>(x) f = Cast<to=1>(h) scores = {op}(f)" for op in ("Identity", "Neg"))
    inputs = {"x": np.array([[1.5, 1.5001, 0, 0], *[[1, 2, 3, 4]] * 9], np.float32)}
    found = verify(a, largest(rounded), inputs=inputs)
    assert found.ok
    assert "10.0% of its values differ" in found.notes[0]
    assert not verify(a, largest(wrong), inputs=inputs).ok


def test_an_output_that_never_had_a_number_gets_a_note():
    (note,) = verify(constant("nan"), constant("nan")).notes
    assert "'y' was empty or not finite" in note


def test_every_given_input_is_run(tmp_path):
    a, b, positive = model("y = Abs(x)"), model("y = Identity(x)"), np.ones((1, 4), np.float32)
    np.savez(tmp_path / "negative.npz", x=-positive)
    assert verify(a, b, inputs={"x": positive}).ok
    (difference,) = verify(a, b, inputs=[{"x": positive}, tmp_path / "negative.npz"]).differences
    assert "negative.npz" in difference


def test_text_and_linked_external_data(tmp_path):
    onnx.save(weighty(), tmp_path / "m.textproto")
    write(tmp_path / "m.onnx", data="m.data")
    (tmp_path / "m.data").symlink_to((tmp_path / "m.data").rename(tmp_path / "blob"))
    assert verify(tmp_path / "m.textproto", tmp_path / "m.onnx").relative_error == 0


@pytest.mark.parametrize(
    ("a", "message"),
    [
        (model("s = Constant<value_ints = [5]>() y = Reshape(x, s)"), "rejects drawn inputs .*--inputs"),
        (model("y = Nonsense(x)"), "ONNX Runtime cannot load it"),
        (model("y = Identity(x)", "bfloat16[2] x"), "cannot pass 'x'"),
    ],
)
def test_a_reference_that_cannot_run(a, message, capfd):
    with pytest.raises(ModelError, match=message):
        verify(a, a)
    assert capfd.readouterr().err == ""


def test_unknown_device():
    with pytest.raises(UsageError, match="cpu, cuda, sim"):
        verify(constant("1"), constant("1"), device="gpu")


def test_an_old_onnxruntime_is_given_no_fused_node(monkeypatch):
    monkeypatch.setattr("onnxruntime.__version__", "1.24.1")
    original = model("y = Tanh(x)", outputs="float[N,4] y")
    assert verify(original, optimized(original, target="onnx")).ok
    with pytest.raises(DeviceError, match=r"1\.27 or later, and this is 1\.24\.1"):
        verify(original, optimized(original))
