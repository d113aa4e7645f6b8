"""examples/decode.py, on a small decoder."""

from collections import Counter
from itertools import islice
from runpy import run_path

import numpy as np
import onnx_ir as ir
import onnxruntime as ort
import pytest

import hexopt
from hexopt import sim
from hexopt.ep.device import default_kind
from models.synthetic.llama import Llama
from tests.ep.processes import ROOT
from tests.ep.toy import open_session

DECODER = Llama(layers=1, heads=4, cache_heads=2, head_size=8, inner=48, vocabulary=100)
PROMPT, FIRST_STEPS, LATER_STEPS = [5, 17, 2], 8, 6


def on_the_cpu(model, count):
    """With no cache: each step reads all the tokens again."""
    session, tokens = ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"]), [*PROMPT]
    for _ in range(count):
        feed = DECODER.inputs(sequence=len(tokens), past=0) | {"input_ids": np.array([tokens])}
        tokens.append(int(session.run(["logits"], feed)[0][0, -1].argmax()))
    return tokens[len(PROMPT) :]


@pytest.mark.device
def test_a_step_updates_a_graph_and_copies_no_cache():
    hexopt.register()
    model = ir.to_proto(DECODER.build())
    steps = run_path(str(ROOT / "examples" / "decode.py"))["decode"](open_session(model, precision="fp32"), PROMPT)
    tokens = list(islice(steps, FIRST_STEPS))
    with sim.driver_calls() as calls:
        tokens += islice(steps, LATER_STEPS)
    assert tokens == on_the_cpu(model, FIRST_STEPS + LATER_STEPS)
    if default_kind() == "sim":
        per_step = {name: count / LATER_STEPS for name, count in Counter(calls).items()}
        assert (per_step["cuGraphLaunch"], per_step["cuMemcpyHtoDAsync_v2"], per_step["cuMemcpyDtoHAsync_v2"]) == (
            1,
            2,
            1,
        )
        assert per_step.keys().isdisjoint({"cuLaunchKernel", "cuGraphInstantiateWithFlags", "cuMemcpyDtoDAsync_v2"})
