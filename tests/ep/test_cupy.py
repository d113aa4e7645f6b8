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

        # CuPy's arrays go in and come out through DLPack, where they are.
        import cupy
        import onnxruntime as ort

        owner = toy.on_device(toy.ramp(7))
        memory = cupy.cuda.UnownedMemory(owner.data_ptr(), 28, owner, device_id=0)
        array = cupy.ndarray(7, "float32", cupy.cuda.MemoryPointer(memory, 0))
        binding = toy.bind(on_gpu, x=ort.OrtValue.from_dlpack(array))
        with sim.driver_calls() as calls:
            on_gpu.run_with_iobinding(binding)
            (y,) = binding.get_outputs()
            assert cupy.from_dlpack(y).data.ptr == y.data_ptr()
        assert "cuGraphLaunch" in calls and not [name for name in calls if name.startswith("cuMemcpy")]
        assert_array_equal(y.numpy(), -2 * toy.ramp(7))

        toy.BODIES["Neg"] = "y[i] = planted;"
        with pytest.raises(Exception, match=r'(?s)kernel toy does not compile.*"planted" is undefined'):
            on_gpu.run(None, {"x": toy.ramp(1)})
        assert_array_equal(on_gpu.run(None, {"x": toy.ramp(7)})[0], -2 * toy.ramp(7))
        """,
        HEXOPT_DEVICE="",
    )
