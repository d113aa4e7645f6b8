"""The map schedule: each thread computes a few neighbouring elements of each output on its own.

It can store any tensor, since a reduction or a product becomes a plain loop. That makes it the fallback too.
"""

from collections.abc import Sequence

from hexopt.expr.index import loop_index
from hexopt.expr.scalar import Buffer, Load, walk
from hexopt.expr.size import Size, ceil_div
from hexopt.kernels.maps import stencil
from hexopt.kernels.memory.access import widest_vector
from hexopt.kernels.memory.coalescing import unused_bytes
from hexopt.kernels.schedule import Schedule, Store, Work
from hexopt.kernels.writing.writer import Writer
from hexopt.ops.results import any_index, storage_of

THREADS = 128


class Map(Schedule):
    name = "map"

    def __init__(self, stores: Sequence[Store], threads: int = THREADS) -> None:
        """The tensors are of one length."""
        self.stores, self.threads = stores, threads
        self.outputs = [store.buffer for store in stores]
        self._length = stores[0].tensor.length
        self._width = min(1 if store.anchors else widest_vector(store.tensor, store.sample) for store in stores)
        self._vectors, self._leftover = self._length // self._width, self._length % self._width
        self.blocks = ceil_div(self._vectors + self._leftover, threads)

    def work(self) -> Work:
        elements = [store.sample for store in self.stores]
        loads = sum(isinstance(part, Load) for part in walk(*elements, loops=False))
        wasted = self._length * sum(unused_bytes(store.sample, [store.innermost]) for store in self.stores)
        return Work([(element, self._length) for element in elements], registers=loads * self._width, wasted=wasted)

    def overwritable(self) -> list[Buffer]:
        """For a single store: the buffers like its own of which each element is read only for the same element."""
        (store,) = self.stores
        if stencil.suits(self.stores, self._width):  # which reads through the cache for constant data
            return []
        (offset,) = any_index((self._length,))
        loads = [part for part in walk(store.tensor.flat(offset)) if isinstance(part, Load)]
        scattered = {load.buffer for load in loads if load.offset != offset}
        buffers = dict.fromkeys(load.buffer for load in loads if load.buffer not in scattered)
        return [each for each in buffers if (each.dtype, each.length) == (store.buffer.dtype, store.buffer.length)]

    def copied(self) -> Buffer | None:
        return storage_of(self.stores[0].tensor)

    def write(self, writer: Writer) -> None:
        source, vectors, width = writer.source, self._vectors, self._width
        source.line(f"const Index thread = block * {self.threads} + threadIdx.x;")
        if stencil.suits(self.stores, width):
            with source.block(f"if (thread < {writer.index(vectors)})"):
                stencil.write(writer, self.stores, width)
            return
        if vectors != 0:
            with source.block(f"if (thread < {writer.index(vectors)})"):
                vector, lane = loop_index("vector", vectors), writer.lane(width)
                writer.bind(vector, "thread")
                self._store(writer, vector * width + lane, lane)
        if self._leftover != 0:
            source.line("// The elements that fill no whole vector take one thread each.")
            source.line(f"const Index last = thread + {writer.index(vectors * (width - 1))};")
            with source.block(f"if (thread >= {writer.index(vectors)} && last < {writer.index(self._length)})"):
                writer.bind(offset := loop_index("last", self._length), "last")
                self._store(writer, offset, 0)

    def _store(self, writer: Writer, offset: Size, lane: Size) -> None:
        writer.store(lane, *((store.buffer, offset, store.tensor.flat(offset)) for store in self.stores))
