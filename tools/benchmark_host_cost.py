"""What one run with IOBinding costs the host, with a driver that does no work."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import onnx
import onnxruntime as ort

import hexopt
from hexopt.ep.bridge import PROVIDER_NAME
from models.inputs import decoding_step
from models.synthetic.builder import Arrays, noise
from models.zoo import ZOO
from tools import null_device
from tools.measuring import print_table

_TURN = 50  # runs in a row
_ONE_NODE = '<ir_version: 10, opset_import: ["": 23]> g (float[n] x) => (float[n] y) { y = Relu(x) }'


class Bound:
    """A session, with its inputs and outputs in its provider's memory."""

    def __init__(self, model: Path | bytes, provider: str, feed: Arrays) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = ort.InferenceSession(model, options, providers=[provider])
        self._memory = "cuda" if provider == PROVIDER_NAME else "cpu"
        self._names = [output.name for output in self._session.get_outputs()]
        self._binding = self._session.io_binding()
        self.bind(feed)
        self.run()

    def bind(self, feed: Arrays, carried: Mapping[str, str] | None = None) -> None:
        """`carried` names the outputs of the last run that become inputs. The next run allocates its outputs."""
        last = dict(zip(self._names, self._binding.get_outputs(), strict=True)) if carried else {}
        values = {name: ort.OrtValue.ortvalue_from_numpy(array, self._memory) for name, array in feed.items()}
        # A new binding, since `get_outputs` gives references into the old one.
        binding = self._session.io_binding()
        for name, value in (values | {name: last[output] for name, output in (carried or {}).items()}).items():
            binding.bind_ortvalue_input(name, value)
        for name in self._names:
            binding.bind_output(name, self._memory)
        self._binding = binding

    def run(self) -> float:
        """Microseconds."""
        start = time.perf_counter_ns()
        self._session.run_with_iobinding(self._binding)
        return (time.perf_counter_ns() - start) / 1000


def stock_model_like(model: Path) -> tuple[bytes, Arrays]:
    """With its feed. It has as many inputs and outputs, of the same names, and does next to nothing with them."""
    graph = onnx.load(model, load_external_data=False).graph
    inputs, outputs = ([value.name for value in side] for side in (graph.input, graph.output))
    nodes = [
        onnx.helper.make_node("Concat", inputs[: len(outputs)], ["all"], axis=0),
        onnx.helper.make_node("Split", ["all"], outputs, num_outputs=len(outputs)),
    ]
    takes, gives = (
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n"]) for name in side]
        for side in (inputs, outputs)
    )
    stock = onnx.parser.parse_model(_ONE_NODE)
    stock.graph.CopyFrom(onnx.helper.make_graph(nodes, "stock", takes, gives))
    return stock.SerializeToString(), {name: noise(1) for name in inputs}


def repeated(sessions: Sequence[Bound], rounds: int) -> list[float]:
    """For each, the median run of its quickest turn. They take turns, so that the machine's load meets all alike."""
    turns = [[statistics.median(each.run() for _ in range(_TURN)) for each in sessions] for _ in range(rounds)]
    return list(map(min, zip(*turns, strict=True)))


def decode(decoder: Bound, cache: Iterable[str], lengths: Iterable[int]) -> Iterator[float]:
    """A step for each length of the cache, which must follow that of the last run."""
    carried = {name: name.replace("past", "present") for name in cache}
    step = {name: array for name, array in decoding_step(past=0).items() if name not in carried}
    for past in lengths:
        decoder.bind(step | {"attention_mask": step["attention_mask"].repeat(past + 1, axis=1)}, carried)
        yield decoder.run()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark_host_cost", description=__doc__)
    parser.add_argument("--rounds", type=int, default=200, metavar="N", help="turns on a repeated shape (default: 200)")
    parser.add_argument("--steps", type=int, default=1000, metavar="N", help="tokens to decode (default: 1000)")
    arguments = parser.parse_args()
    device = null_device.install()
    hexopt.register()

    one_node = onnx.parser.parse_model(_ONE_NODE)
    sessions = {"One node, CPU provider": Bound(one_node.SerializeToString(), "CPUExecutionProvider", {"x": noise(4)})}
    models: dict[str, tuple[Path | onnx.ModelProto, Arrays]] = {"One node": (one_node, {"x": noise(4)})}
    models |= {name: (ZOO[name].path(), ZOO[name].inputs()) for name in ("minilm", "resnet50_ts", "smollm2_kv_dyn")}
    with tempfile.TemporaryDirectory(prefix="hexopt-") as scratch:
        for name, (model, feed) in models.items():
            hexopt.optimize(model, path := Path(scratch, "optimized.onnx"))
            sessions[name] = Bound(path, PROVIDER_NAME, feed)
    stock, feed = stock_model_like(ZOO["smollm2_kv_dyn"].path())
    sessions["Its inputs and outputs, CPU provider"] = Bound(stock, "CPUExecutionProvider", feed)

    times = repeated(list(sessions.values()), arguments.rounds)
    rows = [(name, f"{each:.1f}", f"{each / times[0]:.2f}") for name, each in zip(sessions, times, strict=True)]
    print_table("A repeated shape", ["", "µs", "÷ the first"], rows)

    feed, before = models["smollm2_kv_dyn"][1], device.variants
    first = feed["attention_mask"].shape[1]
    cache = [name for name in feed if name.startswith("past")]
    steps = sorted(decode(sessions["smollm2_kv_dyn"], cache, range(first, first + arguments.steps)))
    cells = [f"{steps[int(len(steps) * share)]:.0f}" for share in (0.5, 0.9)]
    headings = ["", "Median µs", "90th percentile", "Steps", "New variants"]
    print_table("A new shape", headings, [("smollm2_kv_dyn", *cells, str(len(steps)), str(device.variants - before))])


if __name__ == "__main__":
    main()
