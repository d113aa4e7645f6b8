"""One node's kernels against a reference."""

from tests.harness import assert_close, cpu_session, run_on_device
from tests.kernels.whole import as_one_node


def assert_kernels_give(model, feeds, reference=None):
    """The reference takes a feed's arrays. By default it is the CPU provider."""
    for feed, found in zip(feeds, run_on_device(as_one_node(model), *feeds), strict=True):
        assert_close(found, reference(*feed.values()) if reference else cpu_session(model).run(None, feed))
