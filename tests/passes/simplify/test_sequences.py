import pytest

from tests.passes.snippets import assert_simplifies

PAIR = "s = SequenceConstruct(x, z)"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"{PAIR}  a = SequenceAt(s, `-1`)  y = Tanh(a)", "Tanh"),
        (f"{PAIR}  p = Mod(i, `2`)  y = SequenceAt(s, p)", None),
        (f"{PAIR}  n = SequenceLength(s)  y = Add(n, i)", "Add"),
        (f"{PAIR}  t = SequenceInsert(s, x, `-1`)  y = ConcatFromSequence<axis=1>(t)", "Concat"),
        ("e = SequenceEmpty()  s = SequenceInsert(e, x)  y = ConcatFromSequence<axis=0>(s)", "Identity"),
        (f"{PAIR}  y = ConcatFromSequence<axis=-2, new_axis=1>(s)", "Concat Reshape"),
        (f"{PAIR}  y = ConcatFromSequence<axis=-1, new_axis=1>(s)", None),
        ("s = SplitToSequence<axis=1>(x, `2`)  y = SequenceAt(s, `0`)  y1 = SequenceAt(s, `-1`)", "Split"),
        ("s = SplitToSequence<axis=1>(x, `[1, 4]`)  y = SequenceAt(s, `1`)", "Split"),
        ("s = SplitToSequence<axis=-1, keepdims=0>(x)  y = SequenceAt(s, `3`)", "Split Squeeze"),
        ("s = SplitToSequence(x)  y = SequenceAt(s, `0`)", None),
        ("s = SplitToSequence<axis=1>(x)  y = SequenceAt(s, i)", None),
    ],
)
@pytest.mark.parametrize("opset", [11, 23])
def test_sequences(body, expected, opset):
    assert_simplifies("float[N,5] x, float[N,5] z, int64 i", body, expected, opset=opset)
