"""Greedy decoding whose KV cache never leaves the device: `python examples/decode.py decoder.onnx 1 4093 198`.

The model takes `input_ids`, `attention_mask` and a `past.NAME` for each cache, of shape (batch, heads, length, size).
It gives `logits` and each `present.NAME`. A step copies its tokens and mask in, and the logits out.
"""

import sys
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import onnxruntime as ort

import hexopt


def decode(session: ort.InferenceSession, prompt: Sequence[int]) -> Iterator[int]:
    cache = {}
    for each in session.get_inputs():
        if each.name.startswith("past."):
            _, heads, _, size = each.shape
            dtype = np.float16 if each.type == "tensor(float16)" else np.float32
            cache[each.name] = ort.OrtValue.ortvalue_from_shape_and_type((1, heads, 0, size), dtype, "cuda")

    tokens, length = list(prompt), len(prompt)
    while True:
        # A new binding, since an old one would keep its outputs and their shapes.
        binding = session.io_binding()
        binding.bind_cpu_input("input_ids", np.array([tokens], np.int64))
        binding.bind_cpu_input("attention_mask", np.ones((1, length), np.int64))
        binding.bind_output("logits", "cpu")
        for name, value in cache.items():
            binding.bind_ortvalue_input(name, value)
            binding.bind_output(name.replace("past.", "present.", 1), "cuda")
        session.run_with_iobinding(binding)

        logits, *presents = binding.get_outputs()
        cache = dict(zip(cache, presents, strict=True))
        tokens, length = [int(logits.numpy()[0, -1].argmax())], length + 1
        yield tokens[0]


if __name__ == "__main__":
    hexopt.register()
    opened = ort.InferenceSession(sys.argv[1], providers=["HexoptExecutionProvider"])
    for token in islice(decode(opened, [int(word) for word in sys.argv[2:]]), 20):
        print(token, flush=True)
