// Where one call of a kernel of ONNX Runtime's puts its work: a stream, and memory for as long as that work takes.
#pragma once

#include "device.h"
#include "ort_abi.h"

typedef struct {
  Device* device;
  CUstream stream;

  // Scratch memory comes from the session's own allocator, which under the CUDA provider is not ours.
  OrtKernelContext* context;
  OrtMemoryInfo* memory_info;
  OrtAllocator* allocator;
} Queue;

// The queue goes to queue_close even if this fails.
bool queue_open(Queue* queue, Device* device, OrtKernelContext* context);
void queue_close(Queue* queue);

// For no bytes, the address is 0.
bool take_scratch(Queue* queue, size_t bytes, CUdeviceptr* address);

// Work that uses the memory may still be queued. The address may be 0.
void give_back_scratch(Queue* queue, CUdeviceptr address);

// Waits for the queued work, and copies device memory to the host. If a kernel raised a fault, it fails with that.
bool read_back(Queue* queue, void* to, CUdeviceptr from, size_t bytes);
