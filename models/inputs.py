"""Valid inputs for the zoo's models, the same every time. The defaults are the usual sizes."""

import numpy as np
from numpy.typing import NDArray

from models.synthetic.builder import Arrays, noise

SMOLLM2_CACHE = [f"{layer}.{half}" for layer in range(30) for half in ("key", "value")]
_SMOLLM2_CACHE_HEADS, _SMOLLM2_HEAD_SIZE = 3, 64
_WORDS = (1000, 30000)  # ordinary tokens, in BERT's vocabulary and in SmolLM2's
_PHONEMES = (14, 60)


def sentences(batch: int = 1, sequence: int = 32) -> Arrays:
    """Each row has two more tokens of padding than the one before."""
    rows, positions = np.indices((batch, sequence), np.int64)
    return {
        "input_ids": _tokens(_WORDS, batch, sequence),
        "attention_mask": (positions < sequence - 2 * rows).astype(np.int64),
        "token_type_ids": (positions >= sequence // 2).astype(np.int64),
    }


def images(batch: int = 1) -> Arrays:
    return {"pixel_values": noise(batch, 3, 224, 224)}


def spectrograms(batch: int = 1) -> Arrays:
    return {"input_features": noise(batch, 80, 3000)}


def decoding_step(batch: int = 1, sequence: int = 1, past: int = 24) -> Arrays:
    """Each row has one more token of padding, on the left, than the one before."""
    rows, positions = np.indices((batch, past + sequence), np.int64)
    cache = noise(len(SMOLLM2_CACHE), batch, _SMOLLM2_CACHE_HEADS, past, _SMOLLM2_HEAD_SIZE)
    return {
        "input_ids": _tokens(_WORDS, batch, sequence),
        "attention_mask": (positions >= rows).astype(np.int64),
        **{f"past.{name}": array for name, array in zip(SMOLLM2_CACHE, cache, strict=True)},
    }


def utterance(phonemes: int = 30) -> Arrays:
    """The first and last of `scales` multiply Piper's random numbers, so zeros make it deterministic."""
    return {
        "input": _tokens(_PHONEMES, 1, phonemes),
        "input_lengths": np.array([phonemes], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


def _tokens(span: tuple[int, int], *shape: int) -> NDArray[np.int64]:
    return np.random.default_rng(shape).integers(*span, shape, np.int64)
