import numpy as np
import pytest

from tests.harness import (
    assert_close,
    assert_device_agrees,
    cpu_session,
    device_session,
    feeds_for,
    optimized,
    run_on_device,
)
from tests.ops.nodes import typed

pytestmark = pytest.mark.device

HEADS = "float[B,4,S,8] q, float[B,2,T,8] k, float[B,2,T,5] v"


@pytest.mark.parametrize(
    ("extra", "node"),
    [
        ("", "y = Attention<is_causal=1, softcap=2.0>(q, k, v)"),
        (", bool[B,1,S,T] m", "y = Attention<scale=0.7>(q, k, v, m)"),
        (", float[4,S,T] m", "y = Attention<is_causal=1>(q, k, v, m)"),
    ],
)
def test_grouped_heads_at_dynamic_sizes(extra, node):
    assert_device_agrees(
        typed(f"g ({HEADS}{extra}) => (y) {{ {node} }}"), {"B": 2, "S": 3, "T": 7}, {"B": 1, "S": 1, "T": 1}
    )


def test_heads_side_by_side_with_a_cache():
    model = typed("""
        g (float[B,S,16] q, float[B,S,8] k, float[B,S,8] v, float[B,2,P,4] pk, float[B,2,P,4] pv)
        => (float[B,S,16] y, float[B,2,T,4] a, float[B,2,T,4] b, float[B,4,S,T] w) {
            y, a, b, w = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1, qk_matmul_output_mode=3>(
                q, k, v, "", pk, pv)
        }""")
    assert_device_agrees(model, {"S": 2, "P": 5}, {"P": 0})


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("float16", np.float16)])
def test_a_row_without_keys_is_zero_and_a_nan_is_not(name, dtype):
    model = typed(f"g ({name}[1,1,5,2] q, {name}[1,1,2,2] k, {name}[5,2] m) => (y) {{ y = Attention(q, k, k, m) }}")
    lowest = np.finfo(dtype).min
    rows = [[-np.inf, -np.inf], [lowest, lowest], [lowest, -np.inf], [lowest, 0], [np.nan, lowest]]
    feed = feeds_for(model) | {"m": np.array(rows, dtype)}
    (found,) = run_on_device(optimized(model, precision="fp32"), feed)
    assert_close(found, cpu_session(model).run(None, feed))
    assert not found[0][0, 0, :3].any()


def test_lengths_hide_padding_and_are_checked():
    node = 'y = Attention<is_causal=1>(q, k, v, "", "", "", n)'
    model = typed(f"g ({HEADS}, int64[B] n) => (y) {{ {node} }}", opset=24)
    feed = feeds_for(model, T=4) | {"n": np.array([0, 2, 4])}
    session = device_session(optimized(model, precision="fp32"))
    assert_close(session.run(None, feed), cpu_session(model).run(None, feed))
    with pytest.raises(Exception, match="a length is out of range"):
        session.run(None, feed | {"n": np.array([0, 2, 5])})


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding_of_part_of_each_head(interleaved):
    node = f"y = RotaryEmbedding<num_heads=2, rotary_embedding_dim=4, interleaved={interleaved}>(x, c, s, p)"
    model = typed(f"g (float[B,S,12] x, float[5,2] c, float[5,2] s, int64[B,S] p) => (y) {{ {node} }}")
    session = device_session(assert_device_agrees(model, {"B": 2, "S": 5}))
    for position in (-1, 5):
        with pytest.raises(Exception, match="out of range"):
            session.run(None, feeds_for(model) | {"p": np.full((3, 3), position)})
