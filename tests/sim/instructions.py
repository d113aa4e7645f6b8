"""Runs one instruction over many operands, one thread for each set."""

import itertools
import re

import numpy as np

from tests.sim.driver import ptx_kernel


def execute(gpu, code, result_type, *operands):
    """Runs PTX that computes `d` from `a`, `b`, `c` and `e`, whose registers are as wide as the arrays' elements.

    `p` and `q` are spare predicates, `x` and `y` spare 32-bit registers.
    """
    result = gpu.empty(len(operands[0]), result_type)
    arrays = {"d": result, **{name: gpu.upload(values) for name, values in zip("abce", operands, strict=False)}}
    lines = [".reg .b32 %i, x, y; .reg .b64 %at; .reg .pred p, q; mov.u32 %i, %ctaid.x;"]
    lines += ["mov.u32 x, %tid.x; mad.lo.u32 %i, %i, 32, x;", f"setp.ge.u32 p, %i, {len(operands[0])}; @p ret;"]
    for name, array in reversed(arrays.items()):
        size = np.dtype(array.dtype).itemsize
        lines.append(f".reg .b{8 * size} {name}; ld.param.u64 %at, [{name}s]; mad.wide.u32 %at, %i, {size}, %at;")
        access = f"{code}; st.global.b{8 * size} [%at], d;" if name == "d" else f"ld.global.b{8 * size} {name}, [%at];"
        lines.append(access)
    kernel = gpu.load(ptx_kernel("\n".join(lines), ", ".join(f".param .u64 {name}s" for name in arrays)))
    gpu.launch(kernel, *arrays.values(), grid=-(-len(operands[0]) // 32))
    return result.get()


def integer_type(name):
    """The NumPy type for a PTX one such as `s16`."""
    kind, bits = re.fullmatch(r"([bsu])(\d+)", name).groups()
    return np.dtype(f"{'i' if kind == 's' else 'u'}{int(bits) // 8}")


def wrapped(values, dtype):
    return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)


def edge_integers(dtype):
    bits = 8 * dtype.itemsize
    near_powers = [2**power + step for power in (0, 7, bits // 2, bits - 1, bits) for step in (-1, 0, 1)]
    return np.unique(wrapped([*near_powers, -7, -300, 0x123456789ABCDEF1, 0xFEDCBA9876543210], dtype))


def combinations(*operands):
    """Arrays that together run over every choice of one element from each."""
    columns = zip(*itertools.product(*operands), strict=True)
    return [np.array(column, operand.dtype) for column, operand in zip(columns, operands, strict=True)]
