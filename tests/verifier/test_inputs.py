import numpy as np
import onnx
import pytest

from hexopt.base.errors import UsageError
from hexopt.graph.load import load
from hexopt.verifier.inputs import drawn_feeds, given_feed
from models.synthetic import TINY


def model(inputs, body="y = Identity(x)", weights=""):
    return load(
        onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> g ({inputs}) => (y) {weights} {{{body}}}')
    )


def shapes(feed):
    return {name: array.shape for name, array in feed.arrays.items()}


def test_dynamic_dimensions_get_two_sizes():
    feeds = drawn_feeds(model("float[N,S,3] x, int32[?,-1] u, float[S] v, bool b, float d = {1}"))
    assert [shapes(feed) for feed in feeds] == [
        {"x": (1, 32, 3), "u": (1, 32), "v": (32,), "b": ()},
        {"x": (2, 19, 3), "u": (2, 19), "v": (19,), "b": ()},
    ]


def test_a_sum_of_dimensions():
    drawn = shapes(drawn_feeds(TINY["llama"].build())[1])
    assert drawn["attention_mask"][1] == drawn["input_ids"][1] + drawn["past.0.key"][2]


def test_indices_cover_the_smallest_table_and_masks_are_padded():
    lookups = model(
        "int64[N,S] x, int64[N,S] a, float[N,S] b",
        "c = Cast<to=6>(x) f = Flatten(c) d = DequantizeLinear(small, one) y = Gather<axis=1>(d, f) z = Gather(big, x)",
        "<int8[1,3] small = {1,2,3}, float[5] big = {1,2,3,4,5}, float one = {1}>",
    )
    for feed, again in zip(drawn_feeds(lookups), drawn_feeds(lookups), strict=True):
        assert np.array_equal(feed.arrays["x"], again.arrays["x"])
        assert set(feed.arrays["x"].flat) == {0, 1, 2}
        for row in (*feed.arrays["a"], *feed.arrays["b"]):
            assert list(row) == sorted(row, reverse=True)
            assert (row[0], row[-1]) == (1, 0)


@pytest.mark.parametrize("inputs", ["float[] x", "string[2] x", "seq(float[2]) x"])
def test_inputs_that_cannot_be_drawn(inputs):
    with pytest.raises(UsageError, match=r"'x'.*--inputs"):
        drawn_feeds(model(inputs))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "cannot be read"),
        (lambda path: path.write_text("x"), "not an .npz"),
        (lambda path: np.savez(path, x=np.array([{}])), "not an .npz"),
        (lambda path: np.savez(path, X=1.0), r"no input 'X'; its inputs are \['x'\]"),
        (lambda path: np.savez(path), "no array is named 'x'"),
    ],
)
def test_bad_files(tmp_path, write, message):
    write(tmp_path / "feed.npz")
    with pytest.raises(UsageError, match=f"feed.npz: .*{message}"):
        given_feed(tmp_path / "feed.npz", model("float x"))
