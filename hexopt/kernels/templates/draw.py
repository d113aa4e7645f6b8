"""The schedule of a random operator's key: one thread advances a counter.

The counter is in device memory, so that a CUDA graph gives new numbers each time that it is replayed.
"""

from hexopt.kernels.schedule import Schedule, Target, Work, schedule_template
from hexopt.kernels.writing.writer import Writer
from hexopt.ops.randomness import Draw
from hexopt.ops.results import Result


class Drawing(Schedule):
    name = "draw"
    blocks = threads = 1
    is_solitary = True  # draws that shared a launch would come in no fixed order, whatever their seeds

    def __init__(self, template: Draw) -> None:
        self.outputs = [template.ticket, template.counters]
        self._counter = 0 if template.is_seeded else 1

    def work(self) -> Work:
        return Work([])

    def write(self, writer: Writer) -> None:
        ticket, counters = self.outputs
        writer.source.line(f"*{writer.pointer(ticket)} = atomicAdd({writer.address(counters, self._counter)}, 1);")


@schedule_template.register
def _(template: Draw, result: Result, target: Target) -> list[Schedule]:
    return [Drawing(template)]
