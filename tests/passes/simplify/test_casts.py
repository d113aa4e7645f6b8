import pytest

from tests.passes.checks import assert_becomes, assert_unchanged
from tests.passes.snippets import assert_simplifies


def test_cast_like_becomes_cast_only_for_a_known_type():
    result = assert_becomes("g (float[N] x, double[N] d) => (double[N] y) { y = CastLike(x, d) }", "Cast")
    assert result.graph.node[0].name.startswith("resolve_cast_like")
    assert_unchanged(
        "g (double[N] x, float[N] f) => (float[N] y) { q = com.microsoft.QuickGelu(f)  y = CastLike(x, q) }"
    )


FLOAT, UINT8, INT8, INT32, INT64, STRING, BOOL, FLOAT16, DOUBLE, UINT32, BFLOAT16 = 1, 2, 3, 6, 7, 8, 9, 10, 11, 12, 16


@pytest.mark.parametrize(
    ("source", "middle", "last", "expected"),
    [
        ("float", DOUBLE, FLOAT, "Identity"),
        ("float16", FLOAT, INT32, "Cast"),
        ("bool", INT64, FLOAT, "Cast"),
        ("bool", FLOAT16, BOOL, "Identity"),
        ("int32", INT64, INT8, "Cast"),
        ("uint8", FLOAT16, INT32, "Cast"),
        ("int32", DOUBLE, INT8, None),
        ("int32", FLOAT, DOUBLE, None),
        ("int64", DOUBLE, INT64, None),
        ("int32", UINT32, INT64, None),
        ("int8", UINT8, FLOAT, None),
        ("float", INT64, FLOAT, None),
        ("float", BOOL, FLOAT, None),
        ("float16", BFLOAT16, FLOAT, None),
        ("int32", STRING, INT32, None),
    ],
)
def test_casts_merge_only_through_a_type_that_loses_nothing(source, middle, last, expected):
    assert_simplifies(f"{source}[N] x", f"a = Cast<to={middle}>(x)  y = Cast<to={last}>(a)", expected)
