"""A toy compiler in place of hexopt's, so that the bridge's tests decide exactly what a plan holds.

It runs four standard operators on float32, one launch each, with its intermediate values in the pool.
"""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

import hexopt.provider
from hexopt.ep.placement.partition import Partition, Wiring
from hexopt.ep.placement.placing import Placement
from hexopt.ep.programs.plan import Argument, Code, Launch, Space, Temporary, Variant
from hexopt.ep.programs.shape_program import ShapeProgram

PROVIDER = "HexoptExecutionProvider"
THREADS = 64
INDEX_FAULT = "Gather 'pick': an index is out of range"

# `Neg` reads its first element with a 128-bit load, which fails on a misaligned address.
BODIES = {
    "Neg": "y[i] = -(i == 0 && n >= 4 ? load_four(a).x : a[i]);",
    "Add": "y[i] = a[i] + ((const float*)b)[i % m];",
    "ConstantOfShape": "y[i] = 0;",
    "Gather": "size_t j = ((const size_t*)b)[i]; if (j < m) y[i] = a[j]; else atomicMax(fault, 1u);",
}


def kernel_source(body):
    return f"""
        __device__ float4 load_four(const float* p) {{
            float4 v;
            asm volatile("ld.global.v4.f32 {{%0, %1, %2, %3}}, [%4];"
                         : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "l"(p));
            return v;
        }}
        extern "C" __global__ void toy(float* y, const float* a, const void* b, int n, int m, unsigned* fault) {{
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) {{ {body} }}
        }}"""


def place(model, *_, **__):
    """Runs of neighbours in topological order cannot form a cycle."""
    runs = itertools.groupby(model.graph, lambda node: node.domain == "" and node.op_type in BODIES)
    found = [Partition(Wiring(model.graph), list(nodes)) for is_ours, nodes in runs if is_ours]
    return Placement(found, {node: "it is no toy" for node in model.graph if node.op_type not in BODIES})


@dataclass(frozen=True)
class Plan:
    """In numbers. A launch has its kernel's `Code`, and an argument in the pool its offset."""

    output_shapes: tuple
    pool_bytes: int
    launches: tuple
    faults: tuple = ()

    def variant(self, key):
        """It accepts only this key."""
        pooled = {each for launch in self.launches for each in launch.arguments if each.space is Space.POOL}
        offsets = sorted(each.value for each in pooled)
        spans = itertools.pairwise([*offsets, self.pool_bytes])
        temporaries = tuple(Temporary("t", end - start, 8, 0, len(self.launches)) for start, end in spans)
        places = {each: Argument(Space.POOL, offsets.index(each.value)) for each in pooled}
        launches = tuple(
            replace(launch, kernel=number, arguments=tuple(places.get(each, each) for each in launch.arguments))
            for number, launch in enumerate(self.launches)
        )
        codes = tuple(launch.kernel for launch in self.launches)
        return Variant(ShapeProgram(key, (), (), 0), self.output_shapes, temporaries, codes, launches, self.faults)


class Executable:
    addresses = ()
    planned = []  # noqa: RUF012 - the shapes of every call to `plan`

    def __init__(self, model, device, gpu):
        graph = model.graph
        self.nodes = [(node.op_type, [value.name for value in node.inputs], node.outputs[0].name) for node in graph]
        self.inputs = [value.name for value in graph.inputs]
        self.outputs = [value.name for value in graph.outputs]
        self.weights = {name: device.upload(value.const_value.numpy()) for name, value in graph.initializers.items()}
        self.weight_shapes = {name: tuple(value.shape) for name, value in graph.initializers.items()}
        self.value_inputs = tuple(
            self.inputs.index(operands[0]) for op_type, operands, _ in self.nodes if op_type == "ConstantOfShape"
        )

    def specialize(self, shapes, values):
        key = tuple(word for n, shape in enumerate(shapes) for word in (len(shape), *shape, *values.get(n, ())))
        return self.plan(shapes, values).variant(key)

    def plan(self, input_shapes, values):
        self.planned.append(tuple(input_shapes))
        shapes = dict(zip(self.inputs, input_shapes, strict=True)) | self.weight_shapes
        places = {name: Argument(Space.INPUT, position) for position, name in enumerate(self.inputs)}
        places |= {name: Argument(Space.OUTPUT, position) for position, name in enumerate(self.outputs)}
        places |= {name: Argument(Space.IMMEDIATE, buffer.address) for name, buffer in self.weights.items()}
        launches, pool_bytes = [], 0
        for op_type, operands, result in self.nodes:
            a, b = operands[0], operands[-1]
            if op_type == "ConstantOfShape":
                shapes[result] = values[self.inputs.index(a)]
            else:
                shapes[result] = shapes[b if op_type == "Gather" else a]
            n, m = math.prod(shapes[result]), math.prod(shapes[a if op_type == "Gather" else b])
            if result not in places:
                places[result] = Argument(Space.POOL, pool_bytes)
                pool_bytes += -(-n // 4) * 16
            sizes = Argument(Space.IMMEDIATE, n), Argument(Space.IMMEDIATE, m)
            arguments = (places[result], places[a], places[b], *sizes, Argument(Space.FAULT, 0))
            code = Code(kernel_source(BODIES[op_type]), "toy", 0)
            if n:
                launches.append(Launch(op_type, code, -(-n // THREADS), THREADS, 0, arguments))
        faults = (INDEX_FAULT,) if any(op_type == "Gather" for op_type, *_ in self.nodes) else ()
        return Plan(tuple(shapes[name] for name in self.outputs), pool_bytes, tuple(launches), faults)


def install(set_attribute=setattr):
    hexopt.provider.register()
    set_attribute(hexopt.ep.placement.claims, "place", place)
    set_attribute(hexopt.ep.caching.stored, "is_enabled", False)
    set_attribute(hexopt.ep.replay, "Executable", Executable)
    Executable.planned.clear()


def parse(text, **constants):
    """A graph in ONNX text, with more initializers from arrays."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 23]> {text}')
    model.graph.initializer.extend(ir.serde.serialize_tensor(ir.tensor(a, name=name)) for name, a in constants.items())
    return model


def open_session(model, options=None, **provider_options):
    model = parse(model) if isinstance(model, str) else model
    return ort.InferenceSession(model.SerializeToString(), options, providers=[(PROVIDER, provider_options)])


def ramp(*shape):
    return np.arange(1, math.prod(shape) + 1, dtype=np.float32).reshape(shape)


def on_device(array, device_id=0):
    return ort.OrtValue.ortvalue_from_numpy(array, "cuda", device_id)


def bind(session, device_id=0, **tensors):
    """Each name is an input's or an output's. An output that is not named is left to the session, on the device."""
    binding = session.io_binding()
    for each in session.get_inputs():
        binding.bind_ortvalue_input(each.name, tensors[each.name])
    for each in session.get_outputs():
        if each.name in tensors:
            binding.bind_ortvalue_output(each.name, tensors[each.name])
        else:
            binding.bind_output(each.name, "cuda", device_id)
    return binding


def without_waiting():
    options = ort.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    return options


PICK = "g (float[N] x, int64[M] i) => (float[M] y) { t = Neg(x)  y = Gather(t, i) }"

# y = -2x, through the pool
DOUBLE = "g (float[N] x) => (float[N] y) { t = Neg(x)  y = Add(t, t) }"
