"""Random models made of what fusion and the schedules meet, at sizes on both sides of a vector, a warp and a tile."""

import math

import numpy as np

from tests.random_graphs import RandomGraph, Rejected, element_type

_REDUCTIONS = ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2", "ReduceSumSquare"]
_WIDTHS = [1, 3, 8, 16, 20, 32, 33]


class FusableGraph(RandomGraph):
    SIZES = (
        {"A": 2, "B": 8},
        {"A": 1, "B": 1},
        {"A": 1, "B": 33},
        {"A": 3, "B": 17},
        {"A": 4, "B": 4},
        {"A": 2, "B": 67},
        {"A": 0, "B": 5},
        {"A": 2, "B": 0},
    )
    SHAPES = (*[["A", "B", 32]] * 3, ["A", "B"], ["B", 32], ["A", 2, "B", 16], ["A", 4, "B"], ["A", 1, 32], ["B", 5])

    def __init__(self, seed, steps=8):
        super().__init__(seed, steps)

    def like(self, x):
        """Any value, `x` not excepted, that has the shapes of `x`."""
        shapes = [array.shape for array in self.arrays[x]]
        return self.random.choice([x, *(y for y in self.pool if [a.shape for a in self.arrays[y]] == shapes)])

    def linear(self, x, width):
        depth = self.extent(x, -1)
        weight = self.number(self.arrays[self.weight(depth, width)][0] / math.sqrt(depth))
        return self.maybe(lambda y: self.node("Add", y, self.weight(width)), self.node("MatMul", x, weight))

    def positions(self, x, axis):
        return self.node("Range", self.constant(0), self.node("Squeeze", self.length(x, axis)), self.constant(1))

    def length(self, x, axis):
        return self.node("Gather", self.node("Shape", x), self.constant([axis]))

    def step_diamond(self, x):
        shared = self.maybe(self.step_unary, x)
        sides = [self.either(self.step_unary, self.step_scale, self.step_softmax, self.step_reduce) for _ in range(2)]
        return self.node(self.either("Add", "Mul", "Sub"), *(side(shared) for side in sides))

    def step_shared_producer(self, x):
        shared = self.step_unary(x)
        readers = [self.step_transpose, self.step_reduce, self.step_slice, self.step_layer, self.step_scale]
        self.pool += [reader(shared) for reader in self.random.sample(readers, 2)]
        return shared

    def step_any_reduction(self, x):
        self.axis(x)
        axes = self.random.sample(range(self.rank(x)), self.random.randint(1, self.rank(x)))
        op_type, x = self.either(*_REDUCTIONS), self.maybe(self.step_unary, x)
        if op_type == "ReduceMean" and any(array.shape[axis] == 0 for array in self.arrays[x] for axis in axes):
            raise Rejected  # ONNX leaves the mean of nothing undefined
        return self.maybe(self.step_scale, self.node(op_type, x, axes=axes, keepdims=self.either(0, 1)))

    def step_sibling_reductions(self, x):
        axes = [self.axis(x)]
        first, second = (self.node(op_type, x, axes=axes) for op_type in self.random.sample(_REDUCTIONS[2:], 2))
        self.pool.append(first)
        return self.maybe(lambda y: self.node("Mul", x, y), second)

    def step_residual_norm(self, x):
        self.pool.append(total := self.node("Add", x, self.like(x)))
        op_type, width = self.either("LayerNormalization", "RMSNormalization"), self.extent(x, -1)
        # A large epsilon keeps a row of nearly equal numbers from magnifying their rounding.
        return self.node(op_type, total, self.weight(width), epsilon=0.1)

    def step_layer(self, x):
        prologue = self.either(self.step_unary, self.step_scale, self.step_transpose, self.step_softmax, lambda y: y)
        product = self.linear(prologue(x), self.either(*_WIDTHS))
        epilogues = [self.step_unary, self.step_transpose, self.step_softmax, self.step_split, self.step_any_reduction]
        self.pool += [product] * self.either(0, 0, 1)
        return self.maybe(self.either(*epilogues), self.maybe(lambda y: self.node("Add", y, self.like(y)), product))

    def step_gated_layer(self, x):
        width = self.either(*_WIDTHS)
        gate = self.linear(x, width)
        return self.node("Mul", self.node("Mul", gate, self.node("Sigmoid", gate)), self.linear(x, width))

    def step_product_of_values(self, x):
        if self.rank(x) < 2:
            raise Rejected
        other = self.like(x)
        flipped = self.node("Transpose", other, perm=[*range(self.rank(x) - 2), self.rank(x) - 1, self.rank(x) - 2])
        return self.node("Mul", self.node("MatMul", *self.random.sample([x, flipped], 2)), self.number(0.125))

    def step_attention(self, x):
        if self.rank(x) != 3:
            raise Rejected
        count, size, memory = self.either(1, 2), self.either(8, 16, 32), self.either(x, self.like(x), self.pick())

        def heads(source, perm):
            split = self.node("Reshape", self.linear(source, count * size), self.constant([0, 0, count, size]))
            return self.node("Transpose", split, perm=perm)

        scores = self.node("MatMul", heads(x, [0, 2, 1, 3]), heads(memory, [0, 2, 3, 1]))
        scores = self.node("Mul", scores, self.number(0.25 / math.sqrt(size)))
        rows, columns = self.node("Unsqueeze", self.positions(x, 1), axes=[1]), self.positions(memory, 1)
        match self.either("plain", "causal", "bias"):
            case "causal":
                scores = self.node("Where", self.node("LessOrEqual", columns, rows), scores, self.number(-200))
            case "bias":
                distance = self.node("Cast", self.node("Sub", rows, columns), to=element_type(self.dtype))
                scores = self.node("Sub", scores, self.node("Abs", distance))
        weights = self.node("Softmax", scores, axis=self.either(-1, -1, -1, -2))
        self.pool += [weights] * self.either(0, 0, 0, 1)
        mixed = self.node("MatMul", self.maybe(self.step_scale, weights), heads(memory, [0, 2, 1, 3]))
        merged = self.node("Transpose", mixed, perm=[0, 2, 1, 3])
        return self.node("Reshape", merged, self.constant([0, 0, count * size]))

    def step_lookup(self, x):
        # An input is tested, where no rounding can tip the answer.
        test = self.node("Greater", self.either(*self.inputs).name, self.number(0))
        indices = self.node("Cast", test, to=element_type(self.either(np.int32, np.int64)))
        if self.either(True, False):
            return self.node("Gather", x, self.node("Neg", indices), axis=self.axis(x))
        return self.maybe(self.step_residual_norm, self.node("Gather", self.weight(2, self.either(*_WIDTHS)), indices))

    def step_joined(self, x):
        pieces = [self.maybe(self.either(self.step_unary, self.step_softmax), self.like(x)) for _ in range(2)]
        return self.node("Concat", *self.random.sample([x, *pieces], self.either(2, 3)), axis=self.axis(x))

    def step_pad(self, x):
        mode, pads = self.either("constant", "constant", "edge"), [self.either(0, 1, 4), self.either(0, 3, 4)]
        fill = {"constant_value": self.either(0.0, 1.5)} if mode == "constant" else {}
        return self.node("Pad", x, pads=pads, axes=[self.axis(x)], mode=mode, **fill)

    def step_tile(self, x):
        self.axis(x)
        return self.node("Tile", x, repeats=[self.either(1, 1, 2) for _ in range(self.rank(x))])

    def step_triangle(self, x):
        return self.node("Trilu", x, k=self.either(-1, 0, 2), upper=self.either(0, 1))

    def step_running_sum(self, x):
        flags = {"exclusive": self.either(0, 1), "reverse": self.either(0, 1)}
        return self.node("CumSum", x, self.constant(self.axis(x)), **flags)

    def step_convolution(self, x):
        if self.rank(x) < 3 or any(0 in array.shape[2:] for array in self.arrays[x]):
            raise Rejected
        channels, spatial, taps = self.extent(x, 1), self.rank(x) - 2, self.either(1, 3)
        group = self.either(1, channels)
        weight = self.weight(group * self.either(1, 4, 16), channels // group, *[taps] * spatial)
        strides = [self.either(1, 1, 2)] * spatial
        result = self.node("Conv", x, weight, group=group, pads=[taps // 2] * 2 * spatial, strides=strides)
        return self.maybe(self.step_unary, result)
