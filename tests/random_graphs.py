"""Seeded random models with dynamic and empty dimensions, shared values and computed shapes."""

import random

import numpy as np
import onnx
from onnx import helper

from tests import harness

_LARGEST_TENSOR = 20_000
_LARGEST_ELEMENT = 1e3


class Rejected(Exception):
    """The step does not fit the opset, the type, or the shapes of every feed."""


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _reads(nodes):
    """The names that these nodes and their subgraphs read."""
    inner = [_reads(each.g.node) for node in nodes for each in node.attribute if each.HasField("g")]
    return {name for node in nodes for name in node.input}.union(*inner) - {""}


class RandomGraph:
    """Grows a graph step by step. ONNX Runtime runs each node at once on every feed, and may refuse it."""

    SIZES = ({"A": 2, "B": 8}, {"A": 1, "B": 1}, {"A": 5, "B": 3}, {"A": 4, "B": 4}, {"A": 0, "B": 2})
    SHAPES = (["A", "B"], ["A", "B", 8], ["B", 8], ["A", 4, "B"], ["A", 1, 8], [8], ["B"], ["A", 4, 4, "B"], [4, 8])

    def __init__(self, seed, steps=14, opset=23, dtype=np.float32):
        self.random, self.opset, self.dtype = random.Random(seed), opset, dtype
        self.nodes, self.weights, self.arrays = [], [], {}
        self.sizes = self.random.sample(self.SIZES, 3)
        self.inputs = [self._input(f"x{number}") for number in range(3)]
        self.pool = [value.name for value in self.inputs]
        self.grow(steps)

    def grow(self, steps):
        names, goal = [name for name in dir(self) if name.startswith("step_")], len(self.pool) + steps
        while len(self.pool) < goal:
            step, nodes, values = getattr(self, self.random.choice(names)), len(self.nodes), len(self.pool)
            try:
                self.pool.append(step(self.pool[-1] if self.random.random() < 0.7 else self.pick()))
            except Rejected:
                del self.nodes[nodes:], self.pool[values:]

    def model(self):
        computed = [name for node in self.nodes for name in node.output if self.arrays[name]]
        read = _reads(self.nodes)
        ends = [name for name in self.pool[len(self.inputs) :] if name not in read]
        names = dict.fromkeys([*ends, *self.random.sample(computed, 2)])
        outputs = [self.declared(name, [None] * self.rank(name)) for name in names]
        return self._model(self.nodes, self.inputs, outputs, [each for each in self.weights if each.name in read])

    def feeds(self):
        return [{value.name: self.arrays[value.name][n] for value in self.inputs} for n in range(len(self.sizes))]

    def _model(self, nodes, inputs, outputs, weights=()):
        graph = helper.make_graph(nodes, "random", inputs, outputs, weights)
        return helper.make_model(graph, ir_version=11, opset_imports=[helper.make_opsetid("", self.opset)])

    def _input(self, name):
        shape = self.random.choice(self.SHAPES)
        concrete = ([sizes.get(extent, extent) for extent in shape] for sizes in self.sizes)
        self.arrays[name] = [harness.random(*each, dtype=self.dtype, seed=len(self.arrays)) for each in concrete]
        return self.declared(name, shape)

    def declared(self, x, shape=None):
        return helper.make_tensor_value_info(x, element_type(self.arrays[x][0].dtype), shape)

    def pick(self):
        return self.random.choice(self.pool)

    def either(self, *options):
        return self.random.choice(options)

    def maybe(self, step, x):
        return step(x) if self.either(True, False) else x

    def shape(self, x):
        """In the first feed. A step that takes a dynamic size for a fixed one is rejected by another feed."""
        return self.arrays[x][0].shape

    def rank(self, x):
        return len(self.shape(x))

    def axis(self, x):
        if not self.rank(x):
            raise Rejected
        return self.random.randrange(-self.rank(x) if self.opset >= 11 else 0, self.rank(x))

    def extent(self, x, axis):
        """The length of an axis, which must be the same in every feed, and not 0."""
        lengths = {array.shape[axis] for array in self.arrays[x] if -array.ndim <= axis < array.ndim}
        if len(lengths) != 1 or 0 in lengths:
            raise Rejected
        return lengths.pop()

    def define(self, arrays):
        """A new name for a value, given as it is in each feed."""
        self.arrays[name := f"v{len(self.arrays)}"] = [np.asarray(array) for array in arrays]
        return name

    def constant(self, contents, dtype=np.int64):
        name = self.define([np.asarray(contents, dtype)] * len(self.sizes))
        self.weights.append(onnx.numpy_helper.from_array(self.arrays[name][0], name))
        return name

    def number(self, contents):
        return self.constant(contents, self.dtype)

    def weight(self, *shape):
        return self.number(harness.random(*shape, dtype=self.dtype, seed=len(self.arrays)))

    def node(self, op_type, *inputs, outputs=1, **parameters):
        """One of the node's results, at random."""
        if op_type in ("Gemm", "MatMul") and any(array.shape[-1:] == (0,) for array in self.arrays[inputs[0]]):
            raise Rejected  # ONNX Runtime may leave a sum of no products unwritten
        if op_type == "Concat":
            self.require_alike(inputs, parameters["axis"])
        return self.random.choice(self.run([self.proto(op_type, *inputs, outputs=outputs, **parameters)]))

    def require_alike(self, operands, axis=None):
        """They may differ along `axis` only. ONNX Runtime does not check an empty one, and leaves a gap for it."""
        for arrays in zip(*(self.arrays[x] for x in operands), strict=True):
            shapes = {tuple(None if axis in (at, at - a.ndim) else n for at, n in enumerate(a.shape)) for a in arrays}
            if len(shapes) > 1:
                raise Rejected

    def proto(self, op_type, *inputs, outputs=1, **parameters):
        """A parameter that the opset takes as an input becomes a constant."""
        if not onnx.defs.has(op_type, self.opset):
            raise Rejected
        operands = dict(enumerate(inputs))
        for position, formal in enumerate(onnx.defs.get_schema(op_type, self.opset).inputs):
            if (given := parameters.pop(formal.name, None)) is not None:
                operands[position] = self.number(given) if isinstance(given, float) else self.constant(given)
        names = [self.define([]) for _ in range(outputs)]
        inputs = [operands.get(position, "") for position in range(max(operands, default=-1) + 1)]
        return helper.make_node(op_type, inputs, names, **parameters)

    def run(self, nodes):
        """Adds the nodes if they can run, and returns the results of the last."""
        given = [name for name in sorted(_reads(nodes)) if self.arrays[name]]
        inputs = [self.declared(name, [None] * self.rank(name)) for name in given]
        model = self._model(nodes, inputs, map(helper.make_empty_tensor_value_info, nodes[-1].output))
        try:
            session = harness.cpu_session(model)
            runs = [session.run(None, {x: self.arrays[x][n] for x in given}) for n in range(len(self.sizes))]
        except Exception:
            raise Rejected from None
        for name, arrays in zip(nodes[-1].output, zip(*runs, strict=True), strict=True):
            tame = all(a.size <= _LARGEST_TENSOR and (abs(a * 1.0) < _LARGEST_ELEMENT).all() for a in arrays)
            if not tame or len({a.ndim for a in arrays}) > 1 or arrays[0].ndim > 5:
                raise Rejected
            self.arrays[name] = arrays
        self.nodes += nodes
        return list(nodes[-1].output)

    def dimension(self, x):
        axis = self.axis(x) % self.rank(x)
        if self.opset >= 15:
            return self.node("Shape", x, start=axis, end=axis + 1)
        return self.node("Gather", self.node("Shape", x), self.constant([axis]))

    def size(self, x):
        match self.random.randrange(6):
            case 0 | 1:
                return self.dimension(x)
            case 2:
                return self.dimension(self.pick())
            case 3:
                return self.node(self.random.choice(["Add", "Sub", "Mul", "Min"]), self.dimension(x), self.size(x))
            case 4:
                return self.node("Div", self.size(x), self.constant([2]))
        return self.constant([self.random.choice([-1, -1, 0, 1, 2, 4])])

    def step_unary(self, x):
        return self.node(self.random.choice(["Tanh", "Neg", "Relu", "Sigmoid", "Abs", "Identity", "Erf"]), x)

    def step_binary(self, x):
        return self.node(self.random.choice(["Add", "Sub", "Mul", "Max"]), *self.random.sample([x, self.pick()], 2))

    def step_scale(self, x):
        shape = self.random.choice([(), (1,), self.shape(x)[-1:]])
        return self.node(self.random.choice(["Add", "Mul"]), x, self.weight(*shape))

    def step_where(self, x):
        return self.node("Where", self.node("Less", self.pool[0], self.weight()), x, self.pick())

    def step_size_as_data(self, x):
        return self.node("Add", x, self.node("Cast", self.size(x), to=element_type(self.dtype)))

    def step_transpose(self, x):
        self.axis(x)
        return self.node("Transpose", x, perm=self.random.sample(range(self.rank(x)), self.rank(x)))

    def step_reshape(self, x):
        sizes = [self.size(x) for _ in range(self.random.randrange(4))]
        sizes.insert(self.random.randint(0, len(sizes)), self.random.choice([self.constant([-1]), self.size(x)]))
        target = self.node("Concat", *sizes, axis=0)
        if min(array.min() for array in self.arrays[target]) < -1:
            raise Rejected
        return self.node("Reshape", x, target)

    def step_flatten(self, x):
        return self.node("Flatten", x, axis=self.axis(x))

    def step_expand(self, x):
        x = self.node("Unsqueeze", x, axes=[self.axis(x)])
        sizes = [self.random.choice([self.constant([1]), self.size(x)]) for _ in range(self.rank(x))]
        return self.node("Expand", x, self.node("Concat", *sizes, axis=0))

    def step_slice(self, x):
        start, end = (self.random.choice([self.size(x), self.constant([far])]) for far in (-99, 2**62))
        step = self.random.choice([1, 1, 1, 2, 3])
        if self.random.random() < 0.3:
            start, end, step = self.constant([-1]), start, -step
        return self.node("Slice", x, start, end, self.constant([self.axis(x)]), self.constant([step]))

    def step_concat(self, x):
        return self.node("Concat", x, self.pick(), *[x] * self.random.randrange(2), axis=self.axis(x))

    def step_split(self, x):
        return self.node("Split", x, outputs=2, num_outputs=2 if self.opset >= 18 else None, axis=self.axis(x))

    def step_gather(self, x):
        indices = self.random.choice([0, -1, [1, 0, -1], [[0], [-2]]])
        return self.node("Gather", x, self.constant(indices), axis=self.axis(x))

    def step_reduce(self, x):
        axes = {self.axis(x) % self.rank(x) for _ in range(self.random.randint(1, 2))}
        op_type = self.random.choice(["ReduceSum", "ReduceMean", "ReduceMax"])
        reduced = self.node(op_type, x, axes=sorted(axes), keepdims=self.random.randrange(2))
        return self.node("Sub", x, reduced) if self.random.random() < 0.5 else reduced

    def step_softmax(self, x):
        return self.node("Softmax", x, axis=self.axis(x))

    def step_matmul(self, x):
        self.axis(x)
        weight = self.weight(self.shape(x)[-1], self.random.choice([1, 3, 8]))
        return self.node("MatMul", x, self.random.choice([weight, self.pick()]))
