"""Replaces the noise in a decoder's cache with keys and values that the decoder itself computed.

On noise, SmolLM2 magnifies rounding errors up to a thousandfold, and correct rewrites would fail a comparison.
"""

from pathlib import Path

import onnxruntime as ort

from models.inputs import SMOLLM2_CACHE, decoding_step
from models.synthetic.builder import Arrays


def prefill(decoder: Path, feeds: dict[str, Arrays]) -> dict[str, Arrays]:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(decoder, options, ["CPUExecutionProvider"])

    def cache_for(feed: Arrays) -> Arrays:
        batch, total = feed["attention_mask"].shape
        prompt = decoding_step(batch, sequence=total - feed["input_ids"].shape[1], past=0)
        present = session.run([f"present.{name}" for name in SMOLLM2_CACHE], prompt)
        return {f"past.{name}": array for name, array in zip(SMOLLM2_CACHE, present, strict=True)}

    return {size: feed | cache_for(feed) for size, feed in feeds.items()}
