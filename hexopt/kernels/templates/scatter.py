"""The schedule of an accumulation: a map fills the table, and then a thread applies each update atomically."""

from hexopt.expr import scalar
from hexopt.expr.index import loop_index, unflatten
from hexopt.expr.size import ceil_div, minimum
from hexopt.kernels.maps.map import THREADS, Map
from hexopt.kernels.schedule import Schedule, Store, Target, Work, schedule_template
from hexopt.kernels.writing.writer import Writer
from hexopt.ops.results import Result
from hexopt.ops.scatter import Accumulation


class Scatter(Schedule):
    name = "scatter"
    headers = ("atomics",)
    threads = THREADS

    def __init__(self, template: Accumulation, result: Result) -> None:
        table, targets, updates = template.operands
        self.outputs, self.blocks = [result], ceil_div(updates.length, THREADS)
        self._combine, self._length = template.combine, updates.length
        self._update = loop_index("update", updates.length)
        number, column = unflatten(self._update, updates.shape)
        self._target, self._value = targets.at((number,)), updates.at((number, column))
        self._offset = scalar.as_index(self._target, table.shape[0]) * table.shape[1] + column

    def work(self) -> Work:
        evaluations = [(self._target, self._length), (self._value, self._length)]
        (table,) = self.outputs
        return Work(
            evaluations, flops=self._length, written=minimum(self._length, table.length) * int(table.dtype.itemsize)
        )

    def write(self, writer: Writer) -> None:
        writer.source.line(f"const Index thread = block * {THREADS} + threadIdx.x;")
        with writer.source.block(f"if (thread < {writer.index(self._length)})"):
            writer.bind(self._update, "thread")
            place, value = writer.address(self.outputs[0], self._offset), writer.value(self._value)
            writer.source.line(f"atomic_{self._combine}({place}, {value});")


@schedule_template.register
def _(template: Accumulation, result: Result, target: Target) -> list[Schedule]:
    return [Map([Store(result, template.operands[0])]), Scatter(template, result)]
