"""Fetches MiniLM, optimizes it, and checks the result on the GPU or, without one, on the simulator."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from hexopt import cli  # noqa: E402
from hexopt.base.errors import DeviceError  # noqa: E402
from hexopt.cli.output import Status  # noqa: E402
from hexopt.ep.device import open_device  # noqa: E402
from models.zoo import ZOO, RecipeError  # noqa: E402


def choose_device() -> str:
    try:
        print(f"Running on the GPU: {open_device('cuda').name}")
    except DeviceError as error:
        print(f"Running on the simulator, which checks results but gives no times ({error.__cause__ or error})")
        return "sim"
    return "cuda"


def main() -> int:
    print("Fetching MiniLM (90 MB) from the Hugging Face hub, unless it is cached", flush=True)
    try:
        original = str(ZOO["minilm"].path())
    except RecipeError as error:
        print(error, file=sys.stderr)
        return Status.BAD_INPUT
    optimized = ROOT / "build" / "minilm.onnx"
    optimized.parent.mkdir(exist_ok=True)
    return cli.main(["optimize", original, str(optimized)]) or cli.main(
        ["verify", original, str(optimized), "--device", choose_device()]
    )


if __name__ == "__main__":
    sys.exit(main())
