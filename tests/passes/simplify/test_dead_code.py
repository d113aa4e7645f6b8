from tests.passes.checks import assert_becomes, assert_unchanged

BRANCH = (
    "If(c) <then_branch = t () => (float[N] a) { a = Neg(e) }, else_branch = f () => (float[N] b) { b = Mul(e, w) }>"
)


def test_dead_nodes_and_weights_go_but_inputs_stay():
    result = assert_becomes(
        "g (float[N] x, float[N] spare) => (float[N] y) <float w = {2}> { d = Mul(spare, w)  y = Neg(x) }", "Neg"
    )
    assert not result.graph.initializer


def test_what_a_subgraph_reads_is_alive():
    assert_unchanged(f"g (float[N] x, bool c) => (float[N] y) <float w = {{2}}> {{ e = Exp(x)  y = {BRANCH} }}")


def test_what_only_a_dead_subgraph_reads_is_dead():
    assert_becomes(
        f"g (float[N] x, bool c) => (float[N] y) <float w = {{2}}> {{ e = Exp(x)  d = {BRANCH}  y = Neg(x) }}", "Neg"
    )


def test_unused_outputs_keep_batch_normalization_in_training_mode():
    assert_unchanged(
        "g (float[4,2] x) => (float[4,2] y) <float[2] w = {1, 2}> "
        "{ y, mean, variance = BatchNormalization<training_mode=1>(x, w, w, w, w) }"
    )
