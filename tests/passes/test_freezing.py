import pytest

import hexopt
from tests.harness import assert_close, cpu_session, feeds_for, op_types, optimized, parse

MODEL = """g (float[N,"seq-len"] x, float[N,?] z) => (float[N,"seq-len"] y) <int64 first = {0}> {
    dims = Shape(z)  n = Gather(dims, first)  f = Cast<to=1>(n)  r = Sqrt(f)  y = Mul(x, r) }"""


def shapes(values):
    return [[each.dim_param or each.dim_value for each in value.type.tensor_type.shape.dim] for value in values]


@pytest.mark.parametrize(
    ("options", "inputs", "output"),
    [
        ({"dim": {"N": 2}}, [[2, "seq-len"], [2, 0]], [2, "seq-len"]),
        ({"input_shape": {"x": (2, 3)}}, [[2, 3], [2, 0]], [2, 3]),
        ({"input_shape": {"z": (2, 3)}, "dim": {"seq-len": 3}}, [[2, 3], [2, 3]], [2, 3]),
    ],
)
def test_all_that_follows_from_a_fixed_size_folds(options, inputs, output):
    model = parse(MODEL)
    result = optimized(model, target="onnx", **options)
    assert (op_types(result), shapes(result.graph.input), shapes(result.graph.output)) == (["Mul"], inputs, [output])
    feed = feeds_for(model, N=2)
    assert_close(cpu_session(result).run(None, feed), cpu_session(model).run(None, feed))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"dim": {"seq_len": 3}}, "did you mean 'seq-len'"),
        ({"dim": {"N": -1}}, "not a size"),
        ({"input_shape": {"pixels": (1,)}}, "choose one of: x, z"),
        ({"input_shape": {"x": (1,)}}, "cannot have the shape"),
        ({"input_shape": {"x": (1, 2), "z": (3, 4)}}, "both 1 and 3"),
    ],
)
def test_a_size_that_does_not_fit_is_refused(options, complaint):
    with pytest.raises(hexopt.HexoptError, match=complaint):
        hexopt.optimize(parse(MODEL), **options)
