#include "queue.h"

#include "allocator.h"
#include "ort.h"

bool queue_open(Queue* queue, Device* device, OrtKernelContext* context) {
  *queue = (Queue){.device = device, .context = context};
  return ORT(KernelContext_GetGPUComputeStream, context, (void**)&queue->stream);
}

void queue_close(Queue* queue) {
  if (queue->allocator) ort.ReleaseAllocator(queue->allocator);
  if (queue->memory_info) ort.ReleaseMemoryInfo(queue->memory_info);
}

static bool find_allocator(Queue* queue) {
  const size_t default_alignment = 0;
  return ORT(CreateMemoryInfo_V2, "Cuda", OrtMemoryInfoDeviceType_GPU, NVIDIA_VENDOR_ID, 0, OrtDeviceMemoryType_DEFAULT,
             default_alignment, OrtDeviceAllocator, &queue->memory_info) &&
         ORT(KernelContext_GetAllocator, queue->context, queue->memory_info, &queue->allocator);
}

bool take_scratch(Queue* queue, size_t bytes, CUdeviceptr* address) {
  *address = 0;
  if (bytes == 0) return true;
  if (!queue->allocator && !find_allocator(queue)) return false;
  void* memory = NULL;
  if (!ORT(KernelContext_GetScratchBuffer, queue->context, queue->memory_info, bytes, &memory)) return false;
  *address = (uintptr_t)memory;
  return require_memory(*address, bytes);
}

// The allocator lets only later work on this stream, or work that has waited for it, use the memory again.
void give_back_scratch(Queue* queue, CUdeviceptr address) {
  if (address) queue->allocator->Free(queue->allocator, (void*)address);
}

bool read_back(Queue* queue, void* to, CUdeviceptr from, size_t bytes) {
  return IN_CONTEXT(queue->device, copy(queue->device, on_host(to), on_device(from), bytes, queue->stream));
}
