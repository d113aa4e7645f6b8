"""What both sides compute: float16 kernels at shapes of the zoo, each as a model and as a float64 reference.

A model's batch and sequence are dynamic, as the zoo's are. Weights are [columns, depth], as PyTorch keeps them.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import onnx
import onnx.parser

from models.synthetic.builder import Arrays

EPSILON = 1e-5
_MOST_ERROR = 1e-3  # rounding a result to float16 alone gives 2e-4


class Case(ABC):
    weights: ClassVar[tuple[str, ...]] = ()  # the arrays that are constants of the model

    @abstractmethod
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the operands, in the order in which the Triton kernel takes them."""

    @abstractmethod
    def graph(self) -> str: ...

    @abstractmethod
    def reference(self, *operands: np.ndarray) -> np.ndarray: ...

    def arrays(self) -> Arrays:
        generator = np.random.default_rng(0)

        def draw(name: str, shape: tuple[int, ...]) -> np.ndarray:
            deviation = shape[-1] ** -0.5 if name == "w" else 1
            return generator.normal(0, deviation, shape).astype(np.float16)

        return {name: draw(name, shape) for name, shape in self.shapes().items()}

    def model(self, arrays: Arrays) -> onnx.ModelProto:
        model = onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["" : 23]> g {self.graph()}')
        model.graph.initializer.extend(onnx.numpy_helper.from_array(arrays[name], name) for name in self.weights)
        return model

    def expected(self, arrays: Arrays) -> np.ndarray:
        return self.reference(*(array.astype(np.float64) for array in arrays.values()))


def check(found: np.ndarray, expected: np.ndarray, whose: str) -> None:
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    if not error <= _MOST_ERROR:
        raise ArithmeticError(f"{whose} has a relative error of {error:.1e}")


def _softmax(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


@dataclass(frozen=True)
class Matmul(Case):
    """With a bias and GELU."""

    rows: int
    depth: int
    columns: int
    weights = ("w", "b")

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"x": (self.rows, self.depth), "w": (self.columns, self.depth), "b": (self.columns,)}

    def graph(self) -> str:
        return f"""(float16[rows, {self.depth}] x) => (float16[rows, {self.columns}] y) {{
            t = Transpose(w)  p = MatMul(x, t)  s = Add(p, b)  y = Gelu(s) }}"""

    def reference(self, *operands: np.ndarray) -> np.ndarray:
        x, w, b = operands
        sums = x @ w.T + b
        return np.asarray(sums / 2 * (1 + np.vectorize(math.erf)(sums / math.sqrt(2))))


@dataclass(frozen=True)
class Gemv(Case):
    depth: int
    columns: int
    weights = ("w",)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"x": (1, self.depth), "w": (self.columns, self.depth)}

    def graph(self) -> str:
        return f"""(float16[rows, {self.depth}] x) => (float16[rows, {self.columns}] y) {{
            t = Transpose(w)  y = MatMul(x, t) }}"""

    def reference(self, *operands: np.ndarray) -> np.ndarray:
        x, w = operands
        return np.asarray(x @ w.T)


@dataclass(frozen=True)
class Attention(Case):
    """A text model's length is dynamic, and it adds a mask of its keys."""

    batch: int
    heads: int
    length: int
    size: int
    is_text: bool = False

    def shapes(self) -> dict[str, tuple[int, ...]]:
        mask = {"mask": (self.batch, 1, 1, self.length)} if self.is_text else {}
        return {**dict.fromkeys("qkv", (self.batch, self.heads, self.length, self.size)), **mask}

    def graph(self) -> str:
        tensor = f"float16[batch, {self.heads}, {'length' if self.is_text else self.length}, {self.size}]"
        mask = ", float16[batch, 1, 1, length] mask" if self.is_text else ""
        scale = np.float16(self.size**-0.5).view(np.uint16)
        return f"""({tensor} q, {tensor} k, {tensor} v{mask}) => ({tensor} y) <float16 scale = {{{scale}}}> {{
            t = Transpose<perm = [0, 1, 3, 2]>(k)  p = MatMul(q, t)  s = Mul(p, scale)
            m = {"Add(s, mask)" if self.is_text else "Identity(s)"}  a = Softmax(m)  y = MatMul(a, v) }}"""

    def reference(self, *operands: np.ndarray) -> np.ndarray:
        q, k, v, *mask = operands
        return np.asarray(_softmax(q @ k.swapaxes(2, 3) * self.size**-0.5 + sum(mask)) @ v)


@dataclass(frozen=True)
class Rows(Case):
    rows: int
    columns: int

    @property
    def tensor(self) -> str:
        return f"float16[rows, {self.columns}]"


class Softmax(Rows):
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"x": (self.rows, self.columns)}

    def graph(self) -> str:
        return f"({self.tensor} x) => ({self.tensor} y) {{ y = Softmax(x) }}"

    def reference(self, *operands: np.ndarray) -> np.ndarray:
        return _softmax(*operands)


class LayerNorm(Rows):
    weights = ("scale", "b")

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"x": (self.rows, self.columns), "scale": (self.columns,), "b": (self.columns,)}

    def graph(self) -> str:
        return f"({self.tensor} x) => ({self.tensor} y) {{ y = LayerNormalization<epsilon = {EPSILON}>(x, scale, b) }}"

    def reference(self, *operands: np.ndarray) -> np.ndarray:
        x, scale, b = operands
        return np.asarray((x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + EPSILON) * scale + b)


class GatedSilu(Rows):
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(("gate", "up"), (self.rows, self.columns))

    def graph(self) -> str:
        return f"""({self.tensor} gate, {self.tensor} up) => ({self.tensor} y) {{
            s = Sigmoid(gate)  a = Mul(gate, s)  y = Mul(a, up) }}"""

    def reference(self, *operands: np.ndarray) -> np.ndarray:
        gate, up = operands
        return np.asarray(gate / (1 + np.exp(-gate)) * up)


class ResidualRelu(Rows):
    """After a scale and a bias for each channel."""

    weights = ("scale", "b")

    def shapes(self) -> dict[str, tuple[int, ...]]:
        whole = self.rows, self.columns
        return {"x": whole, "scale": (self.columns,), "b": (self.columns,), "residual": whole}

    def graph(self) -> str:
        return f"""({self.tensor} x, {self.tensor} residual) => ({self.tensor} y) {{
            p = Mul(x, scale)  n = Add(p, b)  s = Add(n, residual)  y = Relu(s) }}"""

    def reference(self, *operands: np.ndarray) -> np.ndarray:
        x, scale, b, residual = operands
        return np.asarray(np.maximum(x * scale + b + residual, 0))


CASES: dict[str, Case] = {
    "matmul_bert": Matmul(32, 768, 3072),
    "matmul_vit": Matmul(197, 768, 3072),
    "matmul_whisper": Matmul(1500, 384, 1536),
    "attention_bert": Attention(8, 12, 128, 64, is_text=True),
    "attention_vit": Attention(1, 12, 197, 64),
    "attention_whisper": Attention(1, 6, 1500, 64),
    "softmax_bert": Softmax(12 * 128, 128),
    "softmax_vit": Softmax(12 * 197, 197),
    "layer_norm_vit": LayerNorm(197, 768),
    "layer_norm_whisper": LayerNorm(1500, 384),
    "map_smollm2": GatedSilu(128, 1536),
    "map_resnet50": ResidualRelu(28 * 28, 512),
    "gemv_smollm2_up": Gemv(576, 3072),
    "gemv_smollm2_down": Gemv(1536, 576),
}
