"""Random operators on the device: their distributions, and which draws are alike."""

import numpy as np
import pytest

import hexopt
from tests.harness import cpu_session, device_session, optimized, parse, run_on_device

pytestmark = pytest.mark.device

LENGTH = 20_000
ZEROS = {"x": np.zeros(LENGTH, np.float32)}


def drawing(nodes, outputs="float[N] y", inputs="float[N] x"):
    return optimized(parse(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", opset=21))


def distance(ours, theirs):
    """Kolmogorov and Smirnov's, which for two such samples of one distribution exceeds 0.025 once in 100,000 times."""
    both = np.concatenate([ours, theirs])
    shares = [np.searchsorted(np.sort(sample), both, "right") / len(sample) for sample in (ours, theirs)]
    return np.abs(shares[0] - shares[1]).max()


@pytest.mark.parametrize(
    ("nodes", "kind"),
    [
        ("y = RandomUniformLike<low=-2.0, high=5.0, seed=1.0>(x)", "float"),
        ("y = RandomNormalLike<mean=3.0, scale=0.5, seed=1.0>(x)", "float"),
        ("y = RandomNormalLike<dtype=11, seed=1.0>(x)", "double"),
        (f"y = RandomUniform<shape=[{LENGTH}], dtype=11, seed=1.0>()", "double"),
        (f"y = RandomNormal<shape=[{LENGTH}], seed=1.0>()", "float"),
        ("c = Constant<value_float=0.2>()  p = Add(x, c)  y = Bernoulli<seed=1.0>(p)", "float"),
    ],
)
def test_the_distribution_is_that_of_the_cpu_provider(nodes, kind):
    model = drawing(nodes, f"{kind}[M] y")
    ((ours,),), (theirs,) = run_on_device(model, ZEROS), cpu_session(model).run(None, ZEROS)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert distance(ours, theirs) < 0.025
    assert abs(np.corrcoef(ours[1:], ours[:-1])[0, 1]) < 0.03


def test_multinomial_follows_its_logits():
    shares = np.array([[0.1, 0.2, 0.7, 0], [0.25, 0.25, 0.25, 0.25]], np.float32)
    model = drawing("l = Log(x)  y = Multinomial<sample_size=4000, seed=1.0>(l)", "int32[2,4000] y", "float[2,4] x")
    ((found,),) = run_on_device(model, {"x": shares})
    np.testing.assert_allclose([np.bincount(row, minlength=4) / 4000 for row in found], shares, atol=0.03)
    assert 3 not in found[0]


@pytest.mark.parametrize("seed", ["", "<seed=7.0>"])
def test_runs_and_nodes_are_independent_and_a_seed_repeats_a_session(seed):
    model = drawing(f"y = RandomNormalLike{seed}(x)  z = RandomNormalLike{seed}(x)", "float[N] y, float[N] z")
    first, second = (np.reshape(run_on_device(model, ZEROS, ZEROS), (4, LENGTH)) for _ in range(2))
    assert np.abs(np.corrcoef(first) - np.eye(4)).max() < 0.04
    assert np.array_equal(first, second) == bool(seed)


def test_seeds_differ():
    found = [run_on_device(drawing(f"y = RandomUniformLike<seed={n}.0>(x)"), ZEROS)[0][0] for n in (1, 2)]
    assert abs(np.corrcoef(found)[0, 1]) < 0.04


def test_every_reader_sees_the_same_draw():
    model = drawing(
        "r = RandomUniformLike(x)  t = Transpose(r)  y = MatMul(r, t)  z = Softmax(r)  w = Neg(t)",
        "float[N,N] y, float[N,40] z, float[40,N] w",
        "float[N,40] x",
    )
    ((y, z, w),) = run_on_device(model, {"x": np.zeros((33, 40), np.float32)})
    np.testing.assert_allclose(y, w.T @ w, rtol=5e-3)
    np.testing.assert_allclose(z, np.exp(-w.T) / np.exp(-w.T).sum(1, keepdims=True), rtol=1e-5)


def test_noise_fuses_with_what_uses_it():
    assert hexopt.plan(drawing("r = RandomNormalLike(x)  m = Mul(r, x)  y = Tanh(m)"), dim={"N": 999}).launches == 2


def test_dropout_trains_only_when_told_to():
    model = drawing("y, m = Dropout<seed=1>(x, r, t)", "float[N] y, bool[N] m", "float[N] x, float r, bool t")
    x = np.arange(1, LENGTH + 1, dtype=np.float32)

    def feed(ratio, training):
        return {"x": x, "r": np.array(ratio, np.float32), "t": np.array(training)}

    (y, mask), (same, everything) = run_on_device(model, feed(0.75, True), feed(0.75, False))
    assert abs(mask.mean() - 0.25) < 0.02
    np.testing.assert_array_equal(y, 4 * x * mask)
    np.testing.assert_array_equal(same, x)
    assert everything.all()
    with pytest.raises(Exception, match="ratio of a Dropout"):
        device_session(model).run(None, feed(1, True))
