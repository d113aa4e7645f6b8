"""hexopt's kernels beside Triton's, counted on the simulator."""
