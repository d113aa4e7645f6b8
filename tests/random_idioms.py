"""Random models made of what the simplifier looks for, and of what only looks like it."""

import contextlib
import math

import numpy as np
from onnx import helper

from tests.random_graphs import RandomGraph, Rejected, element_type

_OPSETS = [7, 9, 10, 11, 12, 13, 15, 17, 18, 20, 21, 23, 23, 24]
_DTYPES = [*[np.float32] * 6, np.float64, np.float16, np.int32, np.int64]
_CASTS = [bool, np.int8, np.int32, np.int64, np.float32, np.float64]
_END = 2**63 - 1


class IdiomaticGraph(RandomGraph):
    """At any opset and in any type, with subgraphs."""

    def __init__(self, seed, steps=12):
        self.depth = 0
        super().__init__(seed, steps, _OPSETS[seed % len(_OPSETS)], _DTYPES[seed // 3 % len(_DTYPES)])

    def perm(self, x):
        self.axis(x)
        return self.random.sample(range(self.rank(x)), self.rank(x))

    def condition(self):
        """Tests an input, where no rewrite's rounding can tip the answer."""
        test = self.node(self.either("Less", "Greater", "Equal"), self.random.choice(self.inputs).name, self.weight())
        return self.maybe(lambda c: self.node("Not", c), test)

    def step_nearly_neutral(self, x):
        shape = self.either((), (1,), (1, 1, 1), self.shape(x)[-1:])
        operand = self.number(np.full(shape, self.either(0, 1, 1, 2)))
        op_type = self.either("Add", "Sub", "Mul", "Max", "Pow")
        return self.node(op_type, *(self.random.sample([x, operand], 2) if op_type != "Pow" else [x, operand]))

    def step_constant_chain(self, x):
        op_type = self.either("Add", "Mul")
        for _ in range(2):
            x = self.node(op_type, x, self.number(self.either(0.5, 0.25, 2, 3, -2)))
        return x

    def step_signs(self, x):
        for _ in range(self.either(1, 2, 3)):
            op_type = self.either("Neg", "Abs", "Relu", "Clip")
            limits = {"min": self.either(None, -1.0, 0.5), "max": self.either(None, 0.25, 6.0)}
            x = self.node(op_type, x, **(limits if op_type == "Clip" else {}))
        return self.maybe(self.step_binary, x)

    def step_casts(self, x):
        cast = self.node("Mul", self.random.choice(self.inputs).name, self.number(self.either(1, 8)))
        for dtype in (*self.random.choices(_CASTS, k=self.either(1, 2)), self.dtype):
            cast = self.node("Cast", cast, to=element_type(dtype))
        return self.either(cast, self.node("Add", x, cast))

    def step_logic(self, x):
        truth = self.constant(self.either(True, False, [[True]]), bool)
        condition = self.either(truth, self.condition(), self.node(self.either("And", "Or"), self.condition(), truth))
        return self.node("Where", condition, x, self.either(x, self.pick(), self.number(0)))

    def step_broadcast(self, x):
        shape = self.node("Shape", self.either(x, self.pick()))
        fill = helper.make_tensor("fill", element_type(self.dtype), [1], [self.either(0, 1, 2)])
        if self.either(True, False):
            wide = self.node("ConstantOfShape", shape, value=fill)
        else:
            wide = self.node("Expand", self.either(self.pick(), self.weight(1)), shape)
        return self.node(self.either("Add", "Mul", "Sub"), x, self.maybe(self.step_unary, wide))

    def step_reshapes(self, x):
        for _ in range(self.either(2, 3)):
            units = [axis for axis, extent in enumerate(self.shape(x)) if extent == 1]
            match self.random.randrange(5):
                case 0 if units:
                    x = self.node("Squeeze", x, axes=[self.random.choice(units)])
                case 1 if self.rank(x):
                    x = self.node("Reshape", x, self.constant([0] * (self.rank(x) - 1) + self.either([2, -1], [4, 2])))
                case 2 if self.rank(x) > 1:
                    x = self.node("Reshape", x, self.constant([0] * (self.rank(x) - 2) + [-1]))
                case _:
                    x = self.node("Unsqueeze", x, axes=[self.random.randint(0, self.rank(x))])
            x = self.maybe(self.either(self.step_transpose, self.step_transpose, self.step_unary), x)
        return x

    def step_transposed_work(self, x):
        perm = self.perm(x)
        x = self.node("Transpose", x, perm=perm)
        work = ["unary", "scale", "binary", "reduce", "softmax", "split", "concat", "cut", "pad", "where"]
        self.pool.append(x)
        for name in self.random.choices(work, k=self.either(1, 2, 3)):
            with contextlib.suppress(Rejected):
                self.pool.append(x := getattr(self, f"step_{name}")(x))
        fits = self.rank(x) == len(perm)
        return self.node("Transpose", x, perm=np.argsort(perm).tolist() if fits else self.perm(x))

    def step_cut(self, x):
        for _ in range(self.either(1, 2)):
            forward = (self.either(0, 1, 2, -3), self.either(_END, _END, -1, 3), self.either(None, None, [2]))
            start, end, steps = self.either(forward, forward, (self.either(-1, 2), -_END, [self.either(-1, -2)]))
            x = self.node("Slice", x, starts=[start], ends=[end], axes=[self.axis(x)], steps=steps)
        return x

    def step_pieces(self, x):
        axis, meeting = self.axis(x), self.either(1, 2, 4, -1)
        x = self.maybe(lambda x: self.node("Concat", x, self.step_unary(x), axis=axis), x)
        bounds = [(0, meeting), (self.either(meeting, meeting, 2), _END)]
        parts = [self.node("Slice", x, starts=[start], ends=[end], axes=[axis]) for start, end in bounds]
        parts = [self.maybe(self.step_unary, part) for part in parts]
        return self.node("Concat", *parts[:: self.either(1, 1, -1)], axis=axis)

    def step_heads(self, x):
        self.axis(x)
        width, rank = self.either(2, 4), self.rank(x)
        parts = self.run([self.proto("Split", x, outputs=2, axis=rank - 1, split=[self.extent(x, -1) // 2] * 2)])
        parts = [self.node("Reshape", part, self.constant([0] * (rank - 1) + [-1, width])) for part in parts]
        perm = self.perm(parts[0])
        return self.node("Sub", *(self.node("Transpose", part, perm=perm) for part in parts))

    def step_sequence(self, x):
        if self.either(True, False):
            self.require_alike(items := [x, self.either(self.step_unary(x), self.pick())])
            made = self.proto("SequenceConstruct", *items)
        else:
            made = self.proto("SplitToSequence", x, axis=self.axis(x), keepdims=self.either(0, 1))
        if self.either(True, False):
            read = self.proto("SequenceAt", *made.output, self.constant(self.either(0, 1, -1)))
        else:
            read = self.proto("ConcatFromSequence", *made.output, axis=self.axis(x), new_axis=self.either(0, 1))
        return self.run([made, read])[0]

    def step_reductions(self, x):
        op_type, keepdims = self.either("ReduceSum", "ReduceMean", "ReduceMax"), self.either(0, 1)
        for _ in range(self.either(1, 2)):
            x = self.node(op_type, x, axes=[axis := self.axis(x) % self.rank(x)], keepdims=keepdims)
        x = self.maybe(self.step_gather, x)
        return self.node(self.either("Squeeze", "Unsqueeze"), x, axes=[axis])

    def step_pad(self, x):
        self.axis(x)
        pads = [self.either(0, 1, 2) if axis >= min(2, self.rank(x) - 1) else 0 for axis in [*range(self.rank(x))] * 2]
        fill = {"constant_value" if self.opset >= 11 else "value": self.either(None, None, 0.0, 1.0)}
        return self.node("Pad", x, pads=pads, mode=self.either("constant", "constant", "edge"), **fill)

    def step_convolution(self, x):
        channels, spatial = self.extent(x, 1), self.rank(x) - 2
        if spatial < 1:
            raise Rejected
        x, op_type, taps = self.maybe(self.step_pad, x), self.either("Conv", "Conv", "ConvTranspose"), self.either(1, 3)
        window = {"pads": [self.either(0, taps // 2)] * 2 * spatial, "strides": [self.either(1, 1, 2)] * spatial}
        x, group = self.maybe(self.step_channel_scale, x), self.either(1, 1, channels)

        def layer():
            weight = self.weight(channels, channels // group, *[taps] * spatial)
            return self.node(op_type, x, weight, *[self.weight(channels)] * self.either(0, 1), group=group, **window)

        y = self.maybe(self.step_channel_scale, self.maybe(self.step_batch_normalization, layer()))
        return self.maybe(lambda y: self.node("Mul", self.step_unary(y), layer()), y)

    def step_pool(self, x):
        spatial, op_type = self.rank(x) - 2, self.either("MaxPool", "AveragePool")
        if spatial < 1:
            raise Rejected
        return self.node(op_type, self.maybe(self.step_pad, x), kernel_shape=[self.either(1, 2)] * spatial)

    def step_channel_scale(self, x):
        shape = [self.extent(x, 1), *[1] * self.either(self.rank(x) - 2, self.rank(x) - 2, 0)]
        return self.node(self.either("Mul", "Add", "Sub"), x, self.weight(*shape))

    def step_batch_normalization(self, x):
        channels = self.extent(x, 1)
        variance = self.number(np.linspace(1, 2, channels))
        return self.node("BatchNormalization", x, *(self.weight(channels) for _ in range(3)), variance, epsilon=0.01)

    def step_linear(self, x):
        x, width = self.maybe(self.step_scale, x), self.extent(x, -1)
        shared = self.weight(width, width)

        def layer():
            weight = self.either(shared, self.weight(width, width), self.weight(width, width))
            if self.rank(x) == 2 and self.either(True, False):
                scales = {"alpha": self.either(1.0, 0.5), "beta": self.either(1.0, 2.0), "transB": self.either(0, 1)}
                return self.node("Gemm", x, weight, self.weight(*self.either((width,), (1, 1))), **scales)
            return self.maybe(self.step_scale, self.node("MatMul", x, weight))

        return self.maybe(lambda y: self.node("Mul", self.step_unary(y), layer()), self.maybe(self.step_scale, layer()))

    def step_norm(self, x):
        axes = [self.either(-1, -1, self.axis(x)) % max(self.rank(x), 1)]
        x = self.maybe(lambda x: self.node("Sub", x, self.node("ReduceMean", x, axes=axes)), x)
        square = self.either(self.node("Mul", x, x), self.node("Pow", x, self.number(2)))
        spread = self.node("Sqrt", self.node("Add", self.node("ReduceMean", square, axes=axes), self.number(1)))
        normal = self.either(self.node("Div", x, spread), self.node("Mul", x, self.node("Reciprocal", spread)))
        return self.maybe(self.step_scale, self.maybe(self.step_scale, normal))

    def step_activation(self, x):
        gated = self.either(x, x, x, self.pick())
        if self.either(True, False):
            return self.node("Mul", gated, self.node("Sigmoid", x))
        error = self.node("Erf", self.node("Div", x, self.number(self.either(math.sqrt(2), math.sqrt(2), 1.5))))
        return self.node("Mul", self.node("Mul", gated, self.node("Add", error, self.number(1))), self.number(0.5))

    def step_longhand_softmax(self, x):
        axes = [self.axis(x) % self.rank(x)]
        powers = self.node("Exp", self.maybe(lambda x: self.node("Sub", x, self.node("ReduceMax", x, axes=axes)), x))
        return self.node("Div", powers, self.node("ReduceSum", powers, axes=self.either(axes, axes, [0])))

    def step_attention(self, x):
        # ONNX Runtime's Attention refuses an empty batch or sequence, which the rules that raise it accept.
        if self.rank(x) != 3 or not all(array.size for array in self.arrays[x]):
            raise Rejected
        width = self.extent(x, -1)

        def heads(perm):
            projected = self.node("MatMul", x, self.weight(width, 8))
            return self.node("Transpose", self.node("Reshape", projected, self.constant([0, 0, 2, 4])), perm=perm)

        scores = self.node("Mul", self.node("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), self.number(0.125))
        weights = self.node("Softmax", self.maybe(self.step_scale, scores), axis=self.either(3, 3, 2))
        mixed = self.node("Transpose", self.node("MatMul", weights, heads([0, 2, 1, 3])), perm=[0, 2, 1, 3])
        return self.node("Reshape", mixed, self.constant([0, 0, 8]))

    def subgraph(self, inputs, start, results):
        """A few steps from `start`, which may read any outer value. `results` turns the last into the outputs."""
        if self.depth == 2:
            raise Rejected
        outer = self.nodes, self.pool
        self.nodes, self.pool, self.depth = [], [*self.pool, start], self.depth + 1
        try:
            self.grow(self.either(1, 2, 3))
            outputs = [self.node("Identity", each) for each in results(self.pool[-1])]
            graph = helper.make_graph(self.nodes, "body", [*map(self.ranked, inputs)], [*map(self.ranked, outputs)])
        finally:
            local = [*inputs, *(name for node in self.nodes for name in node.output)]
            (self.nodes, self.pool), self.depth = outer, self.depth - 1
        self.arrays.update({name: [] for name in local})
        return graph

    def ranked(self, x):
        return self.declared(x, [None] * self.rank(x))

    def step_if(self, x):
        dynamic = self.node("Greater", self.node("Cast", self.dimension(x), to=1), self.constant(2, np.float32))
        branches = {name: self.subgraph([], x, lambda last: [last]) for name in ("then_branch", "else_branch")}
        if len({len(branch.output[0].type.tensor_type.shape.dim) for branch in branches.values()}) > 1:
            raise Rejected
        return self.node("If", self.either(dynamic, self.constant(self.either(True, False), bool)), **branches)

    def carried(self, state, last):
        """The state for the next turn. It keeps its shape, and stays small."""
        total = self.node("ReduceSum", self.node("Abs", last), keepdims=0)
        return self.node("Sub", self.node("Div", total, self.node("Add", total, self.number(1))), state)

    def step_loop(self, x):
        turns = self.either(
            self.constant(0), self.constant(2), self.node("Gather", self.dimension(x), self.constant(0))
        )
        turn, going, state = (self.define(each) for each in ([0] * 3, [True] * 3, self.arrays[x]))
        start = self.either(state, self.pick())
        body = self.subgraph([turn, going, state], start, lambda last: [going, self.carried(state, last)])
        return self.node("Loop", turns, self.constant(True, bool), x, body=body)

    def step_scan(self, x):
        rows = self.pick()
        if self.opset < 9 or not self.rank(rows) or not all(len(array) for array in self.arrays[rows]):
            raise Rejected
        state, row = self.define(self.arrays[x]), self.define([array[0] for array in self.arrays[rows]])
        start = self.either(state, row, self.pick())
        body = self.subgraph([state, row], start, lambda last: [self.carried(state, last), last])
        return self.node("Scan", x, rows, outputs=2, body=body, num_scan_inputs=1)
