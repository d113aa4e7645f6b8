"""A variant as the structs that the bridge reads: those of `native/variant.h` and the headers that it includes.

A struct keeps alive the arrays that it points to.
"""

import ctypes
from collections.abc import Iterable, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint, c_uint32, c_uint64, c_void_p
from typing import Any

from hexopt.ep.programs.plan import Argument, Launch, Space, Variant
from hexopt.ep.programs.pool import rivals_of
from hexopt.ep.programs.shape_program import Instruction, Operand, ShapeProgram


class NativeInstruction(ctypes.Structure):
    _fields_ = (("opcode", c_int), ("a", c_int32), ("b", c_int32), ("c", c_int32))


class NativeGuard(ctypes.Structure):
    _fields_ = (("value", c_int32), ("low", c_int32), ("high", c_int32), ("inside", c_bool))


class NativeConstant(ctypes.Structure):
    _fields_ = (("low", c_uint64), ("high", c_int64))


class NativeShapeProgram(ctypes.Structure):
    _fields_ = (
        ("constant_count", c_size_t),
        ("key_length", c_size_t),
        ("instruction_count", c_size_t),
        ("guard_count", c_size_t),
        ("checked", c_size_t),
        ("constants", POINTER(NativeConstant)),
        ("key", POINTER(c_int32)),
        ("instructions", POINTER(NativeInstruction)),
        ("guards", POINTER(NativeGuard)),
    )


class NativeTemporary(ctypes.Structure):
    _fields_ = (("length", c_int32), ("rival_count", c_uint32), ("bits", c_uint64), ("rivals", POINTER(c_uint32)))


class NativeArgument(ctypes.Structure):
    _fields_ = (("space", c_int), ("value", c_uint64))


class NativeLaunch(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("function", c_void_p),
        ("blocks", c_uint),
        ("threads", c_uint),
        ("shared_bytes", c_uint),
        ("is_dependent", c_bool),
        ("argument_count", c_size_t),
        ("arguments", POINTER(NativeArgument)),
    )


class NativeShape(ctypes.Structure):
    _fields_ = (("rank", c_size_t), ("dims", POINTER(c_int64)))


class NativeSymbolicShape(ctypes.Structure):
    _fields_ = (("rank", c_size_t), ("dims", POINTER(c_int32)))


class NativePlan(ctypes.Structure):
    _fields_ = (
        ("output_shapes", POINTER(NativeShape)),
        ("pool_bytes", c_size_t),
        ("launch_count", c_size_t),
        ("launches", POINTER(NativeLaunch)),
        ("fault_count", c_size_t),
        ("faults", POINTER(c_char_p)),
    )


class NativeVariant(ctypes.Structure):
    _fields_ = (
        ("owner", c_void_p),
        ("shapes", NativeShapeProgram),
        ("output_count", c_size_t),
        ("temporary_count", c_size_t),
        ("output_shapes", POINTER(NativeSymbolicShape)),
        ("temporaries", POINTER(NativeTemporary)),
        ("blocks", POINTER(c_int32)),
        ("outline", NativePlan),
    )


def link(variant: Variant, functions: Sequence[int], weights: Sequence[int]) -> NativeVariant:
    """`functions` has the CUfunction of each of its kernels, and `weights` the address of each constant."""
    constants = {0: -1}  # which is also what an instruction has for the operands that it does not take

    def register(operand: Operand) -> int:
        return constants.setdefault(operand, -1 - len(constants)) if isinstance(operand, int) else operand.position

    def argument(each: Argument) -> tuple[Space, int]:
        return (Space.IMMEDIATE, weights[each.value]) if each.space is Space.WEIGHT else (each.space, each.value)

    def launch(each: Launch) -> NativeLaunch:
        arguments = array(NativeArgument, map(argument, each.arguments))
        geometry = 0, each.threads, each.shared_bytes, each.is_dependent
        return NativeLaunch(each.name.encode(), functions[each.kernel], *geometry, len(arguments), arguments)

    def instruction(each: Instruction) -> NativeInstruction:
        operands: list[Operand] = [*each.operands, 0, 0]
        return NativeInstruction(each.opcode, *map(register, operands[:3]))

    def shapes(program: ShapeProgram) -> NativeShapeProgram:
        code = list(map(instruction, program.instructions))
        guards = [(register(g.value), register(g.low), register(g.high), g.inside) for g in program.guards]
        key = list(map(register, program.key))
        halves = [(number % 2**64, number >> 64) for number in constants]
        return NativeShapeProgram(
            constant_count=len(halves),
            key_length=len(key),
            instruction_count=len(code),
            guard_count=len(guards),
            checked=program.checked,
            constants=array(NativeConstant, halves),
            key=array(c_int32, key),
            instructions=array(NativeInstruction, code),
            guards=array(NativeGuard, guards),
        )

    outputs = [(len(shape), array(c_int32, map(register, shape))) for shape in variant.output_shapes]
    temporaries = [
        (register(each.length), len(rivals), each.bits, array(c_uint32, rivals))
        for each, rivals in zip(variant.temporaries, rivals_of(variant.temporaries), strict=True)
    ]
    blocks = [register(each.blocks) for each in variant.launches]
    return NativeVariant(
        shapes=shapes(variant.shapes),  # after the others, since it lists their constants too
        output_count=len(outputs),
        temporary_count=len(temporaries),
        output_shapes=array(NativeSymbolicShape, outputs),
        temporaries=array(NativeTemporary, temporaries),
        blocks=array(c_int32, blocks),
        outline=NativePlan(
            launch_count=len(variant.launches),
            launches=array(NativeLaunch, map(launch, variant.launches)),
            fault_count=len(variant.faults),
            faults=array(c_char_p, (fault.encode() for fault in variant.faults)),
        ),
    )


def array(element_type: Any, elements: Iterable[object]) -> Any:
    listed = list(elements)
    return (element_type * len(listed))(*listed)
