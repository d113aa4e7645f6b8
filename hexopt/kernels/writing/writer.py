"""Scalar expressions and indices as CUDA C++.

A schedule opens loops, binds their variables and asks for values. Each value is written once, in the outermost block
where its variables are known; each size that only the host knows becomes a parameter.
"""

import contextlib
import functools
import importlib.resources
from collections.abc import Callable, Collection, Iterator, Sequence

from onnx_ir import DataType

from hexopt.expr.anchors import Anchor, Reduce
from hexopt.expr.facts import Facts, at_least
from hexopt.expr.scalar import (
    HALVES,
    NIBBLES,
    Apply,
    Branch,
    Buffer,
    Checked,
    Constant,
    DataIndex,
    Load,
    Scalar,
    SizeValue,
    load,
    neutral,
    walk,
)
from hexopt.expr.size import Atom, Call, Size, Variable, ceil_div, is_nonnegative, maximum, variables
from hexopt.kernels.kernel import Kernel, TensorMap
from hexopt.kernels.memory.access import magnitude, strides, vector_start
from hexopt.kernels.writing.selection import forms
from hexopt.kernels.writing.source import Source
from hexopt.kernels.writing.spelling import TYPES, literal, operation

# Indices are 32-bit while every offset stays below this. The slack is for tiles and blocks that overhang the end.
NARROW_INDEX_LIMIT = 2**30
# Branches share no values, so nested ones could make the code grow exponentially. Past this many they are selects.
_MOST_BRANCHES = 512


class Writer:
    def __init__(
        self, facts: Facts, outputs: Sequence[Buffer], overwritten: Buffer | None = None, scratch: Sequence[Buffer] = ()
    ) -> None:
        self.source = Source()
        self.facts = facts
        # A schedule that folds some reductions across threads names the result here; None leaves one to a plain loop.
        self.fold: Callable[[Reduce], str | None] = lambda reduction: None
        self._outputs = {buffer: f"output{number}" for number, buffer in enumerate((*outputs, *scratch))}
        self._overwritten = overwritten  # an input with no pointer of its own, since two must not alias
        self._is_narrow = all(output.dtype in HALVES for output in outputs)
        self._lanes: set[Variable] = set()
        self._inputs: dict[Buffer, str] = {}
        self._shared: set[Buffer] = set()
        self._sizes: dict[Size, str] = {}
        self._reciprocals: dict[Size, str] = {}
        self._maps: dict[TensorMap, str] = {}
        self._branches = 0
        self._faults: list[str] = []
        self._reach = [output.length for output in self._outputs]  # bounds on the magnitude of every index

    def bind(self, variable: Size, name: str) -> None:
        """`name` holds the variable's value, which must be inside its range, in the current block."""
        if isinstance(variable, Variable):
            self.source.remember(variable, name)
            self._reach.append(variable.extent)

    def named(self, name: str, dtype: DataType) -> Scalar:
        """A scalar for a value that the schedule's own code holds in the current block."""
        self.source.remember(stand_in := load(Buffer(name, dtype, 1), 0), name)
        return stand_in

    def lane(self, width: int) -> Size:
        """An index over the `width` neighbouring elements that one thread handles."""
        if width == 1:
            return 0
        self._lanes.add(lane := Variable("lane", width))
        return lane

    @contextlib.contextmanager
    def each(self, lane: Size) -> Iterator[None]:
        if not isinstance(lane, Variable):
            yield
            return
        with self.source.block(f"for (Index lane = 0; lane < {lane.extent}; ++lane)", unrolled=True):
            self.bind(lane, "lane")
            yield

    @contextlib.contextmanager
    def apart(self, header: str) -> Iterator[None]:
        """A block for a schedule of its own, which shares only the parameters."""
        with self.source.block(header, sealed=True):
            yield
        self.fold = lambda reduction: None

    def store(self, lane: Size, *elements: tuple[Buffer, Size, Scalar]) -> None:
        """For each lane, write values at offsets of outputs. What the values share is computed once."""
        vectors: dict[tuple[Buffer, Size], tuple[str, Size]] = {}
        for buffer, offset, _ in elements:
            if isinstance(lane, Variable) and (start := vector_start(offset, lane, self.facts)) is not None:
                vectors[buffer, offset] = (name := self.source.fresh("results"), start)
                self.source.line(f"Vector<{TYPES[_in_vectors(buffer, lane)]}, {lane.extent}> {name};")
        with self.each(lane):
            for buffer, offset, value in elements:
                vector = vectors.get((buffer, offset))
                place = f"{vector[0]}[lane]" if vector else f"{self.pointer(buffer)}[{self.index(offset)}]"
                dtype = _in_vectors(buffer, lane) if vector else buffer.dtype
                self.source.line(f"{place} = {TYPES[dtype]}({self.value(value)});")
        for (buffer, _), (name, start) in vectors.items():
            function = "store" if _in_vectors(buffer, lane) == buffer.dtype else "store_narrowed"
            self.source.line(f"{function}({self.address(buffer, start)}, {name});")

    def share(self, buffer: Buffer) -> None:
        """Declare a buffer in the block's shared memory, under its own name."""
        self._shared.add(buffer)
        self.source.line(f"__shared__ {TYPES[buffer.dtype]} {buffer.name}[{buffer.length}];")

    def pointer(self, buffer: Buffer) -> str:
        if buffer in self._shared:
            return buffer.name
        if buffer is self._overwritten:
            return "output0"
        return self._outputs.get(buffer) or self._inputs.setdefault(buffer, f"input{len(self._inputs)}")

    def tensor_map(self, tensor_map: TensorMap) -> str:
        self.pointer(tensor_map.buffer)  # the kernel reads it
        return self._maps.setdefault(tensor_map, f"map{len(self._maps)}")

    def address(self, buffer: Buffer, offset: Size) -> str:
        return f"{self.pointer(buffer)} + ({self.index(offset // 2 if buffer.dtype in NIBBLES else offset)})"

    def index(self, size: Size) -> str:
        self._reach.append(magnitude(size))
        parts = []
        for varying, stride in strides(size).items():
            scale = [] if varying and stride == 1 else [self._host_size(stride)]
            parts.append(" * ".join([*map(self._atom, varying), *scale]))
        return " + ".join(parts) or "0"

    def divisor(self, size: Size) -> str:
        """A size to divide by. One that only the host knows comes with its reciprocal, which saves the division."""
        if isinstance(size, int) or size.variables:
            return self.index(size)
        reciprocal = self._reciprocals.setdefault(size, f"reciprocal{len(self._reciprocals)}")
        return f"Divisor{{{self.index(size)}, {reciprocal}}}"

    def value(self, scalar: Scalar) -> str:
        if isinstance(scalar, Constant):
            return literal(scalar)
        if (known := self.source.recall(scalar)) is not None:
            return known
        with self.source.hoisted(scalar.variables):
            return self.source.remember(scalar, self._compute(scalar))

    def finish(
        self,
        name: str,
        operators: Sequence[str],
        blocks: Size,
        threads: int,
        shared_bytes: int = 0,
        headers: Sequence[str] = (),
        prefetched: Collection[Buffer] = (),
    ) -> Kernel:
        narrow = self.facts.decide_all(at_least(NARROW_INDEX_LIMIT, reach) for reach in dict.fromkeys(self._reach))
        parameters = [
            *(f"{TYPES[buffer.dtype]}* __restrict__ {name}" for buffer, name in self._outputs.items()),
            *(f"const {TYPES[buffer.dtype]}* __restrict__ {name}" for buffer, name in self._inputs.items()),
            *(f"const Index {name}" for name in self._sizes.values()),
            *(f"const Uint64 {name}" for name in self._reciprocals.values()),
            *(f"const __grid_constant__ TensorMap {name}" for name in self._maps.values()),
            *(["unsigned* fault", "const unsigned first_fault"] if self._faults else []),
        ]
        signature = ",".join(f"\n    {parameter}" for parameter in parameters)
        # Where shared memory limits occupancy anyway, the assembler must not spill registers to fit in another block.
        limits = f"{threads}, 1" if shared_bytes else threads
        nibbles = ["nibbles"] if any(buffer.dtype in NIBBLES for buffer in self._inputs) else []
        body = "".join(f"  {line}\n" for line in self._opening(prefetched)) + self.source.text
        sections = [
            f"// {', '.join(operators)}\n\nusing Index = {'int' if narrow else 'long long'};\n",
            *map(_header, dict.fromkeys(("prelude", "overlap", "arithmetic", *nibbles, *headers))),
            f'extern "C" __global__ void __launch_bounds__({limits}) {name}({signature}) {{\n{body}}}\n',
        ]
        reciprocals = (ceil_div(2**63, maximum(divisor, 1)) for divisor in self._reciprocals)
        arguments = tuple(self._outputs), tuple(self._inputs), (*self._sizes, *reciprocals), tuple(self._faults)
        return Kernel(name, "\n".join(sections), *arguments, blocks, threads, shared_bytes, tuple(self._maps))

    def _opening(self, prefetched: Collection[Buffer]) -> Iterator[str]:
        for buffer, name in self._inputs.items():
            if buffer in prefetched:
                yield f"prefetch<{buffer.length * buffer.dtype.bitwidth // 8}>({name});"
        # A restricted pointer that the wait is not given may be read ahead of it, so an output that is read counts too.
        read = [*self._inputs.values(), *([] if self._overwritten is None else [self.pointer(self._overwritten)])]
        yield f"await_predecessor({', '.join(read)});"

    def _host_size(self, size: Size) -> str:
        return str(size) if isinstance(size, int) else self._sizes.setdefault(size, f"size{len(self._sizes)}")

    def _atom(self, atom: Atom) -> str:
        if (known := self.source.recall(atom)) is not None:
            return known
        with self.source.hoisted(atom.variables):
            if isinstance(atom, DataIndex):
                return self.source.remember(atom, self.source.define("Index", "index", self.value(atom.value)))
            assert isinstance(atom, Call), f"{atom} is not bound"
            function = {"div": "quotient", "mod": "residue", "min": "smaller", "max": "larger"}[atom.name]
            stem, first = function, atom.operands[0]
            if atom.name in ("div", "mod") and not is_nonnegative(first):
                function = f"floor_{function}"
            arguments = list(map(self.index, atom.operands))
            if atom.name in ("div", "mod"):
                arguments[1] = self.divisor(atom.operands[1])
            call = f"{function}({', '.join(arguments)})"
            return self.source.remember(atom, self.source.define("Index", stem, call))

    def _compute(self, scalar: Scalar) -> str:
        define = functools.partial(self.source.define, TYPES[scalar.dtype])
        match scalar:
            case SizeValue():
                return define("number", self.index(scalar.size))
            case Load():
                return define("element", self._read(scalar))
            case Branch() if self._may_branch(scalar):
                return self._branch(scalar)
            case Apply():
                for form in forms(scalar, is_narrow=self._is_narrow):
                    if not any(map(self.source.recall, form.absorbed)):  # a schedule may have named one
                        return define(scalar.name, form.template.format(*map(self.value, form.operands)))
                return define(scalar.name, operation(scalar.name, scalar.dtype, list(map(self.value, scalar.operands))))
            case Checked():
                if scalar.complaint not in self._faults:
                    self._faults.append(scalar.complaint)
                value, valid, spare = (self.value(part) for part in (scalar.value, scalar.valid, scalar.spare))
                code = self._faults.index(scalar.complaint)
                self.source.line(f"if (!{valid}) atomicMax(fault, first_fault + {code});  // {scalar.complaint}")
                return define("checked", f"{valid} ? {value} : {spare}")
            case Anchor():
                return (isinstance(scalar, Reduce) and self.fold(scalar)) or self._fold_serially(scalar)
        raise AssertionError(f"no code for {type(scalar).__name__}")

    def _may_branch(self, choice: Branch) -> bool:
        """Not around an anchor, which other threads may help with, nor where a load has been made already."""
        parts = list(walk(*choice.operands[1:], loops=False))
        loads = [part for part in parts if isinstance(part, Load)]
        if len(loads) < 2 or self._branches >= _MOST_BRANCHES or any(isinstance(part, Anchor) for part in parts):
            return False
        return not any(map(self.source.recall, loads))

    def _branch(self, choice: Branch) -> str:
        """One branch serves all the lanes that are sure to take it, so that their loads stay wide."""
        condition, *sides = choice.operands
        lanes = (self._lanes & choice.variables) - condition.variables
        lane: Size = next(iter(lanes)) if len(lanes) == 1 else 0
        if (known := self.source.recall((choice, lane))) is not None:
            return known
        self._branches += 1
        with self.source.hoisted(choice.variables - variables(lane)):
            test, name, c_type = self.value(condition), self.source.fresh("chosen"), TYPES[choice.dtype]
            self.source.line(f"{c_type} {name}{f'[{lane.extent}]' if isinstance(lane, Variable) else ''};")
            result = name if lane == 0 else f"{name}[lane]"
            for header, side in zip((f"if ({test})", "else"), sides, strict=True):
                with self.source.block(header, sealed=True), self.each(lane):
                    self.source.line(f"{result} = {self.value(side)};")
            return self.source.remember((choice, lane), result)

    def _read(self, load: Load) -> str:
        is_packed = load.buffer.dtype in NIBBLES
        for lane in self._lanes & variables(load.offset):
            if (start := vector_start(load.offset, lane, self.facts)) is not None:
                key = (load.buffer, start, lane.extent)
                if (vector := self.source.recall(key)) is None:
                    with self.source.hoisted(variables(start)):
                        is_widened = _in_vectors(load.buffer, lane) != load.buffer.dtype
                        function = "load_nibbles" if is_packed else "load_widened" if is_widened else "load"
                        read = f"{function}<{lane.extent}>({self.address(load.buffer, start)})"
                        vector = self.source.remember(key, self.source.define("auto", "vector", read))
                return f"{vector}[lane]"
        pointer, offset = self.pointer(load.buffer), self.index(load.offset)
        return f"nibble({pointer}, {offset})" if is_packed else f"{pointer}[{offset}]"

    def accumulator(self, anchor: Anchor) -> str:
        """Declare the running result of a reduction."""
        combine = anchor.loop.combine
        name = self.source.fresh({"add": "sum", "multiply": "product"}.get(combine, "extreme"))
        self.source.line(f"{TYPES[anchor.dtype]} {name} = {self.value(neutral(combine, anchor.dtype))};")
        return name

    def _fold_serially(self, anchor: Anchor) -> str:
        result, k = self.accumulator(anchor), self.source.fresh("k")
        with self.source.block(f"for (Index {k} = 0; {k} < {self.index(anchor.loop.extent)}; ++{k})"):
            # A variable of its own, because the same reduction may already be looping around this one.
            self.bind(variable := Variable("k", anchor.loop.extent), k)
            term = self.value(anchor.element(variable))
            self.source.line(f"{result} = {operation(anchor.loop.combine, anchor.dtype, [result, term])};")
        return result


def _in_vectors(buffer: Buffer, lane: Size) -> DataType:
    """The type of a buffer's elements in registers. Halves are converted in pairs, as they are loaded and stored."""
    is_paired = isinstance(lane, Variable) and lane.extent % 2 == 0
    return DataType.FLOAT if buffer.dtype in HALVES and is_paired else buffer.dtype


@functools.cache
def _header(name: str) -> str:
    return importlib.resources.files("hexopt.kernels").joinpath("cuda", f"{name}.cuh").read_text(encoding="utf-8")
