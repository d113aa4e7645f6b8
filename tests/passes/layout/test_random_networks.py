"""Random convolutional graphs, with their layouts assigned and their weights packed, against ONNX Runtime."""

import numpy as np
import pytest

import hexopt
from tests.harness import assert_device_agrees
from tests.passes.storage import network

pytestmark = pytest.mark.device

CHANNELS = (3, 4, 10, 12, 16, 24)


class RandomNetwork:
    """Every image has the same size, so that any two can be combined."""

    def __init__(self, seed):
        self._generator = np.random.default_rng(seed)
        self.sizes = self._pick([(11,), (12,), (4, 5), (4, 8), (2, 3, 4)])
        self.channels, self.nodes, self.weights = {"x": self._pick(CHANNELS)}, [], {}
        others = [self._convolve, self._spread, self._pool, self._add, self._concat, self._gate, self._mask]
        for layer in (
            self._convolve,
            self._pick(others),
            self._pick(others),
            self._pick([self._convolve, self._spread]),
        ):
            layer(list(self.channels)[-1], f"t{len(self.channels)}")

    def build(self):
        inner = list(self.channels)[1:]
        outputs = dict.fromkeys([inner[-1], self._pick([*inner, inner[-1], inner[-1]])])
        signature = f"({self._declared('x')}) => ({', '.join(map(self._declared, outputs))})"
        return network(signature, " ".join(self.nodes), **self.weights)

    def _pick(self, options):
        return options[self._generator.integers(len(options))]

    def _declared(self, name):
        return f"float[N,{self.channels[name]},{','.join(map(str, self.sizes))}] {name}"

    def _define(self, name, channels, nodes):
        self.channels[name] = channels
        self.nodes.append(nodes)

    def _window(self):
        taps = [self._pick([1, 3, 3]) for _ in self.sizes]
        return taps, f"pads={[each // 2 for each in taps] * 2}"

    def _convolve(self, x, y, outputs=None):
        inputs, outputs, (taps, pads) = self.channels[x], outputs or self._pick(CHANNELS), self._window()
        groups = self._pick([1, 1, int(np.gcd(inputs, outputs))])
        self.weights |= {f"{y}w": (outputs, inputs // groups, *taps), f"{y}b": (outputs,)}
        self._define(y, outputs, f"{y}c = Conv<group={groups}, {pads}>({x}, {y}w, {y}b)  {y} = Tanh({y}c)")

    def _spread(self, x, y):
        outputs, twos = self._pick(CHANNELS), [2] * len(self.sizes)
        self.weights[f"{y}w"] = (self.channels[x], outputs, *twos)
        pool = f"AveragePool<kernel_shape={twos}, strides={twos}>"
        self._define(y, outputs, f"{y}c = ConvTranspose<strides={twos}>({x}, {y}w)  {y} = {pool}({y}c)")

    def _pool(self, x, y):
        taps, pads = self._window()
        self._define(y, self.channels[x], f"{y} = MaxPool<kernel_shape={taps}, {pads}>({x})")

    def _add(self, x, y):
        self._convolve(self._pick(list(self.channels)), f"{y}s", self.channels[x])
        self._define(y, self.channels[x], f"{y} = Add({x}, {y}s)")

    def _concat(self, x, y):
        other = self._pick(list(self.channels))
        self._define(y, self.channels[x] + self.channels[other], f"{y} = Concat<axis=1>({x}, {other})")

    def _gate(self, x, y):
        weigh = self._pick(["GlobalAveragePool", "Softmax<axis=1>", "Softmax<axis=-1>"])
        self._define(y, self.channels[x], f"{y}g = {weigh}({x})  {y} = Mul({x}, {y}g)")

    def _mask(self, x, y):
        self.weights[f"{y}m"] = (1, self.channels[x], *self.sizes)
        self._define(y, self.channels[x], f"{y} = Add({x}, {y}m)")


SEEDS = (1, 2, 4)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_network_agrees(seed):
    assert_device_agrees(RandomNetwork(seed).build(), {"N": 1 + seed % 2})


def test_the_networks_have_layouts_to_assign():
    assert any(hexopt.optimize(RandomNetwork(seed).build()).fired.get("assign_layouts") for seed in SEEDS)
