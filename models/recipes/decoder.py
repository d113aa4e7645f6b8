"""A Llama-style decoder, with past keys and values in and present ones out."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, DynamicCache

from models import inputs
from models.recipes.exporters import dynamo

_PAST = [f"past.{name}" for name in inputs.SMOLLM2_CACHE]
_PRESENT = [f"present.{name}" for name in inputs.SMOLLM2_CACHE]


def smollm2_kv_dyn(destination: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32)
    axes = {
        "input_ids": {0: "batch", 1: "sequence"},
        "attention_mask": {0: "batch", 1: "total"},
        **{name: {0: "batch", 2: "past"} for name in _PAST},
    }
    example = inputs.decoding_step(batch=2, sequence=4, past=8)
    dynamo(_FlatCache(model), example, axes, ["logits", *_PRESENT], destination)


class _FlatCache(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor, **past: torch.Tensor) -> dict[str, Any]:
        cache = DynamicCache()
        for layer, (key, value) in enumerate(zip(_PAST[::2], _PAST[1::2], strict=True)):
            cache.update(past[key], past[value], layer)
        logits = self.model(input_ids, attention_mask, past_key_values=cache, use_cache=True).logits
        present = (half for layer in cache.layers for half in (layer.keys, layer.values))
        return {"logits": logits, **dict(zip(_PRESENT, present, strict=True))}
