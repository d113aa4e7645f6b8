"""How a node crosses an opset at which its operator's signature or meaning changed.

Every other revision only allows more types, or adds something optional whose default is the old behaviour. Where
the specification and ONNX Runtime's CPU provider disagree on an old operator, an adapter follows the provider.
"""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from hexopt.passes.opset.site import Site

Adapter = Callable[[Site], None]

# By the opset that made the change, then by operator.
ADAPTERS: dict[int, dict[str, Adapter]] = {}

FLATTENING_OPS = ("Softmax", "LogSoftmax", "Hardmax")
FLATTENING_ENDS = 13

_CAST_LIKE_SINCE = 15
_ALLOW_ZERO_SINCE = 14
_ROI_OPTIONAL_SINCE = 13


def adapter(opset: int, *op_types: str) -> Callable[[Adapter], Adapter]:
    def register(function: Adapter) -> Adapter:
        ADAPTERS.setdefault(opset, {}).update(dict.fromkeys(op_types, function))
        return function

    return register


@adapter(13, "ReduceSum", "Squeeze", "Unsqueeze")
@adapter(18, "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")
@adapter(18, "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd")
def axes_become_an_input(site: Site) -> None:
    _integers_to_inputs(site, "axes")


@adapter(10, "Slice")
def slice_bounds_become_inputs(site: Site) -> None:
    _integers_to_inputs(site, "starts", "ends", "axes")


@adapter(13, "Split")
def split_sizes_become_an_input(site: Site) -> None:
    _integers_to_inputs(site, "split")


@adapter(18, "Split")
def equal_split_counts_its_outputs(site: Site) -> None:
    if not any(site.node.inputs[1:]):
        site.node.resize_inputs(1)
        site.set(num_outputs=len(site.node.outputs))


@adapter(10, "TopK")
def k_becomes_an_input(site: Site) -> None:
    _integers_to_inputs(site, "k")


@adapter(11, "Clip")
def clip_bounds_become_inputs(site: Site) -> None:
    for index, name in enumerate(("min", "max"), start=1):
        if (bound := site.take(name)) is not None:
            site.set_input(index, _scalar_like_data(site, bound))


@adapter(19, "Relu")
def long_relu_becomes_a_maximum(site: Site) -> None:
    """ONNX Runtime has no kernel for int64, and runs the operator's own definition only at opset 18."""
    if site.inferred(0).dtype == ir.DataType.INT64:
        site.become("Max", site.input(0), site.constant(0, np.int64))


@adapter(11, "Pad")
def padding_becomes_inputs(site: Site) -> None:
    _integers_to_inputs(site, "pads")
    if fill := site.take("value"):
        site.set_input(2, _scalar_like_data(site, fill))


@adapter(20, "DFT")
def dft_axis_becomes_an_input(site: Site) -> None:
    """The default changed too, from 1 to -2."""
    site.set_input(2, site.constant(site.take("axis", 1), np.int64))


@adapter(11, "Scatter")
def scatter_is_renamed(site: Site) -> None:
    site.node.op_type = "ScatterElements"


@adapter(20, "GridSample")
def grid_sample_modes_are_renamed(site: Site) -> None:
    site.set(mode=site.take("mode", "bilinear").removeprefix("bi"))


@adapter(16, "RoiAlign")
def roi_align_keeps_its_pixel_origin(site: Site) -> None:
    site.set(coordinate_transformation_mode="output_half_pixel")


@adapter(9, "Upsample")
def upsample_scales_become_an_input(site: Site) -> None:
    site.set_input(1, site.constant(site.take("scales", ()), np.float32))


@adapter(10, "Upsample")
def upsample_is_renamed(site: Site) -> None:
    site.node.op_type = "Resize"


@adapter(11, "Resize")
def resize_spells_out_its_sampling(site: Site) -> None:
    """The old nearest mode rounds down along an axis that grows, and up along one that shrinks."""
    data, scales, known = site.input(0), site.input(1), site.known(1)
    roi = None if site.conversion.target >= _ROI_OPTIONAL_SINCE else site.constant([], np.float32)
    sampling = {"mode": site.take("mode", "nearest"), "coordinate_transformation_mode": "asymmetric"}
    if sampling["mode"] != "nearest":
        site.become("Resize", data, roi, scales, **sampling)
    elif known is not None and ((grows := np.all(known >= 1)) or np.all(known <= 1)):
        site.become("Resize", data, roi, scales, nearest_mode="floor" if grows else "ceil", **sampling)
    else:
        one = site.constant(1, np.float32)
        shrunk = site.emit("Resize", data, roi, site.emit("Min", scales, one), nearest_mode="ceil", **sampling)
        site.become("Resize", shrunk, roi, site.emit("Max", scales, one), nearest_mode="floor", **sampling)


@adapter(13, "Resize")
def resize_loses_a_mode(site: Site) -> None:
    if site.node.attributes.get_string("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        raise site.refusal("tf_half_pixel_for_nn ends at opset 12")


@adapter(10, "Dropout")
@adapter(12, "Dropout")
def dropout_loses_its_ratio(site: Site) -> None:
    """An old Dropout never trains, so the ratio is idle. Its mask changed type at 10 and value at 12."""
    if any(mask.uses() or mask.is_graph_output() for mask in site.node.outputs[1:]):
        raise site.refusal("its mask is used, and means something else in later opsets")
    site.take("ratio")
    site.node.resize_outputs(1)


@adapter(9, "BatchNormalization")
def batch_normalization_is_always_spatial(site: Site) -> None:
    if not site.take("spatial", 1):
        raise site.refusal("spatial=0 ends at opset 8")


@adapter(14, "BatchNormalization")
def batch_normalization_must_not_train(site: Site) -> None:
    if any(output.name for output in site.node.outputs[1:]):
        raise site.refusal("its training outputs end at opset 13")
    site.node.resize_outputs(1)


@adapter(9, "Scan")
def scan_loses_its_batch_axis(site: Site) -> None:
    raise site.refusal("its batch axis ends at opset 8")


@adapter(21, "GroupNormalization")
def group_normalization_scales_by_channel(site: Site) -> None:
    raise site.refusal("its scale per group ends at opset 20")


def softmax_stops_flattening(site: Site) -> None:
    """An old softmax spans all the axes from `axis` on. This runs last, as ranks are inferred best at a new opset."""
    data, shape, axis = site.input(0), site.inferred(0).shape, site.take("axis", 1)
    if axis == -1 or (shape is not None and axis == shape.rank() - 1):
        site.set(axis=-1)
        return
    rows = site.emit(site.node.op_type, site.emit("Flatten", data, axis=axis), axis=-1)
    keep_zeros = {"allowzero": 1} if site.conversion.target >= _ALLOW_ZERO_SINCE else {}
    site.become("Reshape", rows, site.emit("Shape", data), **keep_zeros)


def _integers_to_inputs(site: Site, *names: str) -> None:
    """Moves attributes to inputs 1, 2 and so on. An empty list meant what an absent one does."""
    for index, name in enumerate(names, start=1):
        if (integers := np.ravel(site.take(name, ()))).size:
            site.set_input(index, site.constant(integers, np.int64))


def _scalar_like_data(site: Site, number: float) -> ir.Value:
    if (dtype := site.inferred(0).dtype) is not None:
        return site.constant(number, dtype.numpy())
    if site.conversion.target < _CAST_LIKE_SINCE:
        raise site.refusal("the type of its input is unknown")
    return site.emit("CastLike", site.constant(number, np.float32), site.input(0))
