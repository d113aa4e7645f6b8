"""Seeded random models with dynamic dimensions, shared values and computed shapes."""

import random
import warnings

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from tests import harness

OPSET = 23
_LARGEST_TENSOR = 20_000


class _Rejected(Exception):
    """The step does not fit the shapes of every feed."""


class RandomGraph:
    """Grows a graph step by step. Each node is run at once on every feed, and dropped if one of them fails."""

    def __init__(self, seed, steps=14):
        self.random = random.Random(seed)
        self.nodes, self.weights, self.arrays = [], [], {}
        sizes = [{"A": 2, "B": 8}, {"A": 1, "B": 1}, {"A": 5, "B": 3}, {"A": 4, "B": 4}, {"A": 0, "B": 2}]
        self.sizes = self.random.sample(sizes, 3)
        self.inputs = [self._input(f"x{number}") for number in range(3)]
        self.pool = [value.name for value in self.inputs]
        while len(self.pool) < len(self.inputs) + steps:
            step = getattr(self, self.random.choice([name for name in dir(self) if name.startswith("step_")]))
            try:
                self.pool.append(step(self.pool[-1] if self.random.random() < 0.7 else self.pick()))
            except _Rejected:
                continue

    def model(self):
        names = dict.fromkeys([self.pool[-1], *self.random.sample(self.pool[len(self.inputs) :], 2)])
        outputs = [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [None] * self.rank(n)) for n in names]
        graph = helper.make_graph(self.nodes, "random", self.inputs, outputs, self.weights)
        return helper.make_model(graph, ir_version=11, opset_imports=[helper.make_opsetid("", OPSET)])

    def feeds(self):
        return [{value.name: self.arrays[value.name][n] for value in self.inputs} for n in range(len(self.sizes))]

    def _input(self, name):
        shape = self.random.choice([["A", "B"], ["A", "B", 8], ["B", 8], ["A", 4, "B"], ["A", 1, 8], [8], ["B"]])
        concrete = ([sizes.get(extent, extent) for extent in shape] for sizes in self.sizes)
        self.arrays[name] = [harness.random(*each, seed=len(self.arrays)) for each in concrete]
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    def pick(self):
        return self.random.choice(self.pool)

    def rank(self, x):
        return self.arrays[x][0].ndim

    def axis(self, x):
        if not self.rank(x):
            raise _Rejected
        return self.random.randrange(-self.rank(x), self.rank(x))

    def constant(self, contents, dtype=np.int64):
        name, array = f"c{len(self.arrays)}", np.asarray(contents, dtype)
        self.weights.append(onnx.numpy_helper.from_array(array, name))
        self.arrays[name] = [array] * len(self.sizes)
        return name

    def weight(self, *shape):
        return self.constant(harness.random(*shape, seed=len(self.arrays)), np.float32)

    def node(self, op_type, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.arrays) + number}" for number in range(outputs)]
        node = helper.make_node(op_type, inputs, names, **attributes)
        try:
            with warnings.catch_warnings(action="ignore"):
                evaluator = ReferenceEvaluator(node, opsets={"": OPSET})
                runs = [evaluator.run(None, {x: self.arrays[x][n] for x in inputs}) for n in range(len(self.sizes))]
        except Exception:
            raise _Rejected from None
        results = [np.asarray(array) for run in runs for array in run]
        if any(a.size > _LARGEST_TENSOR or a.ndim > 5 or not (abs(a * 1.0) < 1e3).all() for a in results):
            raise _Rejected
        self.nodes.append(node)
        self.arrays.update(zip(names, zip(*runs, strict=True), strict=True))
        return self.random.choice(names)

    def dimension(self, x):
        axis = self.axis(x) % self.rank(x)
        return self.node("Shape", x, start=axis, end=axis + 1)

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
        shape = self.random.choice([(), (1,), self.arrays[x][0].shape[-1:]])
        return self.node(self.random.choice(["Add", "Mul"]), x, self.weight(*shape))

    def step_where(self, x):
        return self.node("Where", self.node("Less", self.pool[0], self.weight()), x, self.pick())

    def step_size_as_data(self, x):
        return self.node("Add", x, self.node("Cast", self.size(x), to=onnx.TensorProto.FLOAT))

    def step_transpose(self, x):
        self.axis(x)
        return self.node("Transpose", x, perm=self.random.sample(range(self.rank(x)), self.rank(x)))

    def step_reshape(self, x):
        sizes = [self.size(x) for _ in range(self.random.randrange(4))]
        sizes.insert(self.random.randint(0, len(sizes)), self.random.choice([self.constant([-1]), self.size(x)]))
        target = self.node("Concat", *sizes, axis=0)
        if min(array.min() for array in self.arrays[target]) < -1:
            raise _Rejected
        return self.node("Reshape", x, target)

    def step_flatten(self, x):
        return self.node("Flatten", x, axis=self.axis(x))

    def step_expand(self, x):
        x = self.node("Unsqueeze", x, self.constant([self.axis(x)]))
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
        return self.node("Split", x, outputs=2, num_outputs=2, axis=self.axis(x))

    def step_gather(self, x):
        indices = self.random.choice([0, -1, [1, 0, -1], [[0], [-2]]])
        return self.node("Gather", x, self.constant(indices), axis=self.axis(x))

    def step_reduce(self, x):
        axes = {self.axis(x) % self.rank(x) for _ in range(self.random.randint(1, 2))}
        op_type = self.random.choice(["ReduceSum", "ReduceMean", "ReduceMax"])
        reduced = self.node(op_type, x, self.constant(sorted(axes)), keepdims=self.random.randrange(2))
        return self.node("Sub", x, reduced) if self.random.random() < 0.5 else reduced

    def step_softmax(self, x):
        return self.node("Softmax", x, axis=self.axis(x))

    def step_matmul(self, x):
        self.axis(x)
        weight = self.weight(self.arrays[x][0].shape[-1], self.random.choice([1, 3, 8]))
        return self.node("MatMul", x, self.random.choice([weight, self.pick()]))
