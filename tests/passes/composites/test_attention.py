import numpy as np
import pytest

from tests.harness import assert_close, cpu_session, feeds_for, op_types, optimized, parse, random
from tests.passes.checks import assert_becomes

LOWEST = float(np.finfo(np.float32).min)
SCORES = "t = Transpose<perm = [0, 1, 3, 2]>(k) p = MatMul(q, t) s = Mul(p, scale) "
PLAIN = " w = Softmax(m) y = MatMul(w, v)"
GUARDED = " u = Softmax(m) n = IsNaN(u) w = Where(n, zero, u) y = MatMul(w, v)"


def attention(body, inputs="", outputs="", dtype="float", q="b,2,s,4", k="b,2,t,4"):
    return f"""g ({dtype}[{q}] q, {dtype}[{k}] k, {dtype}[{k}] v {inputs}) => ({dtype}[{q}] y {outputs}) {{ {body} }}"""


def numbers(dtype=np.float32, **more):
    return {name: np.array(value, dtype) for name, value in {"scale": 0.3, "zero": 0, "one": 1, **more}.items()}


def raised(text, **weights):
    """The original, the result, and its Attention node if it has one."""
    model = parse(text, **(numbers() | weights))
    result = optimized(model, target="onnx")
    return model, result, next((node for node in result.graph.node if node.op_type == "Attention"), None)


def assert_agree(model, result, feed):
    assert_close(cpu_session(result).run(None, feed), cpu_session(model).run(None, feed))


@pytest.mark.parametrize(
    "scores",
    [
        "t = Transpose<perm = [0, 1, 3, 2]>(k) m = MatMul(q, t)",
        "t = Transpose<perm = [0, 1, 3, 2]>(k) p = MatMul(q, t) m = Div(p, scale)",
        "t = Transpose<perm = [0, 1, 3, 2]>(k) a = Mul(q, scale) c = Mul(scale, t) m = MatMul(a, c)",
        "c = Div(k, scale) t = Transpose<perm = [0, 1, 3, 2]>(c) m = MatMul(q, t)",
        """flat = Constant<value_ints = [-1, 5, 4]>() back = Constant<value_ints = [-1, 2, 4, 5]>()
           f = Reshape(k, flat) t = Transpose<perm = [0, 2, 1]>(f) c = Reshape(t, back) m = MatMul(q, c)""",
    ],
)
def test_scales_and_transpositions(scores):
    assert_becomes(attention(scores + PLAIN, k="b,2,5,4"), "Attention", {"b": 2}, {"b": 1, "s": 1}, **numbers())


def test_one_head_of_keys_and_no_axis_of_heads():
    assert_becomes(attention(SCORES + "m = Identity(s)" + PLAIN, k="b,1,t,4"), "Attention", **numbers())
    flat = SCORES.replace("0, 1, 3, 2", "0, 2, 1") + "m = Add(s, mask)" + GUARDED
    model, result, node = raised(attention(flat, ", float[b,s,t] mask", q="b,s,4", k="b,t,4"))
    assert node
    assert_agree(model, result, feeds_for(model, t=5))


def test_softmax_in_float32_of_float16():
    body = SCORES + "m = Cast<to = 1>(s) u = Softmax(m) w = Cast<to = 10>(u) y = MatMul(w, v)"
    assert_becomes(attention(body, dtype="float16"), "Attention", **numbers(np.float16))


@pytest.mark.parametrize(
    "text",
    [
        attention(SCORES + "w = Softmax<axis = 2>(s) y = MatMul(w, v)"),
        attention(SCORES + "m = Identity(s)" + PLAIN, outputs=", float[b,2,s,t] w"),
        attention(SCORES + "m = Identity(s)" + GUARDED, outputs=", float[b,2,s,t] u"),
        attention(SCORES + "m = Identity(s)" + PLAIN, outputs=", float[b,2,s,t] p"),
        attention(SCORES + "m = Identity(s)" + PLAIN, k="1,2,t,4"),
        attention(SCORES + "m = Identity(s)" + PLAIN, k="b,2,0,4"),
        attention(SCORES + "m = Identity(s)" + GUARDED.replace("zero", "one")),
        attention(SCORES + "m = Mul(s, mask)" + PLAIN, ", float[s,t] mask"),
        attention(SCORES + "m = Where(keep, s, one)" + PLAIN, ", bool[s,t] keep"),
        attention(SCORES + "m = Add(s, mask)" + PLAIN, ", float[r,t] mask"),
        attention(SCORES + "m = Add(s, mask)" + PLAIN, ", float[b,2,s,t] mask"),
    ],
)
def test_lookalikes(text):
    assert raised(text)[2] is None


def test_negative_scale_is_no_attribute():
    assert raised(attention(SCORES + "m = Identity(s)" + PLAIN), **numbers(scale=-0.5))[2] is None


@pytest.mark.parametrize("ending", [PLAIN, GUARDED], ids=["plain", "guarded"])
@pytest.mark.parametrize("fill", [-np.inf, LOWEST, -1e9])
@pytest.mark.parametrize(
    "masking",
    [
        "a = Where(keep, zero, fill) m = Add(s, a)",
        "m = Where(keep, s, fill)",
        "drop = Not(keep) m = Where(drop, fill, s)",
        "f = Cast<to = 1>(keep) d = Sub(one, f) a = Mul(d, fill) m = Add(a, s)",
        "m = Add(s, given)",
    ],
)
def test_padded_and_fully_masked_rows(masking, fill, ending):
    if fill == -np.inf and "Mul" in masking:
        fill = -1e4
    text = attention(SCORES + masking + ending, ", bool[b,1,1,t] keep, float[b,1,1,t] given")
    model, result, node = raised(text, **numbers(fill=fill))
    assert node
    keep = (np.arange(5) < np.array([[5], [2], [0]])).reshape(3, 1, 1, 5)
    feed = feeds_for(model, b=3, s=4, t=5) | {"keep": keep, "given": np.where(keep, 0, fill).astype(np.float32)}
    assert_agree(model, result, feed)


@pytest.mark.parametrize("shape", ["t", "1", "s,1", "2,s,t", "b,2,s,t", "1,total"])
def test_masks_that_broadcast(shape):
    model, result, node = raised(attention(SCORES + "m = Add(s, mask)" + GUARDED, f", float[{shape}] mask"))
    assert node
    assert_agree(model, result, feeds_for(model, s=4, t=5, total=5))


def test_two_masks():
    text = attention(SCORES + "c = Where(keep, s, fill) m = Add(c, bias)" + PLAIN, ", bool[s,t] keep, float[s,t] bias")
    model, result, node = raised(text, **numbers(fill=LOWEST))
    assert node
    assert_agree(model, result, feeds_for(model, s=8, t=2))


def test_constant_masks():
    text = attention(SCORES + "m = Add(s, mask)" + PLAIN, q="b,2,3,4", k="b,2,3,4")
    causal = np.triu(np.full((3, 3), -np.inf, np.float32), 1)
    almost, void = causal.copy(), causal.copy()
    almost[0, 2], void[1] = 0, LOWEST
    for mask, inputs in ((causal, 3), (np.zeros_like(causal), 3), (almost, 4), (causal.T, 4), (void, 4)):
        (node,) = assert_becomes(text, "Attention", mask=mask, **numbers()).graph.node
        assert len(node.input) == inputs


@pytest.mark.parametrize("ending", [PLAIN, GUARDED], ids=["plain", "guarded"])
@pytest.mark.parametrize("fill", [-np.inf, -65504, -1e4])
def test_fully_masked_rows_in_float16(fill, ending):
    text = attention(SCORES + "m = Add(s, given)" + ending, ", float16[b,1,1,t] given", dtype="float16")
    model, result, node = raised(text, **numbers(np.float16))
    assert node
    given = np.where(np.arange(5) < np.array([[5], [2], [0]]), 0, fill).astype(np.float16).reshape(3, 1, 1, 5)
    feed = feeds_for(model, b=3, s=4, t=5) | {"given": given}
    assert_agree(model, result, feed)


@pytest.mark.parametrize(
    ("triangle", "is_causal"),
    [
        ("full = Expand(fill, square) a = Trilu(full, first)", True),
        ("full = Expand(one, square) low = Trilu<upper = 0>(full) e = Equal(low, zero) a = Where(e, fill, zero)", True),
        ("keep = LessOrEqual(keys, queries) a = Where(keep, zero, fill)", True),
        ("keep = Less(keys, queries) a = Where(keep, zero, fill)", False),
        ("keep = GreaterOrEqual(keys, queries) a = Where(keep, zero, fill)", False),
        ("keep = LessOrEqual(keys, queries) a = Where(keep, zero, scale)", False),
        ("full = Expand(fill, square) second = Add(first, first) a = Trilu(full, second)", False),
    ],
)
def test_causal_masks_of_dynamic_size(triangle, is_causal):
    sizes = """length = Shape<start = 2, end = 3>(q) square = Concat<axis = 0>(length, length) count = Squeeze(length)
        keys = Range(start, count, first) queries = Unsqueeze(keys, last) """
    text = attention(SCORES + sizes + triangle + " m = Add(s, a)" + PLAIN, k="b,2,s,4")
    integers = {"start": np.array(0), "first": np.array(1), "last": np.array([-1])}
    model, result, node = raised(text, **numbers(fill=-np.inf), **integers)
    assert (len(node.input) == 3) == is_causal
    for length in (1, 5):
        assert_agree(model, result, feeds_for(model, s=length))


def test_capped_scores():
    body = SCORES + "d = Div(s, cap) h = Tanh(d) c = Mul(h, cap) m = Where(keep, c, fill)" + GUARDED
    model, result, _ = raised(attention(body, ", bool[s,t] keep"), **numbers(cap=1.5, fill=-np.inf))
    assert op_types(result) == ["Where", "Attention"]
    assert_agree(model, result, feeds_for(model, s=8, t=3))


@pytest.mark.parametrize("masked", [False, True])
def test_heads_folded_into_the_batch(masked):
    def heads(name):
        return f"""{name}_r = Reshape({name}, apart) {name}_t = Transpose<perm = [0, 2, 1, 3]>({name}_r)
            {name}_f = Reshape({name}_t, folded) """

    masking = """square = Concat<axis = 0>(batch, two, length, length) u = Reshape(p, square) a = Add(u, mask)
        flat = Concat<axis = 0>(rest, length, length) m = Reshape(a, flat)"""
    text = f"""g (float[b,s,8] q, float[b,s,8] k, float[b,s,8] v, float[b,1,s,s] mask) => (float[b,s,8] y)
        <int64[1] two = {{2}}, int64[1] four = {{4}}, int64[1] rest = {{-1}}, int64[4] apart = {{0, -1, 2, 4}},
         int64[3] joined = {{0, 0, 8}}> {{
        batch = Shape<end = 1>(q) length = Shape<start = 1, end = 2>(q) rows = Mul(batch, two)
        folded = Concat<axis = 0>(rows, rest, four) {heads("q")} {heads("k")} {heads("v")}
        t = Transpose<perm = [0, 2, 1]>(k_f) p = MatMul(q_f, t) {masking if masked else "m = Identity(p)"}
        w = Softmax(m) o = MatMul(w, v_f) back = Concat<axis = 0>(batch, two, length, four) r = Reshape(o, back)
        c = Transpose<perm = [0, 2, 1, 3]>(r) y = Reshape(c, joined)
    }}"""
    model, result, node = raised(text)
    assert node and "Transpose" not in op_types(result)
    assert_agree(model, result, feeds_for(model, b=3, s=5))


def decoder(repeat="Expand(u, target)", axis=2, cache=True):
    def heads(name, count):
        return f"""{name}_shape = Constant<value_ints = [0, 0, {count}, 4]>() {name}_r = Reshape({name}, {name}_shape)
            {name}_new = Transpose<perm = [0, 2, 1, 3]>({name}_r)"""

    def repeated(name):
        joined = f"Concat<axis = -2>(past_{name}, {name}_new)" if cache else f"Identity({name}_new)"
        return f"""{heads(name, 2)} present_{name} = {joined} {name}_u = Unsqueeze(present_{name}, axis)
            {name}_e = {repeat.replace("u,", f"{name}_u,")} {name}_all = Reshape({name}_e, merged)"""

    target = ", ".join("3" if each == axis else "1" for each in range(5))
    presents = ", float[b,2,total,4] present_k, float[b,2,total,4] present_v" if cache else ""
    return f"""g (float[b,s,24] q, float[b,s,8] k, float[b,s,8] v, float[b,2,p,4] past_k, float[b,2,p,4] past_v)
        => (float[b,s,24] y {presents})
        <int64[1] axis = {{{axis}}}, int64[5] target = {{{target}}}, int64[4] merged = {{0, 6, -1, 4}},
         int64[3] joined = {{0, 0, 24}}> {{
        {heads("q", 6)} {repeated("k")} {repeated("v")}
        t = Transpose<perm = [0, 1, 3, 2]>(k_all) p = MatMul(q_new, t) m = Mul(p, scale) w = Softmax(m)
        o = MatMul(w, v_all) c = Transpose<perm = [0, 2, 1, 3]>(o) y = Reshape(c, joined)
    }}"""


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("repeat", ["Expand(u, target)", "Tile(u, target)"])
def test_split_grouped_heads_and_cache(repeat, cache):
    sizes = [{"b": 2, "s": 3, "p": 5}, {"b": 1, "s": 1, "p": 4}, {"b": 2, "s": 2, "p": 0}]
    assert_becomes(decoder(repeat, cache=cache), "Attention", *sizes, **numbers())


def test_cache_with_a_mask_of_keys():
    text = decoder().replace("past_v)\n        =>", "past_v, float[b,1,1,total] mask) =>")
    model, result, node = raised(text.replace("m = Mul(p, scale)", "m = Add(p, mask)"))
    assert len(node.output) == 3
    assert_agree(model, result, feeds_for(model, s=2, p=3, total=5))


def test_heads_that_repeat_in_turn_are_not_groups():
    model, result, node = raised(decoder(axis=1))
    assert node and op_types(result).count("Expand") == 2
    assert_agree(model, result, feeds_for(model))


def test_causal_attention_does_not_absorb_a_cache():
    text = """g (float[1,2,2,4] q, float[1,2,2,4] k, float[1,2,2,4] v) => (float[1,2,2,4] y) {
        keys = Concat<axis = 2>(past, k) values = Concat<axis = 2>(past, v)
        y = Attention<is_causal = 1>(q, keys, values)
    }"""
    assert_becomes(text, "Concat Concat Attention", past=random(1, 2, 3, 4))
