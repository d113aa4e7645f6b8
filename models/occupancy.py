"""At batch 1, every contraction of BERT-base and ResNet-50 must have blocks for half of an H100's multiprocessors."""

import argparse
import sys
from collections.abc import Iterator

from hexopt import optimize, plan
from hexopt.base.wording import first_few
from hexopt.kernels.gpu import gpu_named
from models import inputs
from models.zoo import ZOO, RecipeError

GPU = "h100"
FEEDS = {
    "bert_ts": {f"1x{length}": inputs.sentences(1, length) for length in (32, 128)},
    "resnet50_ts": {"1x3x224x224": inputs.images()},
}
_CONTRACTIONS = {"MatMul", "Gemm", "Einsum", "Conv", "Attention"}
_ROW = "{:12} {:10} {:12} {:>13} {:>14}  {}"


def check(name: str, precision: str) -> Iterator[bool]:
    """Prints a row for each size."""
    model = optimize(ZOO[name].path(), precision=precision, gpu=GPU).model
    least = gpu_named(GPU).multiprocessors // 2
    for size, feed in FEEDS[name].items():
        launches = plan(model, inputs=feed, gpu=GPU).kernels
        found = [launch for launch in launches if not _CONTRACTIONS.isdisjoint(launch.operators)]
        faults = [f"{each.node} ({each.schedule}) has {each.blocks} blocks" for each in found if each.blocks < least]
        figures = len(found), min(each.blocks for each in found), "FAILED" if faults else "passed"
        print(_ROW.format(name, precision, size, *figures), *first_few(faults), sep="\n    ", flush=True)
        yield not faults


def main() -> int:
    argparse.ArgumentParser(prog="python -m models.occupancy", description=__doc__).parse_args()
    print(_ROW.format("model", "precision", "input", "contractions", "fewest blocks", "").rstrip())
    try:
        passed = [ok for name in FEEDS for precision in ("tf32", "fp16") for ok in check(name, precision)]
    except RecipeError as error:
        sys.exit(str(error))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
