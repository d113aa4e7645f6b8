"""A converted model is held to the results of the original on ONNX Runtime's CPU provider."""

import itertools

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
from onnxruntime.capi._pybind_state import get_all_opkernel_def

from hexopt.graph.load import load
from hexopt.graph.save import to_proto
from hexopt.passes.opset import ConversionError, convert_opset
from hexopt.passes.opset.adapters import ADAPTERS, FLATTENING_OPS
from hexopt.passes.opset.convert import KERNEL_ENDS, NEWEST_OPSET, OLDEST_OPSET

REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
IMAGE = "float[2,4,5,7] x"
SCALES = ["1, 1, 2, 3", "1, 1, 1.7, 2.5", "1, 1, 0.6, 0.45", "1, 1, 0.7, 1.5"]
WINDOWS = [
    "kernel_shape=[2,3], strides=[2,3], pads=[1,1,1,1], ceil_mode=1",
    "kernel_shape=[3,2], strides=[2,2], ceil_mode=1",
    "kernel_shape=[3,3], strides=[3,2], pads=[0,1,2,1], ceil_mode=1",
    'kernel_shape=[2,3], strides=[2,2], auto_pad="SAME_LOWER"',
    'kernel_shape=[2,2], strides=[3,3], auto_pad="VALID", ceil_mode=1',
]
CHANNELS = "s = Constant<value = float[4] {1, 2, 3, 4}>()"

# The opset, the inputs, and a body that computes y.
CASES = [
    *((7, IMAGE, f"y = Reduce{name}{axes}(x)") for name in REDUCTIONS for axes in ("", "<axes=[1,3], keepdims=0>")),
    *((7, IMAGE, f"y = {op}{axis}(x)") for op in FLATTENING_OPS for axis in ("", "<axis=0>", "<axis=3>")),
    (11, IMAGE, "y = Softmax<axis=-2>(x)"),
    (7, "float[2,1,3,1] x", "a = Squeeze<axes=[1]>(x) b = Squeeze(a) y = Unsqueeze<axes=[0,3]>(b)"),
    (7, IMAGE, "y = Slice<starts=[1,-3], ends=[9,-1], axes=[1,3]>(x)"),
    (7, IMAGE, "y = Slice<starts=[1], ends=[2]>(x)"),
    (7, IMAGE, "a, y = Split<axis=1>(x)"),
    (7, IMAGE, "a, y = Split<axis=2, split=[2,3]>(x)"),
    (7, IMAGE, "y, i = TopK<k=3>(x)"),
    (7, IMAGE, "a = Clip<min=0.3>(x) b = Clip<max=0.9>(a) y = Clip(b)"),
    (7, "float16[9] x", "y = Clip<min=0.5, max=1e30>(x)"),
    (7, IMAGE, "y = Pad<pads=[0,0,1,-1,0,0,2,1], value=1.5>(x)"),
    (7, IMAGE, 'y = Pad<pads=[0,0,1,1,0,0,2,1], mode="reflect">(x)'),
    (7, IMAGE, "y, mask = Dropout<ratio=0.3>(x)"),
    (10, "float16[9] x", "y = Dropout(x)"),
    (7, IMAGE, f"{CHANNELS} y = BatchNormalization<spatial=1>(x, s, s, s, s)"),
    (11, IMAGE, "s = Constant<value = float[7] {1,2,3,4,5,6,7}>() y = LayerNormalization(x, s)"),
    (9, "float[2,2] x", "i = Constant<value = int64[2,2] {1,0,0,1}>() y = Scatter<axis=1>(x, i, x)"),
    (
        9,
        "float[2] x",
        "i = Constant<value = int64[3] {1,0,5}>() d = Constant<value = int64 {3}>() y = OneHot(i, d, x)",
    ),
    *((7, IMAGE, f'y = Upsample<mode="{mode}", scales=[1.0,1.0,1.7,3.0]>(x)') for mode in ("nearest", "linear")),
    *(
        (10, IMAGE, f'c = Constant<value = float[4] {{{scales}}}>() s = Abs(c) y = Resize<mode="{mode}">(x, {operand})')
        for scales, mode, operand in itertools.product(SCALES, ("nearest", "linear"), "cs")
    ),
    (
        11,
        IMAGE,
        "e = Constant<value = float[0] {}>() n = Constant<value = int64[4] {2,4,3,9}>() y = Resize(x, e, e, n)",
    ),
    *(
        (16, f"{IMAGE}, float[2,3,3,2] grid", f"y = GridSample{mode}(x, grid)")
        for mode in ("", '<mode="bilinear">', '<mode="bicubic">', '<mode="nearest">')
    ),
    *((17, "float[2,4,8,1] x", f"y = DFT{axis}(x)") for axis in ("", "<axis=2, onesided=1>")),
    *(
        (10, IMAGE, f"y = {op} {window}>(x)")
        for op in ("MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1,")
        for window in WINDOWS
    ),
    (7, IMAGE, "y = LpPool<kernel_shape=[2,3], strides=[2,2], pads=[1,1,1,1], p=3>(x)"),
    (7, f"{IMAGE}, float[4,2,3,3] w", "y = ConvTranspose<strides=[2,2], output_shape=[10,14]>(x, w)"),
    (7, f"{IMAGE}, float[4,2,3,3] w", 'y = ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(x, w)'),
    (
        11,
        f"{IMAGE}, bool flag",
        """converted_0 = Neg(x)
        y = If(flag) <
            then_branch = t () => (float[2,4,5,7] a) { r = ReduceMax<axes=[1]>(x) s = Sub(x, r) a = Softmax(s) },
            else_branch = e () => (float[2,4,5,7] b) { b = Softmax<axis=3>(converted_0) }>""",
    ),
]
ROI_ALIGN = "i = Constant<value = int64[3] {0,1,1}>() y = RoiAlign<output_height=2, spatial_scale=4.0>(x, rois, i)"


def parse(opset, inputs, body, rest=""):
    header = f'<ir_version: 8, opset_import: ["" : {opset}, "com.microsoft" : 1, "local" : 1]>'
    return onnx.parser.parse_model(f"{header} g ({inputs}) => (y) {{ {body} }} {rest}")


def run(proto):
    rng = np.random.default_rng(0)
    feed = {
        value.name: rng.uniform(0.1, 1, value.shape.numpy()).astype(value.dtype.numpy())
        for value in ir.from_proto(proto).graph.inputs
    }
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"]).run(None, feed)[0]


def converted(proto, version):
    model = convert_opset(load(proto), version)
    assert model.opset_imports[""] == version
    np.testing.assert_allclose(run(to_proto(model)), run(proto), rtol=1e-5, atol=1e-7, strict=True)
    return model


def op_types(model):
    return [node.op_type for node in model.graph if node.op_type != "Constant"]


@pytest.mark.parametrize(("opset", "inputs", "body"), CASES, ids=[" ".join(case[2].split()) for case in CASES])
def test_results_stay_the_same(opset, inputs, body):
    for version in (version for version in (11, 13, 19, 23, NEWEST_OPSET) if version > opset):
        proto = to_proto(converted(parse(opset, inputs, body), version))
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = proto.ir_version, {"": version}
        for node in proto.graph.node:
            if node.op_type not in ("If", "LayerNormalization"):  # need their scope, and ONNX Runtime's schemas
                onnx.checker.check_node(node, context)


def test_roi_align():
    converted(parse(10, f"{IMAGE}, float[3,4] rois", ROI_ALIGN), 21)


def test_softmax_on_the_last_axis_stays_one_node():
    proto = parse(11, IMAGE, "s = Shape(x) r = Reshape(x, s) y = Softmax<axis=3>(r)")
    assert op_types(converted(proto, 23)) == ["Shape", "Reshape", "Softmax"]


def test_softmax_of_an_empty_tensor():
    converted(parse(11, "float[2,3,0] x", "y = Softmax(x)"), 23)


def test_a_stale_rank_is_not_believed():
    proto = parse(11, IMAGE, "t = com.microsoft.Gelu(x) y = Softmax(t)")
    proto.graph.value_info.append(onnx.helper.make_tensor_value_info("t", onnx.TensorProto.FLOAT, [2, 140]))
    assert "Flatten" in op_types(convert_opset(load(proto), 23))


def test_operands_of_unknown_type():
    proto = parse(9, IMAGE, "t = com.microsoft.Gelu(x) y = Clip<min=0.3>(t)")
    assert op_types(converted(proto, 23)) == ["Gelu", "CastLike", "Clip"]
    with pytest.raises(ConversionError, match="type of its input is unknown"):
        convert_opset(load(proto), 13)


def test_functions_are_inlined():
    function = """
        <domain: "local", opset_import: ["" : 11]>
        Total <axes: ints = [2]> (a) => (b) { b = ReduceSum<axes: ints = @axes>(a) }"""
    model = converted(parse(11, IMAGE, "t = local.Total(x) y = local.Total<axes=[1]>(t)", function), 23)
    assert op_types(model) == ["ReduceSum", "ReduceSum"]
    assert not model.functions


def test_the_rest_is_kept_and_weights_are_not_read():
    model = load(parse(11, "float[N,512] x", "t = Add(x, x) y = ReduceMean<axes=[1]>(t)"))
    weight = ir.LazyTensor(lambda: pytest.fail("a weight was read"), ir.DataType.FLOAT, ir.Shape([512]))
    model.graph.register_initializer(value := ir.val("w", const_value=weight))
    model.graph[0].replace_input_with(1, value)
    for holder in (model, model.graph, model.graph[1]):
        holder.doc_string, holder.metadata_props["key"] = "about", "value"
    before = str(model)
    result = convert_opset(model, 23)
    assert str(model) == before
    for holder in (result, result.graph, result.graph[-1]):
        assert (holder.doc_string, holder.metadata_props) == ("about", {"key": "value"})
    assert str(result.graph.inputs[0]) == str(model.graph.inputs[0])
    assert (result.ir_version, result.opset_imports["com.microsoft"]) == (11, 1)


@pytest.mark.parametrize(
    ("opset", "version", "body", "reason"),
    [
        (18, 17, "y = Neg(x)", "only raises"),
        (6, 23, "y = Neg(x)", "converts from 7"),
        (18, NEWEST_OPSET + 1, "y = Neg(x)", "converts from 7"),
        (9, 23, "y = Affine(x)", "no such operator"),
        (15, 23, "y = RandomNormalLike(x)", "cannot run it from opset 22"),
        (15, 23, "y = Bernoulli(x)", "cannot run it from opset 22"),
        (10, 23, "t, y = Dropout(x)", "mask is used"),
        (7, 23, "y = BatchNormalization<spatial=0>(x, x, x, x, x)", "spatial=0"),
        (9, 23, "y, a, b, c, d = BatchNormalization(x, x, x, x, x)", "training outputs"),
        (11, 23, 'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn">(x, x, x)', "ends at opset 12"),
        (18, 23, "y = GroupNormalization<num_groups=2>(x, x, x)", "scale per group"),
    ],
)
def test_refusals(opset, version, body, reason):
    model = load(parse(opset, IMAGE, body))
    before = str(model)
    with pytest.raises(ConversionError, match=f"cannot convert to opset {version}: .*{reason}"):
        convert_opset(model, version)
    assert str(model) == before


def revisions():
    """Each operator's schema before and after each change that a conversion can cross."""
    schemas = [schema for schema in onnx.defs.get_all_schemas_with_history() if schema.domain == ""]
    for old, new in itertools.pairwise(sorted(schemas, key=lambda schema: (schema.name, schema.since_version))):
        if old.name == new.name and OLDEST_OPSET < new.since_version <= NEWEST_OPSET:
            yield old, new


def test_every_incompatible_signature_has_an_adapter():
    def defaults(schema):
        return {(name, str(attribute.default_value)) for name, attribute in schema.attributes.items()}

    for old, new in revisions():
        fits = defaults(old) <= defaults(new) and new.min_input <= old.min_input and old.max_output <= new.max_output
        if new.deprecated or not fits:
            assert new.name in (*ADAPTERS.get(new.since_version, ()), *FLATTENING_OPS), new.since_version


def test_kernel_ends_covers_onnx_runtimes_registry():
    kernels = [kernel for kernel in get_all_opkernel_def() if kernel.provider == "CPUExecutionProvider"]

    def has_kernel(schema):
        ranges = [kernel.version_range for kernel in kernels if (kernel.domain, kernel.op_name) == ("", schema.name)]
        # A range with no end matches only the revision that it starts at.
        return any(
            first == schema.since_version or first < schema.since_version <= last < 2**31 - 1 for first, last in ranges
        )

    lost = {
        new.name: new.since_version
        for old, new in revisions()
        if has_kernel(old) and not has_kernel(new) and not new.deprecated
    }
    assert lost.items() <= KERNEL_ENDS.items()
    assert "RandomNormal" in lost
