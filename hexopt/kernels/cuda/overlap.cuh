// Programmatic dependent launch. From sm_90 on, a kernel's blocks may start while the kernel before it still runs.

// Starts to bring an input into L2, with all blocks sharing the work. L2 is coherent, so this may precede the wait.
template <unsigned BYTES>
INLINE void prefetch(const void* input) {
#if __CUDA_ARCH__ >= 900
  constexpr unsigned PIECE = 8192, WHOLE = BYTES / 16 * 16;
  if (threadIdx.x != 0) return;
#pragma unroll 1
  for (unsigned piece = blockIdx.x; piece < (WHOLE + PIECE - 1) / PIECE; piece += gridDim.x) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
                 :
                 : "l"(__cvta_generic_to_global(input) + piece * PIECE), "r"(min(PIECE, WHOLE - piece * PIECE)));
  }
#endif
}

// The compiler takes an input for constant while the kernel runs, and so would read it with ld.global.nc and at any
// time. This tells it that the input may have changed just now.
INLINE void expose(const void* input) { asm volatile("" : : "l"(input) : "memory"); }

// Every thread calls this before it touches global memory. The successor is let in only after the wait, so at most two
// kernels overlap, and a kernel that has finished stands for all those before it.
template <class... T>
INLINE void await_predecessor(const T*... inputs) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
  (expose(inputs), ...);
#endif
}
