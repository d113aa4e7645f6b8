import pytest

from tests.harness import random
from tests.passes.checks import assert_becomes


@pytest.mark.parametrize(
    ("products", "axis", "shape", "expected"),
    [
        ("p = MatMul(a, u) q = MatMul(b, v)", 1, (2, 4, 4), "MatMul"),
        ("p = MatMul(a, u) q = MatMul(b, u)", -3, (4, 4), "MatMul"),
        ("p = MatMul(u, a) q = MatMul(v, b)", 1, (1, 2, 4, 4), "MatMul"),
        ("p = MatMul(a, a) q = MatMul(b, b)", 1, (), "MatMul"),
        ("p = MatMul(a, u) q = MatMul(b, v)", 1, (1, 4, 4), None),
        ("p = MatMul(a, u) q = MatMul(b, u)", 1, (2, 4, 4), None),
        ("p = MatMul(b, u) q = MatMul(a, v)", 1, (2, 4, 4), None),
        ("p = MatMul(a, u) q = MatMul(b, v)", 0, (2, 4, 4), None),
        ("p = MatMul(a, u) q = MatMul(b, v)", 2, (2, 4, 4), None),
    ],
)
def test_products_of_the_parts_of_a_batch_are_one(products, axis, shape, expected):
    text = f"""g (float[N,4,4,4] x) => (float[A,B,C,4] y) {{
        a, b = Split<axis=1, num_outputs=2>(x)
        {products}
        y = Concat<axis={axis}>(p, q)
    }}"""
    assert_becomes(text, expected, {}, {"N": 1}, u=random(*shape), v=random(*shape, seed=1))
