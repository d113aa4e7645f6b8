"""Greedy decoding with SmolLM2: each step is fed the cache that the step before it returned."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from hexopt import sim
from models.inputs import SMOLLM2_CACHE, decoding_step
from models.synthetic.builder import Arrays

PROMPT = (6403, 1980, 253, 655, 28, 665, 436)  # "Once upon a time, there was"
TOKENS = 8
MOST_READ = 1.15  # by a step, for each byte of its weights and its cache


def bytes_stored(model: ir.Model, feed: Arrays) -> int:
    weights = (value.const_value.nbytes for value in model.graph.initializers.values() if value.const_value)
    return sum(weights) + sum(array.nbytes for name, array in feed.items() if name.startswith("past."))


def bytes_read(launches: Sequence[sim.Launch]) -> int:
    """Each launch starts with an empty cache."""
    return sum(traffic.dram_bytes for launch in launches for traffic in launch.loads.values())


def greedy_tokens(run: Callable[[Arrays], Arrays]) -> list[int]:
    """The first step takes the whole prompt and an empty cache."""
    feed = decoding_step(sequence=len(PROMPT), past=0) | {"input_ids": np.array([PROMPT], np.int64)}
    tokens: list[int] = []
    while len(tokens) < TOKENS:
        outputs = run(feed)
        tokens.append(int(outputs["logits"][0, -1].argmax()))
        feed = {
            "input_ids": np.array([tokens[-1:]], np.int64),
            "attention_mask": np.ones((1, len(PROMPT) + len(tokens)), np.int64),
            **{f"past.{name}": outputs[f"present.{name}"] for name in SMOLLM2_CACHE},
        }
    return tokens
