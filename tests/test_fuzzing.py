"""Seeded damage to all that hexopt parses. Each attempt must succeed or raise a HexoptError.

The wire-format scanner has its turn in graph/test_load.py, and PTX in sim/test_loading.py. HEXOPT_FUZZ multiplies the
number of attempts.
"""

import base64
import contextlib
import os
import random

import onnx

import hexopt
from hexopt.cli import main
from hexopt.graph.fused import digest
from tests.harness import optimized, parse
from tests.harness import random as weights

SCALE = int(os.environ.get("HEXOPT_FUZZ", "1"))
NUMBERS = (-(2**63), -99, -3, -1, 0, 1, 2, 3, 7, 99, 2**31, 2**63 - 1)


def sample():
    return parse(
        """g (float[N,2,6,6] x, int64[N] ids) => (float[N,?] y, int64[N,2] best)
        <int64[2] flat = {0, -1}, int64[1] zero = {0}, int64[1] two = {2}, int64[1] one = {1},
         int64[8] pads = {0,0,1,1,0,0,1,1}> {
            p = Pad(x, pads)  c = Conv<strides=[2,2], group=1>(p, k)  m = MaxPool<kernel_shape=[2,2]>(c)
            t = Transpose<perm=[0,2,3,1]>(m)  r = Reshape(t, flat)  g = Gemm<transB=1>(r, w)
            e = Gather<axis=0>(table, ids)  a = Add(g, e)  n = LayerNormalization<axis=-1>(a, scale)
            s = Slice(n, zero, two, one)  h = Cast<to=1>(s)
            j = Concat<axis=1>(h, n)  u, best = TopK(j, two)  y = Softmax<axis=1>(j) }""",
        opset=18,
        k=weights(3, 2, 3, 3),
        w=weights(8, 12),
        table=weights(5, 8),
        scale=weights(8),
    )


def damage(nodes, rng, operators):
    """One of the changes that still leave a readable protobuf."""
    node = rng.choice(nodes)
    names = [name for each in nodes for name in (*each.input, *each.output)]
    attribute = rng.choice(node.attribute) if node.attribute else None
    match rng.randrange(8):
        case 0:
            node.op_type = rng.choice(operators)
        case 1 | 2 if node.input:
            node.input[rng.randrange(len(node.input))] = rng.choice(["", *names])
        case 3:
            rng.choice([node.input, node.output]).append(rng.choice(["", "extra", *names]))
        case 4 if attribute:
            node.attribute.remove(attribute)
        case 5 | 6 if attribute and attribute.ints:
            attribute.ints[rng.randrange(len(attribute.ints)) :] = rng.choices(NUMBERS, k=rng.randrange(3))
        case 5 | 6 if attribute and attribute.type == attribute.INT:
            attribute.i = rng.choice(NUMBERS)
        case _:
            del (names := rng.choice([node.input, node.output]))[rng.randrange(len(names) + 1) :]


def outcomes(attempts, attempt):
    """Some attempts must get through and some not, or else the damage misses its mark."""
    passed = 0
    for seed in range(attempts * SCALE):
        try:
            with contextlib.suppress(hexopt.HexoptError):
                attempt(random.Random(seed))
                passed += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert 0 < passed < attempts * SCALE


def test_invalid_nodes():
    operators = sorted({schema.name for schema in onnx.defs.get_all_schemas()})

    def attempt(rng):
        model = sample()
        damage(model.graph.node, rng, operators)
        hexopt.optimize(model, target=rng.choice(["onnx", "onnx", "cuda"]))

    outcomes(80, attempt)


def test_the_bytes_of_a_fused_nodes_attribute():
    whole = optimized(sample())

    def attempt(rng):
        model = onnx.ModelProto()
        model.CopyFrom(whole)
        attribute = rng.choice([each for node in model.graph.node if node.domain for each in node.attribute])
        at = rng.randrange(len(attribute.s) + 1)
        attribute.s = (
            attribute.s[:at] + rng.choice([b"", b"A", b"/", b"=", b"\xff"]) + attribute.s[at + rng.randrange(2) :]
        )
        hexopt.plan(model, dim={"N": 1})

    outcomes(40, attempt)


def test_a_fused_body_that_is_wrong_under_a_right_hash():
    whole = optimized(sample())
    operators = sorted({node.op_type for function in whole.functions for node in function.node})

    def attempt(rng):
        model = onnx.ModelProto()
        model.CopyFrom(whole)
        function = rng.choice(model.functions)
        (call,) = (node for node in model.graph.node if node.overload == function.overload)
        damage(function.node, rng, operators)
        call.overload = function.overload = digest(function)
        body = next(attribute for attribute in call.attribute if attribute.name == "body")
        body.s = base64.b64encode(function.SerializeToString())
        hexopt.plan(model, dim={"N": 1})

    outcomes(60, attempt)


def test_shape_options(tmp_path, capfd):
    onnx.save(parse("g (float[N,M] x) => (float[N,M] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    pieces = ["N", "M", "x", "=", "=", ",", "1", "0", "-1", "9" * 30, "9" * 5000, " ", "²", "٣", "1e3", "_", "\n", "×"]
    rng, statuses = random.Random(0), set()
    for _ in range(200 * SCALE):
        flag, start = rng.choice([("--dim", "N="), ("--input-shape", "x=2,"), ("--input-shape", "")])
        option = f"{flag}={start}{''.join(rng.choices(pieces, k=rng.randint(1, 3)))}"
        statuses.add(status := main(["optimize", *[str(tmp_path / name) for name in ("m.onnx", "o.onnx")], option]))
        assert len(capfd.readouterr().err.splitlines()) == (status == 2), option
    assert statuses == {0, 2}
