"""What SmolLM2 loses to fp16, int8 and int4, on real text. The optimized files run on the CPU provider."""

import argparse
import platform
import tempfile
from pathlib import Path

import hexopt
from hexopt.graph.load import load
from hexopt.verifier.runner import Runner
from models.compression import DECODER
from models.loss import Loss, Predictions, passages

_MODES = ((None, "fp16"), ("int8", "tf32"), ("int8", "fp16"), ("int4", "tf32"), ("int4", "fp16"))


def _print_row(label: str, file: Path, loss: Loss) -> None:
    figures = f"{loss.agreement:.1%} | {loss.divergence:.2g} | {loss.perplexity:.2f}"
    print(f"| {label} | {file.stat().st_size / 1e6:.0f} MB | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.compression_loss", description=__doc__)
    parser.add_argument("--passages", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=128, help="in each passage")
    arguments = parser.parse_args()
    print(f"The text is the language reference of Python {platform.python_version()}.\n")
    print("| Options | File | Top-1 agreement | KL divergence | Perplexity |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="hexopt-") as scratch:

        def runner(file: Path) -> Runner:
            return Runner(file, load(file), "cpu", Path(scratch, "session"))

        original, file = runner(DECODER.path()), Path(scratch, "optimized.onnx")
        predictions = Predictions(original.run, passages(arguments.passages, arguments.tokens))
        _print_row("The original", DECODER.path(), predictions.loss_of(original.run))
        for weights, precision in _MODES:
            hexopt.optimize(DECODER.path(), file, weights=weights, precision=precision)
            options = [f"--weights {weights}"] * bool(weights) + [f"--precision {precision}"] * (precision != "tf32")
            _print_row(f"`{' '.join(options)}`", file, predictions.loss_of(runner(file).run))


if __name__ == "__main__":
    main()
