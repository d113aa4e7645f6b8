"""A Llama-style decoder that takes a cache of past keys and values, and returns it extended."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from models.synthetic.blocks import MASKED, attend, linear, rms_norm, split_heads
from models.synthetic.builder import Arrays, Builder, Dims

_ROLES = ("key", "value")
_ROTARY_BASE = 100_000.0


@dataclass(frozen=True)
class _Positions:
    """What every layer needs to know about where its tokens stand."""

    cos: ir.Value
    sin: ir.Value
    mask: ir.Value


@dataclass(frozen=True, kw_only=True)
class Llama:
    layers: int
    heads: int
    cache_heads: int
    head_size: int
    inner: int
    vocabulary: int

    @property
    def width(self) -> int:
        return self.heads * self.head_size

    def build(self) -> ir.Model:
        g = Builder("llama", opset=20)
        ids = g.input("input_ids", ["batch", "sequence"], ir.DataType.INT64)
        attention_mask = g.input("attention_mask", ["batch", "past + sequence"], ir.DataType.INT64)
        cache = {name: g.input(f"past.{name}", self._cache_dims("past")) for name in self._cache_names()}
        positions = self._positions(g, g.size(cache["0.key"], 2), g.size(ids, 1), attention_mask)
        words = g.weight("words", self.vocabulary, self.width)
        x = g.Gather(words, ids)
        for layer in range(self.layers):
            x = g.Add(x, self._attention(g, layer, rms_norm(g, f"layer{layer}.norm1", x, self.width), cache, positions))
            x = g.Add(x, self._feed_forward(g, f"layer{layer}", rms_norm(g, f"layer{layer}.norm2", x, self.width)))
        logits = g.MatMul(rms_norm(g, "norm", x, self.width), g.Transpose(words, perm=[1, 0]))
        present = {f"present.{name}": (cache[name], self._cache_dims("past + sequence")) for name in cache}
        return g.finish({"logits": (logits, ["batch", "sequence", self.vocabulary]), **present})

    def inputs(self, batch: int = 1, sequence: int = 1, past: int = 24) -> Arrays:
        rng = np.random.default_rng(0)
        cache_shape = (batch, self.cache_heads, past, self.head_size)
        return {
            "input_ids": rng.integers(self.vocabulary, size=(batch, sequence)),
            "attention_mask": np.ones((batch, past + sequence), np.int64),
            **{f"past.{name}": rng.standard_normal(cache_shape, np.float32) for name in self._cache_names()},
        }

    def _cache_names(self) -> list[str]:
        return [f"{layer}.{role}" for layer in range(self.layers) for role in _ROLES]

    def _cache_dims(self, length: str) -> Dims:
        return ["batch", self.cache_heads, length, self.head_size]

    def _positions(self, g: Builder, past: ir.Value, sequence: ir.Value, attention_mask: ir.Value) -> _Positions:
        total = g.Add(past, sequence)
        queries, keys = g.unsqueeze(g.Range(past, total, 1), 1), g.Range(0, total, 1)
        visible = g.And(g.LessOrEqual(keys, queries), g.Cast(g.unsqueeze(attention_mask, 1, 2), to=ir.DataType.BOOL))
        frequencies = _ROTARY_BASE ** -(np.arange(0, self.head_size, 2) / self.head_size)
        half = g.Mul(g.Cast(queries, to=ir.DataType.FLOAT), frequencies)
        angles = g.Concat(half, half, axis=-1)
        return _Positions(g.Cos(angles), g.Sin(angles), g.Where(visible, 0.0, MASKED))

    def _attention(
        self, g: Builder, layer: int, x: ir.Value, cache: dict[str, ir.Value], positions: _Positions
    ) -> ir.Value:
        """Also extends this layer's entries in `cache`."""

        def project(role: str, heads: int) -> ir.Value:
            flat = linear(g, f"layer{layer}.{role}", x, self.width, heads * self.head_size, bias=False)
            return split_heads(g, flat, heads, self.head_size)

        def remember(role: str, new: ir.Value) -> ir.Value:
            cache[f"{layer}.{role}"] = g.Concat(cache[f"{layer}.{role}"], new, axis=-2)
            return self._repeat_heads(g, cache[f"{layer}.{role}"])

        query = self._rotate(g, project("query", self.heads), positions)
        key = remember("key", self._rotate(g, project("key", self.cache_heads), positions))
        value = remember("value", project("value", self.cache_heads))
        context = attend(g, query, key, value, positions.mask, self.heads, self.head_size)
        return linear(g, f"layer{layer}.output", context, self.width, self.width, bias=False)

    def _rotate(self, g: Builder, x: ir.Value, positions: _Positions) -> ir.Value:
        middle = self.head_size // 2
        low, high = g.Slice(x, [0], [middle], [3], [1]), g.Slice(x, [middle], [np.iinfo(np.int64).max], [3], [1])
        return g.Add(g.Mul(x, positions.cos), g.Mul(g.Concat(g.Neg(high), low, axis=-1), positions.sin))

    def _repeat_heads(self, g: Builder, x: ir.Value) -> ir.Value:
        batch, length, repeats = g.size(x, 0), g.size(x, 2), self.heads // self.cache_heads
        repeated = g.Expand(g.unsqueeze(x, 2), g.shape(batch, self.cache_heads, repeats, length, self.head_size))
        return g.Reshape(repeated, g.shape(batch, self.heads, length, self.head_size))

    def _feed_forward(self, g: Builder, name: str, x: ir.Value) -> ir.Value:
        gate, up = (linear(g, f"{name}.{role}", x, self.width, self.inner, bias=False) for role in ("gate", "up"))
        return linear(g, f"{name}.down", g.Mul(g.Mul(gate, g.Sigmoid(gate)), up), self.inner, self.width, bias=False)
