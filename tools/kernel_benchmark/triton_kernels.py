"""The peer's kernels, after Triton's tutorials and the code that `torch.compile` generates.

Every size is a constant, as `torch.compile` has it for static shapes, and a mask is left out wherever it is idle.
"""
# Triton's language only looks like Python, and its annotations are not types.
# mypy: ignore-errors

import triton
import triton.language as tl

Constant = tl.constexpr


@triton.jit
def _gelu(x):
    return 0.5 * x * (1 + tl.erf(x * 0.7071067811865476))


@triton.jit
def _tile(rows: Constant, columns: Constant, tile_rows: Constant, tile_columns: Constant):
    """The first row and column of this block, in groups of eight rows of tiles."""
    down: Constant = (rows + tile_rows - 1) // tile_rows
    across: Constant = (columns + tile_columns - 1) // tile_columns
    block = tl.program_id(0)
    tl.assume(block >= 0)
    top = block // (8 * across) * 8
    height, in_group = min(down - top, 8), block % (8 * across)
    return (top + in_group % height) * tile_rows, in_group // height * tile_columns


@triton.jit
def matmul(
    x, w, b, y, rows: Constant, depth: Constant, columns: Constant,
    tile_rows: Constant, tile_columns: Constant, step: Constant,
):  # fmt: skip
    tl.static_assert(depth % step == 0 and columns % tile_columns == 0)
    first_row, first_column = _tile(rows, columns, tile_rows, tile_columns)
    row, column = first_row + tl.arange(0, tile_rows), first_column + tl.arange(0, tile_columns)
    lefts = x + (row if rows % tile_rows == 0 else row % rows)[:, None] * depth + tl.arange(0, step)[None, :]
    rights = w + column[None, :] * depth + tl.arange(0, step)[:, None]
    sums = tl.zeros((tile_rows, tile_columns), tl.float32)
    for _ in range(depth // step):
        sums = tl.dot(tl.load(lefts), tl.load(rights), sums)
        lefts += step
        rights += step
    result = _gelu(sums + tl.load(b + column)[None, :].to(tl.float32))
    inside = None if rows % tile_rows == 0 else row[:, None] < rows
    tl.store(y + row[:, None] * columns + column[None, :], result.to(tl.float16), inside)


@triton.jit
def matmul_by_tma(
    x, w, b, y, rows: Constant, depth: Constant, columns: Constant,
    tile_rows: Constant, tile_columns: Constant, step: Constant,
):  # fmt: skip
    first_row, first_column = _tile(rows, columns, tile_rows, tile_columns)
    sums = tl.zeros((tile_rows, tile_columns), tl.float32)
    for k in range(0, depth, step):
        sums = tl.dot(x.load([first_row, k]), w.load([first_column, k]).T, sums)
    result = _gelu(sums + tl.load(b + first_column + tl.arange(0, tile_columns))[None, :].to(tl.float32))
    y.store([first_row, first_column], result.to(tl.float16))


@triton.jit
def _attend(sums, peak, total, queries, k, v, mask, key, length: Constant, size: Constant, is_ragged: Constant):
    """One step of FlashAttention-2, in powers of two."""
    scale: Constant = size**-0.5 * 1.4426950408889634
    offsets = key[:, None] * size + tl.arange(0, size)[None, :]
    inside = key[:, None] < length if is_ragged else None
    other = 0.0 if is_ragged else None
    scores = tl.dot(queries, tl.load(k + offsets, inside, other).T)
    if is_ragged:
        scores = tl.where(key[None, :] < length, scores, -float("inf"))
    if mask is None:
        higher = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights = tl.exp2(scores * scale - higher[:, None])
    else:
        scores = scores * scale + tl.load(mask + key)[None, :].to(tl.float32) * 1.4426950408889634
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - higher[:, None])
    kept = tl.exp2(peak - higher)
    sums = tl.dot(weights.to(tl.float16), tl.load(v + offsets, inside, other), sums * kept[:, None])
    return sums, higher, total * kept + tl.sum(weights, 1)


@triton.jit
def attention(
    q, k, v, y, mask, heads: Constant, length: Constant, size: Constant, tile_rows: Constant, tile_keys: Constant
):
    tl.static_assert(mask is None or length % tile_keys == 0)
    row, head = tl.program_id(0) * tile_rows + tl.arange(0, tile_rows), tl.program_id(1)
    offsets = (head * length + row[:, None]) * size + tl.arange(0, size)[None, :]
    inside = None if length % tile_rows == 0 else row[:, None] < length
    queries = tl.load(q + offsets, inside)
    k, v = k + head * length * size, v + head * length * size
    if mask is not None:
        mask += head // heads * length
    sums = tl.zeros((tile_rows, size), tl.float32)
    peak, total = tl.full((tile_rows,), -float("inf"), tl.float32), tl.zeros((tile_rows,), tl.float32)
    whole: Constant = length // tile_keys * tile_keys
    for first in range(0, whole, tile_keys):
        key = first + tl.arange(0, tile_keys)
        sums, peak, total = _attend(sums, peak, total, queries, k, v, mask, key, length, size, False)
    if whole < length:
        last = whole + tl.arange(0, tile_keys)
        sums, peak, total = _attend(sums, peak, total, queries, k, v, mask, last, length, size, True)
    tl.store(y + offsets, (sums * (1 / total)[:, None]).to(tl.float16), inside)


@triton.jit
def _rows(rows: Constant, columns: Constant, tile_rows: Constant, padded: Constant):
    """A persistent reduction's columns, its offsets, and which of them exist."""
    row, column = tl.program_id(0) * tile_rows + tl.arange(0, tile_rows)[:, None], tl.arange(0, padded)[None, :]
    inside = tl.full((tile_rows, padded), True, tl.int1)
    if rows % tile_rows != 0:
        inside &= row < rows
    if padded != columns:
        inside &= column < columns
    return column, row * columns + column, inside


@triton.jit
def softmax(x, y, rows: Constant, columns: Constant, tile_rows: Constant, padded: Constant):
    _, offsets, inside = _rows(rows, columns, tile_rows, padded)
    values = tl.load(x + offsets, inside, -float("inf")).to(tl.float32)
    powers = tl.exp(values - tl.max(values, 1)[:, None])
    tl.store(y + offsets, (powers * (1 / tl.sum(powers, 1))[:, None]).to(tl.float16), inside)


@triton.jit
def layer_norm(
    x, scale, b, y, rows: Constant, columns: Constant, epsilon: Constant, tile_rows: Constant, padded: Constant
):
    column, offsets, inside = _rows(rows, columns, tile_rows, padded)
    values = tl.load(x + offsets, inside, 0.0).to(tl.float32)
    centred = tl.where(inside, values - tl.sum(values, 1)[:, None] / columns, 0.0)
    inverse = tl.rsqrt(tl.sum(centred * centred, 1) / columns + epsilon)[:, None]
    factor, addend = tl.load(scale + column, column < columns), tl.load(b + column, column < columns)
    tl.store(y + offsets, (centred * inverse * factor.to(tl.float32) + addend.to(tl.float32)).to(tl.float16), inside)


@triton.jit
def gated_silu(gate, up, y, columns: Constant, tile: Constant):
    offsets = tl.program_id(0) * tile + tl.arange(0, tile)
    x = tl.load(gate + offsets).to(tl.float32)
    tl.store(y + offsets, (x * tl.sigmoid(x) * tl.load(up + offsets).to(tl.float32)).to(tl.float16))


@triton.jit
def residual_relu(x, scale, b, residual, y, columns: Constant, tile: Constant):
    offsets = tl.program_id(0) * tile + tl.arange(0, tile)
    column = offsets % columns
    scaled = tl.load(x + offsets).to(tl.float32) * tl.load(scale + column).to(tl.float32)
    sums = scaled + tl.load(b + column).to(tl.float32) + tl.load(residual + offsets).to(tl.float32)
    tl.store(y + offsets, tl.maximum(sums, 0.0, tl.PropagateNan.ALL).to(tl.float16))


@triton.jit
def gemv(x, w, y, depth: Constant, tile_columns: Constant, step: Constant):
    """A product with one row, as a looped reduction."""
    column = tl.program_id(0) * tile_columns + tl.arange(0, tile_columns)
    sums = tl.zeros((tile_columns, step), tl.float32)
    for first in range(0, depth, step):
        k = first + tl.arange(0, step)[None, :]
        inside, other = None if depth % step == 0 else k < depth, None if depth % step == 0 else 0.0
        weights = tl.load(w + column[:, None] * depth + k, inside, other)
        sums += tl.load(x + k, inside, other).to(tl.float32) * weights.to(tl.float32)
    tl.store(y + column, tl.sum(sums, 1).to(tl.float16))
