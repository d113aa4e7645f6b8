"""Transformer encoders of text, images and sound."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from models.synthetic.blocks import additive_mask, attend, convolution, gelu, layer_norm, linear, split_heads
from models.synthetic.builder import Arrays, Builder, noise


@dataclass(frozen=True, kw_only=True)
class Encoder:
    layers: int
    width: int
    heads: int
    opset: int

    def _attention(self, g: Builder, name: str, x: ir.Value, mask: ir.Value | None) -> ir.Value:
        head_size = self.width // self.heads
        query, key, value = (
            split_heads(g, linear(g, f"{name}.{role}", x, self.width, self.width), self.heads, head_size)
            for role in ("query", "key", "value")
        )
        context = attend(g, query, key, value, mask, self.heads, head_size)
        return linear(g, f"{name}.output", context, self.width, self.width)

    def _feed_forward(self, g: Builder, name: str, x: ir.Value) -> ir.Value:
        inner = 4 * self.width
        return linear(g, f"{name}.down", gelu(g, linear(g, f"{name}.up", x, self.width, inner)), inner, self.width)

    def _pre_norm_layers(self, g: Builder, x: ir.Value) -> ir.Value:
        for name in self.layer_names():
            x = g.Add(x, self._attention(g, name, layer_norm(g, f"{name}.norm1", x, self.width), None))
            x = g.Add(x, self._feed_forward(g, name, layer_norm(g, f"{name}.norm2", x, self.width)))
        return layer_norm(g, "norm", x, self.width)

    def layer_names(self) -> list[str]:
        return [f"layer{index}" for index in range(self.layers)]


@dataclass(frozen=True, kw_only=True)
class Bert(Encoder):
    vocabulary: int = 30522
    positions: int = 512

    def build(self) -> ir.Model:
        g = Builder("bert", self.opset)
        ids, attention_mask, types = (
            g.input(name, ["batch", "sequence"], ir.DataType.INT64)
            for name in ("input_ids", "attention_mask", "token_type_ids")
        )
        positions = g.Slice([range(self.positions)], [0], g.shape(g.size(ids, 1)), [1], [1])
        x = g.Gather(g.weight("words", self.vocabulary, self.width), ids)
        x = g.Add(x, g.Gather(g.weight("types", 2, self.width), types))
        x = g.Add(x, g.Gather(g.weight("positions", self.positions, self.width), positions))
        x = layer_norm(g, "norm", x, self.width)
        mask = additive_mask(g, attention_mask)
        for name in self.layer_names():
            x = layer_norm(g, f"{name}.norm1", g.Add(self._attention(g, name, x, mask), x), self.width)
            x = layer_norm(g, f"{name}.norm2", g.Add(self._feed_forward(g, name, x), x), self.width)
        return g.finish({"last_hidden_state": (x, ["batch", "sequence", self.width])})

    def inputs(self, batch: int = 1, sequence: int = 32) -> Arrays:
        """The first row is full, and the later ones end in more and more padding."""
        rng = np.random.default_rng(0)
        lengths = np.linspace(sequence, sequence / 2, batch)[:, np.newaxis]
        return {
            "input_ids": rng.integers(self.vocabulary, size=(batch, sequence)),
            "attention_mask": (np.arange(sequence) < lengths).astype(np.int64),
            "token_type_ids": rng.integers(2, size=(batch, sequence)),
        }


@dataclass(frozen=True, kw_only=True)
class Vit(Encoder):
    image: int = 224
    patch: int = 16
    classes: int = 1000

    def build(self) -> ir.Model:
        g = Builder("vit", self.opset)
        pixels = g.input("pixel_values", ["batch", 3, self.image, self.image])
        batch, patches = g.size(pixels, 0), (self.image // self.patch) ** 2
        x = convolution(g, "patches", pixels, 3, self.width, [self.patch, self.patch], stride=self.patch, padding=0)
        x = g.Transpose(g.Reshape(x, g.shape(batch, self.width, patches)), perm=[0, 2, 1])
        token = g.Expand(g.weight("class_token", 1, 1, self.width), g.shape(batch, 1, 1))
        x = g.Add(g.Concat(token, x, axis=1), g.weight("positions", 1, patches + 1, self.width))
        x = g.Gather(self._pre_norm_layers(g, x), 0, axis=1)
        return g.finish({"logits": (linear(g, "classifier", x, self.width, self.classes), ["batch", self.classes])})

    def inputs(self, batch: int = 1) -> Arrays:
        return {"pixel_values": noise(batch, 3, self.image, self.image)}


@dataclass(frozen=True, kw_only=True)
class WhisperEncoder(Encoder):
    mels: int = 80
    frames: int = 3000

    def build(self) -> ir.Model:
        g = Builder("whisper_encoder", self.opset)
        x = g.input("input_features", ["batch", self.mels, self.frames])
        x = gelu(g, convolution(g, "conv1", x, self.mels, self.width, [3], stride=1, padding=1))
        x = gelu(g, convolution(g, "conv2", x, self.width, self.width, [3], stride=2, padding=1))
        x = g.Add(g.Transpose(x, perm=[0, 2, 1]), g.weight("positions", self.frames // 2, self.width))
        return g.finish({"last_hidden_state": (self._pre_norm_layers(g, x), ["batch", self.frames // 2, self.width])})

    def inputs(self, batch: int = 1) -> Arrays:
        return {"input_features": noise(batch, self.mels, self.frames)}
