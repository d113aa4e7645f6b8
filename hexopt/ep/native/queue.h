// Where one call of a kernel of ONNX Runtime's puts its work: a stream, and memory for as long as that work takes.
// While a queue is open, its device's context is current.
#pragma once

#include "device.h"
#include "ort_abi.h"

typedef struct CachedPlan CachedPlan;

typedef struct {
  Device* device;  // NULL if the queue could not be opened
  CUstream stream;
  bool is_captured;  // the stream's owner is recording a CUDA graph, so nothing may wait or ask the driver for memory

  // Scratch memory comes from the session's own allocator, which under the CUDA provider is not ours.
  OrtKernelContext* context;
  OrtAllocator* allocator;

  FaultWord* fault_word;
  CachedPlan* watched;  // held: the plan whose kernels may yet raise the word
} Queue;

// The queue goes to queue_close even if this fails.
bool queue_open(Queue* queue, Device* device, OrtKernelContext* context);

// Gives the call's result. It waits only if a kernel may have raised a fault, and then fails with that.
bool queue_close(Queue* queue, bool succeeded);

// For no bytes, and after a failure, the address is 0.
bool take_scratch(Queue* queue, size_t bytes, CUdeviceptr* address);

// Work that uses the memory may still be queued. The address may be 0.
void give_back_scratch(Queue* queue, CUdeviceptr address);

// The word for the plan's kernels to raise, or 0 if they have no faults.
bool watch_faults(Queue* queue, CachedPlan* plan, CUdeviceptr* fault_word);

// Like `copy`, but in a capture it refuses host memory.
bool queue_copy(Queue* queue, Location to, Location from, size_t bytes);

// Waits for the queued work, and copies device memory to the host. If a kernel raised a fault, it fails with that.
bool read_back(Queue* queue, void* to, CUdeviceptr from, size_t bytes);
