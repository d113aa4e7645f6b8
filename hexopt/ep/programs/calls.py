"""A program's launches before they are assembled, and the memory that their buffers share."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import onnx_ir as ir

from hexopt.expr.facts import Facts
from hexopt.expr.scalar import Buffer
from hexopt.kernels import Grid, Kernel
from hexopt.kernels.products.tickets import Tickets, clearing

# A piece of device memory: an input, a constant, or a buffer that a node fills. Views share one. A number stands for
# the tickets of the split products: 0 for those of the first in each launch, and so on.
Storage: TypeAlias = ir.Value | tuple[ir.Node, Buffer] | int


@dataclass(frozen=True)
class Call:
    node: ir.Node
    operators: tuple[str, ...]
    grid: Grid
    kernel: Kernel
    storage: Mapping[Buffer, Storage]  # for each of the kernel's buffers, in order


def updating_in_place(calls: Sequence[Call], fixed: Collection[Storage], facts: Facts) -> list[Call]:
    """The same calls, but a map writes over a temporary that nothing reads after it. A mere copy is then no call.

    `fixed` is all that is no temporary. One that is overwritten takes the place of its result, which may be an output.
    """
    last = {storage: time for time, call in enumerate(calls) for storage in call.storage.values()}
    rewritten = functools.cache(lambda grid, operators, buffer: grid.kernel(facts, operators, overwritten=buffer))
    moved: dict[Storage, Storage] = {}
    kept = []
    for time, call in reversed(list(enumerate(calls))):
        storage = {buffer: moved.get(each, each) for buffer, each in call.storage.items()}
        used, kernel = list(call.storage.values()), call.kernel
        spent = [b for b, each in call.storage.items() if last[each] == time and each not in fixed]
        # Under another name, the same memory may be read anywhere.
        buffer = next((b for b in spent if b in call.grid.overwritable and used.count(call.storage[b]) == 1), None)
        if buffer is not None:
            moved[call.storage[buffer]] = storage[kernel.outputs[0]]
            if call.grid.copied is buffer:
                continue
            kernel = rewritten(call.grid, call.operators, buffer)
        kept.append(replace(call, kernel=kernel, storage={b: storage[b] for b in (*kernel.outputs, *kernel.inputs)}))
    return kept[::-1]


def with_tickets_cleared(calls: Sequence[Call], facts: Facts) -> list[Call]:
    """The same calls, of which the first also clears the tickets. If it cannot, a launch of its own does."""
    tickets = {each: buffer for call in calls for buffer, each in call.storage.items() if isinstance(buffer, Tickets)}
    if not tickets:
        return list(calls)
    first = calls[0]
    joins = not any(part.is_solitary or part.scratch for part in first.grid.parts)
    grid = clearing(list(tickets.values()), first.grid if joins else None, facts)
    kernel = grid.kernel(facts, first.operators)
    storage = dict(first.storage)
    storage.update(zip(grid.parts[-1].outputs, tickets, strict=True))
    call = replace(first, grid=grid, kernel=kernel, storage={b: storage[b] for b in (*kernel.outputs, *kernel.inputs)})
    return [call, *calls[joins:]]
