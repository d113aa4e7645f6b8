"""How the cost of `hexopt optimize --target onnx` grows with a graph's nodes, its weights and the user's rules."""

import argparse
import itertools
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hexopt import verify
from hexopt.graph.edit import count_nodes
from hexopt.graph.save import save
from models.synthetic.encoders import Bert
from tools.measuring import (
    MEGABYTE,
    Cost,
    ProcessError,
    measure_hexopt,
    memory_limit,
    print_table,
    stored_bytes,
)

OVER_2_GB = Bert(layers=12, width=2048, heads=16, opset=17)
IDLE_RULES = 100

# An idle rule is rooted at an operator that is common in the graph, so it is tried often, and then fails on an operand.
_COMMON = ("Add", "Mul", "MatMul", "Reshape", "Gather")
_ABSENT = ("Acos", "Acosh", "Asin", "Asinh", "Atan")
_IDLE_RULE = '''
@rule(op.{0}(op.{1}(op.{2}("x")), "y"))
def idle_{index}(build, x, y):
    """Matches nothing."""
    return build.{0}(x, y)
'''


def idle_rules(count: int) -> str:
    """The text of a rule file."""
    patterns = itertools.islice(itertools.product(_ABSENT, _ABSENT, _COMMON), count)
    rules = (_IDLE_RULE.format(*reversed(operators), index=index) for index, operators in enumerate(patterns))
    return "\n".join(["from hexopt.rules import op, rule\n", *rules])


def write_encoder(nodes: int, path: Path) -> int:
    """A narrow BERT, as an exporter writes it, with the number of layers that comes nearest. Returns its node count."""

    def encoder(layers: int) -> Bert:
        return Bert(layers=layers, width=16, heads=2, opset=11, vocabulary=100, positions=64)

    stem, one_layer = (count_nodes(encoder(layers).build()) for layers in (0, 1))
    model = encoder(max(1, round((nodes - stem) / (one_layer - stem)))).build()
    save(model, path)
    return count_nodes(model)


def scale_nodes(sizes: Sequence[int], repeats: int, scratch: Path) -> None:
    """The first row is one layer. It stands for starting up, which would otherwise hide a time that grows too fast."""
    files = {size: scratch / f"{size}.onnx" for size in (0, *sizes)}
    nodes = [write_encoder(size, file) for size, file in files.items()]
    samples = [[measure_hexopt(file, scratch / "out.onnx") for file in files.values()] for _ in range(repeats)]
    costs = [Cost.best(column) for column in zip(*samples, strict=True)]
    start, first = costs[0].seconds, costs[1].seconds
    rows = [[f"{nodes[0]:,}", f"{start:.2f}", "", "", _megabytes(costs[0].peak_bytes)]]
    for count, cost in zip(nodes[1:], costs[1:], strict=True):
        net = f"{(cost.seconds - start) / (first - start):.1f}" if first > start else ""
        rows.append(
            [f"{count:,}", f"{cost.seconds:.2f}", f"{cost.seconds / first:.1f}", net, _megabytes(cost.peak_bytes)]
        )
    print_table("Nodes", ["nodes", "CPU s", "ratio", "ratio without start-up", "peak MB"], rows)


def scale_rules(sizes: Sequence[int], repeats: int, scratch: Path) -> None:
    source, destination, rules = scratch / "in.onnx", scratch / "out.onnx", scratch / "idle.py"
    rules.write_text(idle_rules(IDLE_RULES))
    rows = []
    for size in sizes:
        nodes = write_encoder(size, source)
        samples = [
            (measure_hexopt(source, destination), measure_hexopt(source, destination, "--rules", rules))
            for _ in range(repeats)
        ]
        plain, ruled = (Cost.best(column).seconds for column in zip(*samples, strict=True))
        rows.append([f"{nodes:,}", f"{plain:.2f}", f"{ruled:.2f}", f"{ruled / plain - 1:+.1%}"])
    print_table(f"{IDLE_RULES} rules that match nothing", ["nodes", "CPU s without", "CPU s with", "change"], rows)


def scale_weights(architecture: Bert, scratch: Path) -> bool:
    source, destination = scratch / "large.onnx", scratch / "smaller.onnx"
    save(architecture.build(), source)
    cost = measure_hexopt(source, destination)
    verification = verify(source, destination, inputs=architecture.inputs())
    sizes = stored_bytes(source), stored_bytes(destination), cost.peak_bytes, memory_limit(stored_bytes(source))
    row = [*map(_megabytes, sizes), f"{cost.seconds:.2f}", "; ".join(verification.differences) or "agree"]
    print_table("Weights", ["MB in", "MB out", "peak MB", "limit MB", "CPU s", "outputs"], [row])
    return verification.ok


def _megabytes(n_bytes: float) -> str:
    return f"{n_bytes / MEGABYTE:,.0f}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark_scaling", description=__doc__)
    parser.add_argument(
        "--nodes", type=int, nargs="+", default=[2_000, 20_000], metavar="N", help="default: 2000 20000"
    )
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="runs of each case (default: 3)")
    parser.add_argument("--large", action="store_true", help="add a model of over 2 GB, with external data")
    arguments = parser.parse_args()
    if min(arguments.repeats, *arguments.nodes) < 1:
        parser.error("--repeats and --nodes must be at least 1")
    with tempfile.TemporaryDirectory(prefix="hexopt-") as folder:
        scratch, sizes = Path(folder), sorted(set(arguments.nodes))
        try:
            scale_nodes(sizes, arguments.repeats, scratch)
            scale_rules(sizes[:2], arguments.repeats, scratch)
            return 0 if not arguments.large or scale_weights(OVER_2_GB, scratch) else 1
        except ProcessError as error:
            sys.exit(f"hexopt failed: {error}")


if __name__ == "__main__":
    sys.exit(main())
