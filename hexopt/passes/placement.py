"""Which nodes a partition of hexopt's provider can hold: fused ones, and each standard one that has a lowering."""

import contextlib
import math
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from hexopt.expr.facts import Condition, Facts, Guesses, ShapeError
from hexopt.expr.scalar import TYPES
from hexopt.expr.size import Size, Symbol
from hexopt.graph import fused
from hexopt.graph.constants import constant_info, constant_of
from hexopt.graph.edit import is_standard, subgraphs
from hexopt.graph.onnx_inference import Outline
from hexopt.graph.parameters import input_positions
from hexopt.graph.shapes import Analysis
from hexopt.ops import Tensor, TensorInfo, Unsupported, lower
from hexopt.ops.deciding import deciding_inputs, is_counted
from hexopt.ops.kind import kind_of
from hexopt.ops.tensor import LONGEST_LITERAL, may_hold_sizes
from hexopt.passes.families import CONTROL_FLOW, MEASURING
from hexopt.passes.fusion.survey import MOST_OPERANDS

_MOST_AXES = 5  # of a tensor of unknown rank, as far as it is tried
# With a vector of unknown length for an input, or with none, these give a result of unknown rank.
_KEEPING_RANK = ("CumProd", "CumSum", "OneHot", "Pad", "Range", "Resize", "Slice", "Split", "Tile", "TopK", "Upsample")


def obstacles(model: ir.Model) -> dict[ir.Node, str]:
    """The nodes of the main graph that no partition can hold, each with the reason."""
    return Rehearsal(model).obstacles


def size_arithmetic(model: ir.Model) -> set[ir.Node]:
    """The nodes whose results follow from shapes and constants alone."""
    return Rehearsal(model).arithmetic


def is_device_control_flow(node: ir.Node, opset: int) -> bool:
    """Whether a node is an If, a Loop or a Scan that keeps its tensors on the device. No partition holds one."""
    return is_standard(node, *CONTROL_FLOW) and _why_on_host(node, opset) is None


def _why_on_host(node: ir.Node, opset: int) -> str | None:
    if not is_standard(node, *CONTROL_FLOW):
        return "it holds graphs of its own"
    axes = [axis for name in ("scan_input_axes", "scan_output_axes") for axis in node.attributes.get_ints(name, ())]
    if node.op_type == "Scan" and (opset < 9 or any(axes)):  # before opset 9, the first axis is a batch
        return "it scans along another axis than the first"
    # The provider sees no bodies, but it sees the type of all that they take and give.
    passed = [value for body in subgraphs(node) for value in (*body.inputs, *body.outputs) if value.type]
    for value in passed if subgraphs(node) else filter(None, (*node.inputs, *node.outputs)):
        if value.name and not (isinstance(value.type, ir.TensorType) and value.dtype in TYPES):
            return f"it passes {value.name!r}, which is no tensor of a type that kernels take"
    return None


class _Refused(list[Outline | None]):
    """What is known of the outputs of a node that has no lowering."""

    def __init__(self, outlines: Sequence[Outline | None], reason: str, *, is_invalid: bool = False) -> None:
        super().__init__(outlines)
        self.reason, self.is_invalid = reason, is_invalid  # invalid: no provider could run it on such operands


class _Unranked(list[Outline | None]):
    """The outputs of a node that the device can run, when only the run knows their ranks."""

    def __init__(self, dtypes: Sequence[ir.DataType | None]) -> None:
        super().__init__([None] * len(dtypes))
        self.dtypes = dtypes


class _AnyRun(Guesses):
    """Stands for the guards of a run whose sizes fit together."""

    at_run_time = True

    def fix(self, size: Size) -> int:
        return self.number(size)

    def _is_broken(self, condition: Condition) -> bool:
        return False


class Rehearsal(Analysis):
    """Lowers each standard node as a run would, with stand-ins for the values that the run will read back.

    It goes by the declared shapes of what fused nodes and other providers compute. A run lowers the nodes again,
    for the real shapes, so a wrong declaration cannot make a result wrong.
    """

    def refresh(self) -> None:
        self.obstacles: dict[ir.Node, str] = {}
        self.arithmetic: set[ir.Node] = set()
        self._dtypes: dict[ir.Value, ir.DataType | None] = {}  # of results whose rank is unknown
        super().refresh()

    def dtype_of(self, value: ir.Value) -> ir.DataType | None:
        if value.type is not None:
            return value.type.dtype if isinstance(value.type, ir.TensorType) else None
        return info.dtype if (info := self.get(value)) else self._dtypes.get(value)

    def is_foldable(self, node: ir.Node) -> bool:
        """Whether the host could compute a node, were it told those of its inputs that are a few integers."""

        def operand(value: ir.Value) -> Tensor:
            if (info := self.get(value)) is None or not may_hold_sizes(info.dtype, info.shape):
                raise Unsupported("an operand is data")
            length = math.prod(size for size in info.shape if isinstance(size, int))
            unknown = tuple(Symbol("size", (-math.inf, math.inf)) for _ in range(length))
            return Tensor.described(facts, TensorInfo(info.dtype, info.shape, info.values or unknown))

        facts = Facts()
        with contextlib.suppress(Unsupported, ShapeError):
            return all(each.info.values is not None for each in fused.lower_any(node, operand, self.opset, facts))
        return False

    def _outlines(self, node: ir.Node) -> Sequence[Outline | None]:
        if node.domain == fused.DOMAIN:
            return [self._as_declared(value) for value in node.outputs]
        if subgraphs(node) or is_standard(node, *CONTROL_FLOW):
            reason = _why_on_host(node, self.opset) or "it runs its bodies on the device, as partitions of their own"
            outlines: Sequence[Outline | None] = _Refused([None] * len(node.outputs), reason)
            for body in subgraphs(node):  # a Loop's body gives a condition first
                given = zip(reversed(node.outputs), map(self.dtype_of, reversed(body.outputs)), strict=False)
                self._dtypes.update(given)
        elif unranked := {value: self.dtype_of(value) for value in node.inputs if value and not self.get(value)}:
            outlines = self._at_any_rank(node, unranked)
        else:
            outlines = super()._outlines(node)
        if isinstance(outlines, _Unranked):
            self._dtypes.update(zip(node.outputs, outlines.dtypes, strict=True))
        if isinstance(outlines, _Refused):
            self.obstacles[node] = outlines.reason
            return [self._as_declared(value) or each for value, each in zip(node.outputs, outlines, strict=True)]
        is_given = node.op_type in MEASURING or all(self.values(v) is not None for v in node.inputs if v)
        if is_given and all(each and each.values is not None for each in outlines):
            self.arithmetic.add(node)
        return [each or self._as_declared(value) for value, each in zip(node.outputs, outlines, strict=True)]

    def _at_any_rank(self, node: ir.Node, dtypes: Mapping[ir.Value, ir.DataType | None]) -> list[Outline | None]:
        """A run knows the ranks. So a node will do if it has a lowering at each rank at which it means something."""
        unknown: list[Outline | None] = [None] * len(node.outputs)
        if node.domain or not all(dtypes.values()):
            return _Refused(unknown, "an input is no tensor" if not node.domain else _not_standard(node))
        assumed, deciding = len(self.facts.assumed), deciding_inputs(node).values()
        trials = []
        for rank in range(_MOST_AXES + 1):
            for value, dtype in dtypes.items():
                assert dtype is not None
                is_setting = value in deciding and not is_counted(node, dtype)
                self._record(value, Outline(dtype, [None] * (min(rank, 1) if is_setting else rank)))
            trials.append(self._infer(node))
        for value in dtypes:
            self._record(value, None)
        del self.facts.assumed[assumed:]
        valid = [each for each in trials if not (isinstance(each, _Refused) and each.is_invalid)] or trials
        if refusals := [each.reason for each in valid if isinstance(each, _Refused)]:
            return _Refused(unknown, refusals[0])
        if isinstance(first := valid[0], _Unranked):
            return first
        return _Unranked([each.dtype if each else None for each in first])

    def _as_declared(self, value: ir.Value) -> Outline | None:
        if not isinstance(value.type, ir.TensorType) or value.shape is None:
            return None
        return Outline(value.type.dtype, [self._declared(value, axis, size) for axis, size in enumerate(value.shape)])

    def _infer(self, node: ir.Node) -> list[Outline | None]:
        try:
            if node.domain:
                raise Unsupported(_not_standard(node))
            if len(node.inputs) > MOST_OPERANDS:
                raise Unsupported(f"it has more than {MOST_OPERANDS} operands")
            operands = [self.tensor(value) for value in node.inputs if value]
            try:
                results = _checked(self.lower(node), operands)
            except Unsupported:
                return self._with_stand_ins(node, operands)
            return [Outline(each.dtype, each.shape, each.info.values) for each in results]
        except (Unsupported, ShapeError) as error:
            return _Refused(super()._infer(node), str(error), is_invalid=isinstance(error, ShapeError))

    def _with_stand_ins(self, node: ir.Node, operands: Sequence[Tensor]) -> list[Outline | None]:
        """Raises if the node has no lowering even when the values that decide its shape are known."""
        deciding, facts = deciding_inputs(node), _AnyRun()
        if not deciding and not is_standard(node, "Squeeze"):
            _checked(self.lower(node), operands)
        # A value may be two of the inputs, so the lowering is given a copy of the node with one value for each.
        tensors = [self._as_is(value, facts) if value else None for value in node.inputs]
        has_rank = node.op_type in _KEEPING_RANK or bool(deciding)
        if is_counted(node, operands[0].dtype):
            tensors.append(Tensor.literal(facts, ir.DataType.INT64, (), [Symbol("count")]))
        else:
            for position, value in deciding.items():
                if constant_of(value) is None:
                    tensors[position] = self._stand_in(node, position, facts)
                    has_rank &= node.op_type in _KEEPING_RANK or isinstance(self.tensor(value).length, int)
        given = [ir.Value() if tensor else None for tensor in tensors]
        outputs = [ir.Value(name=value.name) for value in node.outputs]
        copy = ir.Node("", node.op_type, given, node.attributes.values(), outputs=outputs)
        found = dict(zip(filter(None, given), filter(None, tensors), strict=True))
        results = _checked(lower(copy, found.__getitem__, self.opset, facts), operands)
        if not has_rank:
            return _Unranked([each.dtype for each in results])
        inferred = super()._infer(node)
        return [known or Outline(each.dtype, [None] * each.rank) for known, each in zip(inferred, results, strict=True)]

    def _as_is(self, value: ir.Value, facts: Facts) -> Tensor:
        tensor = constant_of(value)
        if tensor is not None and len(tensor.shape) <= 1 and tensor.size <= LONGEST_LITERAL:
            return Tensor.written(facts, tensor)
        return Tensor.described(facts, self[value] if tensor is None else constant_info(tensor))

    def _stand_in(self, node: ir.Node, position: int, facts: Facts) -> Tensor:
        x, value = node.inputs[0], node.inputs[position]
        assert x and value
        info, extents = self[value], self[x].shape
        role = next(name for name, at in input_positions(node.op_type, self.opset).items() if at == position)
        usual = {"pads": 2 * len(extents), "roi": 2 * len(extents), "split": len(node.outputs)}
        usual |= dict.fromkeys(["repeats", "scales", "sizes"], len(extents))
        shape = tuple(size if isinstance(size, int) else usual.get(role, 1) for size in info.shape)
        if (length := math.prod(shape)) > LONGEST_LITERAL:
            raise Unsupported(f"its shape depends on more than {LONGEST_LITERAL} numbers")
        values: list[Size | float] = [Symbol("size", (1, math.inf)) for _ in range(length)]
        if role in ("axes", "axis"):
            values = list(range(length))
        elif role == "sizes":  # an image is resized, and not its batch or its channels
            values[:-2] = extents[: max(length - 2, 0)]
        elif not info.dtype.is_integer():
            values = [1.0 if at < length - 2 else 2.0 for at in range(length)]
            return Tensor.literal(facts, info.dtype, shape, values)
        return Tensor.described(facts, TensorInfo(info.dtype, shape, tuple(values)))  # type: ignore[arg-type]


def _not_standard(node: ir.Node) -> str:
    if (node.domain, node.op_type) == ("com.microsoft", "MatMulNBits"):
        return "a MatMulNBits runs on the device only with constant weights of 4 or 8 bits, and without g_idx"
    return f"{node.op_type} is no standard operator"


def _checked(results: Sequence[Tensor], operands: Sequence[Tensor]) -> Sequence[Tensor]:
    for tensor in (*operands, *results):
        if tensor.dtype not in TYPES:
            raise Unsupported(f"no kernel takes {tensor.dtype}")
    kind_of(results)  # some lowerings refuse only when they are asked for an element
    return results
