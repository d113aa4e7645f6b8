"""Greedy decoding with SmolLM2: each step is fed the cache that the step before it returned."""

from collections.abc import Callable

import numpy as np

from models.inputs import SMOLLM2_CACHE, decoding_step
from models.synthetic.builder import Arrays

PROMPT = (6403, 1980, 253, 655, 28, 665, 436)  # "Once upon a time, there was"
TOKENS = 8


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
