"""A variant in words, with its numbers on one run: the shape program, the launches, the lifetimes and the pool."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice

import onnx_ir as ir

from hexopt.ep.programs.plan import Argument, Launch, Space, Temporary, Variant
from hexopt.ep.programs.pool import pack, peak, sizes_of
from hexopt.ep.programs.shape_program import HIGHEST, LOWEST, Guard, Opcode, Operand, Register, ShapeProgram
from hexopt.ep.programs.signature import key_of
from hexopt.graph.edit import label
from hexopt.ops import TensorInfo
from hexopt.ops.registry import COUNTING_DOMAIN
from hexopt.planner.report import Listing, PooledBuffer

_FORMS = {
    Opcode.ADD: "{} + {}",
    Opcode.SUBTRACT: "{} - {}",
    Opcode.MULTIPLY: "{} * {}",
    Opcode.DIVIDE: "{} // {}",
    Opcode.MODULO: "{} % {}",
    Opcode.MINIMUM: "min({}, {})",
    Opcode.MAXIMUM: "max({}, {})",
    Opcode.IF_ZERO: "{1} if {0} == 0 else {2}",
}
_VALUE_COLUMN = 32


def listing_of(variant: Variant, domain: ir.Graph, inputs: Mapping[ir.Value, TensorInfo]) -> Listing:
    constants, outputs = domain.initializers.values(), domain.outputs
    number = variant.shapes.evaluate([word for word in key_of(inputs.values()) if isinstance(word, int)])
    lines = [
        *_inputs(variant.shapes, inputs),
        *_code(variant.shapes, _names_of_words(inputs), number),
        *(f"output {v.name}: {_list(shape)}" for v, shape in zip(outputs, variant.output_shapes, strict=True)),
    ]
    names: dict[Space, Sequence[str | None]] = {
        Space.INPUT: [value.name for value in inputs],
        Space.OUTPUT: [value.name for value in outputs],
        Space.WEIGHT: [value.name for value in constants],
        Space.POOL: [temporary.name for temporary in variant.temporaries],
    }
    sizes = sizes_of(variant.temporaries, number)
    offsets, pool_bytes = pack(variant.temporaries, sizes)
    buffers = (
        PooledBuffer(each.name, _bytes(each), size, each.first, each.last, offset)
        for each, size, offset in zip(variant.temporaries, sizes, offsets, strict=True)
    )
    launches = tuple(_launch(launch, names) for launch in variant.launches)
    nodes = tuple(label(node) + " (its count)" * (node.domain == COUNTING_DOMAIN) for node in domain)
    reads = tuple(value.name or "" for value, info in inputs.items() if info.values is not None)
    return Listing(nodes, reads, tuple(lines), launches, tuple(buffers), pool_bytes, peak(variant.temporaries, sizes))


def _inputs(program: ShapeProgram, inputs: Mapping[ir.Value, TensorInfo]) -> Iterator[str]:
    words = iter(program.key)
    for value, info in inputs.items():
        _, *shape = islice(words, 1 + len(info.shape))
        contents = "" if info.values is None else f" = {_list(list(islice(words, len(info.values))))}"
        yield f"input {value.name}: {_list(shape)}{contents}"


def _names_of_words(inputs: Mapping[ir.Value, TensorInfo]) -> list[str]:
    names = []
    for value, info in inputs.items():
        names += [f"{value.name}.rank", *(f"{value.name}.shape[{axis}]" for axis in range(len(info.shape)))]
        names += [f"{value.name}[{position}]" for position in range(len(info.values or ()))]
    return names


def _code(program: ShapeProgram, words: Sequence[str], number: Callable[[Operand], int]) -> Iterator[str]:
    """Each guard follows the instruction that it tests."""
    for position, (opcode, operands) in enumerate(program.instructions):
        result = Register(position)
        text = words[number(operands[0])] if opcode is Opcode.KEY else _FORMS[opcode].format(*map(_show, operands))
        yield f"{f'{_show(result)} = {text}':{_VALUE_COLUMN}}  # {_show(number(result))}"
        yield from (f"guard {_claim(guard)}" for guard in program.guards if guard.value == result)


def _claim(guard: Guard) -> str:
    value, low, high = _show(guard.value), guard.low, guard.high
    if low == high:
        return f"{value} {'==' if guard.inside else '!='} {low}"
    if guard.high == HIGHEST:
        return f"{value} >= {low}"
    return f"{value} <= {high}" if guard.low == LOWEST else f"{low} <= {value} <= {high}"


def _launch(launch: Launch, names: Mapping[Space, Sequence[str | None]]) -> str:
    def show(argument: Argument) -> str:
        if argument.space in names:
            return names[argument.space][argument.value] or "?"
        if argument.space is Space.FAULT:
            return "fault"
        return _show(Register(argument.value) if argument.space is Space.SIZE else argument.value)

    return f"{launch.name}<<<{_show(launch.blocks)}, {launch.threads}>>>({', '.join(map(show, launch.arguments))})"


def _bytes(temporary: Temporary) -> str:
    if isinstance(temporary.length, int):
        return "fixed"
    return f"{temporary.bits / 8:.15g} * {_show(temporary.length)}"


def _list(operands: Sequence[Operand]) -> str:
    return f"[{', '.join(map(_show, operands))}]"


def _show(operand: Operand) -> str:
    return str(operand) if isinstance(operand, int) else f"s{operand.position}"
