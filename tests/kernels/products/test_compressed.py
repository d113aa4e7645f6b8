"""Products with 4- and 8-bit weights, in every form of DequantizeLinear, against a float64 reference."""

import re
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest

from hexopt import sim
from hexopt.kernels.products import tilings
from tests.harness import device_session, parse, random
from tests.kernels.inspection import kernels_for, machine_code
from tests.kernels.products.cases import force
from tests.kernels.whole import as_one_node


class Compressed:
    """`x @ w.T`, or `x @ w` if the weight is not stored `by_depth`. Without a block each column has a scale."""

    def __init__(self, levels, columns, depth, block=None, *, zero=False, dtype="float", by_depth=True, rows="M"):
        kind, generator = ir.DataType[levels.upper()], np.random.default_rng(depth)
        self.dtype, self.depth = ir.DataType[dtype.upper()].numpy(), depth
        blocks = -(-depth // (block or depth))
        q = generator.integers(kind.min, kind.max + 1, (columns, depth))
        z = generator.integers(kind.min, kind.max + 1, (columns, blocks)) * zero
        # With these, the weights are exact in TF32 and float16, and the sums in float32.
        s = 2.0 ** generator.integers(-6, -3, (columns, blocks)) * generator.choice([-1, 1], (columns, blocks))
        self.exact = (q - np.repeat(z, block or depth, 1)[:, :depth]) * np.repeat(s, block or depth, 1)[:, :depth]
        arrays = {"q": q.astype(kind.numpy()), "s": s.astype(self.dtype)} | (
            {"z": z.astype(kind.numpy())} if zero else {}
        )
        arrays = {n: a.ravel() if n != "q" and not block else a if by_depth else a.T for n, a in arrays.items()}
        attributes = f"axis={int(by_depth)}, block_size={block}" if block else f"axis={int(not by_depth)}"
        text = f"""g ({dtype}[{rows},{depth}] x) => ({dtype}[{rows},{columns}] y) {{
            d = DequantizeLinear<{attributes}>({", ".join(arrays)})
            w = {"Transpose" if by_depth else "Identity"}(d)
            y = MatMul(x, w) }}"""
        self.model = parse(text, **arrays)

    def kernel(self, rows, precision="tf32"):
        *_, kernel = kernels_for(as_one_node(self.model, precision), (rows, self.depth))
        return kernel

    def check(self, *all_rows, precision="tf32", in_pieces=True, launches=1):
        session = device_session(as_one_node(self.model, precision))
        for rows in all_rows:
            x = (np.round(random(rows, self.depth) * 4) / 4).astype(self.dtype)
            before = sim.counters()
            (found,) = session.run(None, {"x": x})
            counted = sim.counters() - before
            np.testing.assert_array_equal(found, (x.astype(np.float64) @ self.exact.T).astype(self.dtype))
            assert counted.launches == launches
            assert ("compressed<Piece<" in self.kernel(rows, precision).source) == in_pieces
            assert counted.bank_conflicts == 0 or not in_pieces
        return counted


@pytest.mark.device
@pytest.mark.parametrize(
    ("levels", "depth", "block", "zero", "dtype"),
    [
        ("int4", 160, 32, True, "float"),
        ("uint4", 1184, 128, True, "float16"),  # whose last block is ragged
        ("int4", 48, 16, False, "float16"),
        ("int8", 80, None, False, "float16"),
        ("uint8", 208, 64, True, "float"),
    ],
)
def test_exact_in_one_launch_without_bank_conflicts(levels, depth, block, zero, dtype):
    Compressed(levels, 37, depth, block, zero=zero, dtype=dtype).check(1, 7, 19)


@pytest.mark.device
@pytest.mark.parametrize(("columns", "groups"), [(2200, 2), (4300, 4)])
def test_a_wide_gemv_of_halves_gives_the_tensor_cores_two_groups_at_once(columns, groups):
    case = Compressed("int4", columns, 96, 32, zero=True, dtype="float16")
    assert re.search(rf"32, 8, {groups}, 1, Piece<Int4, 32, Known::half_scale>, PairCore>", case.kernel(6).source)
    case.check(6)


@pytest.mark.device
def test_in_strict_float32():
    Compressed("uint4", 33, 96, 32, zero=True).check(20, precision="fp32")


@pytest.mark.device
@pytest.mark.parametrize(
    "tiling",
    [tilings.TILINGS[0], tilings.TILINGS[2], *(replace(tilings.DEEP_TILINGS[n], most_pieces=2) for n in (1, 3))],
    ids=lambda tiling: tiling.name,
)
def test_other_tilings(tiling, monkeypatch):
    force(tiling, monkeypatch)
    launches = 1 if tiling.most_pieces == 1 else 2  # a lone product clears its own tickets
    Compressed("int4", 130, 288, 32, zero=True, dtype="float16").check(66, launches=launches)


@pytest.mark.device
@pytest.mark.parametrize(
    "case",
    [Compressed("int4", 11, 35, 16, zero=True), Compressed("uint4", 24, 40, 8, by_depth=False)],
    ids=["lines_share_bytes", "stored_by_columns"],
)
def test_what_has_no_pieces_is_expanded_element_by_element(case):
    case.check(2, 9, in_pieces=False)


@pytest.mark.parametrize(
    ("levels", "dtype", "rows", "most"),
    [("int4", "float16", 1, 3.3), ("int4", "float16", 8, 3.7), ("int8", "float16", 1, 4.8), ("int4", "float", 1, 5)],
)
def test_a_gemv_has_wide_loads_and_few_instructions_for_each_weight(levels, dtype, rows, most):
    kernel = Compressed(levels, 4096, 2048, 128, dtype=dtype, rows=rows).kernel(rows)
    width, groups, turns = map(int, re.search(r"Major::depth, (\d+), \d+, (\d+), (\d+), Piece", kernel.source).groups())
    code = machine_code(kernel)
    assert code.count("LDG.E.128") >= groups * turns
    assert len(re.findall(r"/\*[0-9a-f]{4,}\*/", code)) / (width * groups * turns) < most


def test_a_gemm_copies_the_levels_ahead_and_uses_the_tensor_cores():
    code = machine_code(Compressed("int4", 2048, 256, 32, zero=True, dtype="float16").kernel(2048))
    assert "HMMA" in code
    assert not re.search(r"\bLDG\.", code)
