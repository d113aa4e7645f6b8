"""Convolutions, pools and resampling with random attributes, on the device against ONNX Runtime.

HEXOPT_SEEDS=100:300 runs other seeds.
"""

import os

import onnx
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from tests.harness import assert_close, cpu_session, op_types, optimized, run_on_device
from tests.ops.random_images import KINDS, draw

pytestmark = pytest.mark.device

SEEDS = range(*map(int, os.environ.get("HEXOPT_SEEDS", "3").split(":")))


def _accepted(case):
    """Each feed that ONNX Runtime runs, with its outputs."""
    for feed in case.feeds:
        try:
            yield feed, cpu_session(case.model).run(None, feed)
        except (errors.Fail, errors.InvalidArgument, errors.RuntimeException):
            continue


def _runs_on_device(case, precision):
    if not (accepted := list(_accepted(case))):
        return False
    result, feeds = optimized(case.model, precision=precision), [feed for feed, _ in accepted]
    fused = all(op_type.startswith("Fused") for op_type in op_types(result))
    outputs = run_on_device(result, *feeds) if fused else [cpu_session(result).run(None, feed) for feed in feeds]
    for found, (_, expected) in zip(outputs, accepted, strict=True):
        assert_close(found, expected, 5e-3 if precision == "tf32" and "Conv" in op_types(case.model)[0] else None)
    return fused


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_random_attributes(kind):
    on_device = 0
    for seed in SEEDS:
        case = draw(kind, seed)
        try:
            on_device += _runs_on_device(case, "tf32" if seed % 3 else "fp32")
        except Exception as error:
            error.add_note(f"seed {seed}: {onnx.printer.to_text(case.model.graph.node[0])}")
            raise
    assert on_device > len(SEEDS) // 2
