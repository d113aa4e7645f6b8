"""Single image operators with random attributes: the text of a model, its weights, and the sizes to run it at."""

import random
from dataclasses import dataclass

import numpy as np
import onnx

from tests import harness


@dataclass
class Case:
    model: onnx.ModelProto
    feeds: list[dict[str, np.ndarray]]


def _node(op_type, inputs, **attributes):
    written = (f"{name}={value!r}".replace("'", '"') for name, value in attributes.items() if value is not None)
    return f"{op_type}<{', '.join(written)}>({inputs})"


def _case(rng, node, channels, extents, outputs="y", more="", **weights):
    """Half of the cases have a dynamic image, and run at a second size too."""
    names = "DHW"[: len(extents)] if rng.random() < 0.5 else ()
    image = ",".join(names or map(str, extents))
    model = harness.parse(f"g (float[N,{channels},{image}] x{more}) => ({outputs}) {{ {outputs} = {node} }}", **weights)
    model = onnx.shape_inference.infer_shapes(model)
    for dimension in (each for value in model.graph.output for each in value.type.tensor_type.shape.dim):
        dimension.Clear()
    sizes = [{"N": rng.randint(1, 2), **dict(zip(names, extents, strict=False))}]
    sizes += [{"N": 1, **{name: rng.randint(1, 12) for name in names}}] if names else []
    return Case(model, [harness.feeds_for(model, **each) for each in sizes])


def _geometry(rng):
    axes = rng.choice([1, 2, 2, 2, 3])

    def each(*choices):
        return [rng.choice(choices) for _ in range(axes)]

    kernel = each(1, 2, 3, 3, 4, 5, 7) if axes < 3 else each(1, 2, 3)
    attributes = {
        "strides": each(1, 1, 2, 2, 3),
        "dilations": each(1, 2, 3) if rng.random() < 0.3 else None,
        "auto_pad": rng.choice([None] * 6 + ["VALID", "SAME_UPPER", "SAME_LOWER"]),
    }
    if attributes["auto_pad"] is None:
        attributes["pads"] = [rng.randrange(taps) for taps in kernel * 2]
    return kernel, each(*range(4, 13), 8, 12, 16) if axes < 3 else each(3, 4, 5), attributes


def _channels(rng):
    """The groups, and the input and output channels of each."""
    if rng.random() < 0.35:
        return rng.choice([3, 4, 8]), 1, rng.choice([1, 1, 2])
    return rng.choice([1, 1, 2]), rng.choice([1, 3, 4, 8, 16]), rng.choice([1, 2, 5, 8])


def _weighted(rng, op_type, shape, outputs, channels, extents, attributes):
    weights = {"w": harness.random(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))}
    weights |= {"b": harness.random(outputs)} if rng.random() < 0.7 else {}
    return _case(rng, _node(op_type, ", ".join(["x", *weights]), **attributes), channels, extents, **weights)


def convolution(rng):
    (kernel, extents, attributes), (groups, inputs, outputs) = _geometry(rng), _channels(rng)
    shape = (groups * outputs, inputs, *kernel)
    return _weighted(rng, "Conv", shape, groups * outputs, groups * inputs, extents, attributes | {"group": groups})


def transposed_convolution(rng):
    (kernel, extents, attributes), (groups, inputs, outputs) = _geometry(rng), _channels(rng)
    extents, strides = [extent // 2 for extent in extents], attributes["strides"]
    if rng.random() < 0.25:
        attributes["output_shape"] = [max(e * s + rng.randint(-1, 1), e) for e, s in zip(extents, strides, strict=True)]
    if rng.random() < 0.4:
        attributes["output_padding"] = list(map(rng.randrange, strides))
    shape, attributes["group"] = (groups * inputs, outputs, *kernel), groups
    return _weighted(rng, "ConvTranspose", shape, groups * outputs, groups * inputs, extents, attributes)


def pool(rng):
    kernel, extents, attributes = _geometry(rng)
    attributes |= {"kernel_shape": kernel, "ceil_mode": int(rng.random() < 0.4)}
    op_type, outputs, own = rng.choice(
        [
            ("MaxPool", "y", {}),
            ("MaxPool", "y, i", {"storage_order": rng.randrange(2)}),
            ("AveragePool", "y", {"count_include_pad": 0}),
            ("AveragePool", "y", {"count_include_pad": 1}),
            ("LpPool", "y", {"p": rng.randint(1, 3)}),
        ]
    )
    return _case(rng, _node(op_type, "x", **attributes, **own), rng.choice([1, 3, 4]), extents, outputs)


def resize(rng):
    mode = rng.choice(["nearest", "nearest", "linear", "cubic"])
    transforms = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    attributes = {"mode": mode, "coordinate_transformation_mode": rng.choice(transforms), "axes": [2, -1]}
    if mode == "nearest":
        attributes["nearest_mode"] = rng.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
    if mode == "cubic":
        attributes |= {"cubic_coeff_a": rng.choice([-0.5, -0.75]), "exclude_outside": rng.randrange(2)}
    if rng.random() < 0.5:
        scales = [rng.choice([0.25, 0.5, 0.6, 0.75, 1, 1.25, 1.5, 2, 2, 3, 4, 7]) for _ in range(2)]
        inputs, weights = "x, , scales", {"scales": np.float32(scales)}
    else:
        inputs, weights = "x, , , sizes", {"sizes": np.array([rng.randint(1, 30) for _ in range(2)])}
        if (draw := rng.random()) < 0.2:
            attributes |= {"keep_aspect_ratio_policy": rng.choice(["not_larger", "not_smaller"]), "axes": [2, 3]}
        elif draw < 0.4:
            attributes |= {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
            inputs, weights["roi"] = "x, roi, , sizes", np.float32([0.1, -0.2, 0.8, 1.1])
    return _case(rng, _node("Resize", inputs, **attributes), 2, [rng.randint(1, 14) for _ in range(2)], **weights)


def grid_sample(rng):
    axes = rng.choice([2, 2, 3])
    attributes = {
        "mode": rng.choice(["nearest", "linear", "cubic"][: 5 - axes]),
        "padding_mode": rng.choice(["zeros", "border", "reflection"]),
        "align_corners": rng.randrange(2),
    }
    grid = f", float[N,{'3,' * axes}{axes}] grid"
    return _case(
        rng, _node("GridSample", "x, grid", **attributes), 2, [rng.randint(1, 6) for _ in range(axes)], more=grid
    )


KINDS = (convolution, transposed_convolution, pool, resize, grid_sample)


def draw(kind, seed):
    return kind(random.Random(f"{kind.__name__} {seed}"))
