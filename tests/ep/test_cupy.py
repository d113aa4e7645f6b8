"""The code that runs on a GPU, `device="cuda"`: CuPy compiles and loads each RawKernel, and the bridge launches it."""

from tests.ep.processes import run_python


def test_raw_kernels_on_the_simulator():
    run_python(
        """
        from tests.ep import cupy_on_simulator

        import gc
        import pytest
        from numpy.testing import assert_array_equal
        from hexopt import sim
        from hexopt.ep import device, nvrtc
        from tests.ep import toy

        device.CUDA_DRIVER = sim.library_path()
        toy.install()
        on_gpu, on_simulator = toy.open_session(toy.DOUBLE), toy.open_session(toy.DOUBLE, device="sim")

        before = sim.counters()
        for length in (100, 7):
            assert_array_equal(on_gpu.run(None, {"x": toy.ramp(length)})[0], -2 * toy.ramp(length))
            gc.collect()
        assert (sim.counters() - before).launches == 4
        assert "moduleUnload" not in cupy_on_simulator.calls
        # Each kernel is compiled once, to the very code that `device="sim"` runs.
        sources = [toy.kernel_source(toy.BODIES[op_type]) for op_type in ("Neg", "Add")]
        assert cupy_on_simulator.images == [nvrtc.compile_source(source, "compute_80").ptx for source in sources]

        # Both kinds of device work in one process.
        assert_array_equal(on_simulator.run(None, {"x": toy.ramp(3)})[0], -2 * toy.ramp(3))
        assert len(cupy_on_simulator.images) == 2

        toy.BODIES["Neg"] = "y[i] = planted;"
        with pytest.raises(Exception, match=r'(?s)kernel toy does not compile.*"planted" is undefined'):
            on_gpu.run(None, {"x": toy.ramp(1)})
        assert_array_equal(on_gpu.run(None, {"x": toy.ramp(7)})[0], -2 * toy.ramp(7))
        """,
        HEXOPT_DEVICE="",
    )
