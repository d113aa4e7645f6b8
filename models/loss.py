"""How far a lossy SmolLM2 strays from the float32 one, in its predictions of each next token of real text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pydoc_data.topics import topics

import numpy as np

from models.inputs import decoding_step
from models.synthetic.builder import Arrays

_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Loss:
    agreement: float  # the share of positions with the same likeliest token
    divergence: float  # KL(float32 ‖ lossy), in nats a token
    perplexity: float  # of the text


def passages(count: int, length: int) -> list[np.ndarray]:
    """Tokens from evenly spaced places in the language reference that comes with Python."""
    from tokenizers import Tokenizer

    tokens = Tokenizer.from_pretrained(_TOKENIZER).encode("\n\n".join(topics[name] for name in sorted(topics))).ids
    starts = np.linspace(0, len(tokens) - length, count + 2, dtype=int)[1:-1]
    return [np.array(tokens[start : start + length], np.int64) for start in starts]


class Predictions:
    def __init__(self, run: Callable[[Arrays], Arrays], text: Sequence[np.ndarray]) -> None:
        """`run` is the float32 model."""
        self._text, self._wanted = text, [_log_probabilities(run, tokens) for tokens in text]

    def loss_of(self, run: Callable[[Arrays], Arrays]) -> Loss:
        means = []
        for tokens, wanted in zip(self._text, self._wanted, strict=True):
            got = _log_probabilities(run, tokens)
            agrees, divergence = wanted.argmax(1) == got.argmax(1), (np.exp(wanted) * (wanted - got)).sum(1)
            means.append((agrees.mean(), divergence.mean(), -got[np.arange(len(tokens) - 1), tokens[1:]].mean()))
        agreement, divergence, surprise = np.mean(means, 0)
        return Loss(float(agreement), float(divergence), float(np.exp(surprise)))


def _log_probabilities(run: Callable[[Arrays], Arrays], tokens: np.ndarray) -> np.ndarray:
    logits = run(decoding_step(sequence=len(tokens), past=0) | {"input_ids": tokens[None]})["logits"][0]
    shifted = logits.astype(np.float64) - logits.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))
