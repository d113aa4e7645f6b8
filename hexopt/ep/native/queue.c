#include "queue.h"

#include "allocator.h"
#include "ort.h"
#include "plan_cache.h"

bool queue_open(Queue* queue, Device* device, OrtKernelContext* context) {
  *queue = (Queue){.context = context};
  if (!ORT(KernelContext_GetGPUComputeStream, context, (void**)&queue->stream) || !hexopt_enter(device)) return false;
  queue->device = device;
  return is_captured(device, queue->stream, &queue->is_captured);
}

// The watched plan's kernels are done.
static bool check_fault(Queue* queue) {
  if (!queue->watched) return true;
  const Plan* plan = queue->watched->plan;
  uint32_t fault = *queue->fault_word->value;
  if (fault > plan->fault_count) {
    fail("a kernel raised fault %u, which its plan does not have", fault);
  } else if (fault) {
    fail("%s", plan->faults[fault - 1]);
  }
  plan_release(queue->watched);
  queue->watched = NULL;
  return fault == 0;
}

static bool wait_for_faults(Queue* queue) {
  return !queue->watched || (synchronize(queue->device, queue->stream) && check_fault(queue));
}

bool queue_close(Queue* queue, bool succeeded) {
  if (!queue->device) return false;
  succeeded = succeeded && wait_for_faults(queue);
  if (queue->watched) {
    // The first failure stands, but the word must not be raised for its next user.
    if (queue->device->driver.cuStreamSynchronize(queue->stream) != CUDA_SUCCESS) abandon_work(queue->device);
    plan_release(queue->watched);
  }
  if (queue->fault_word) give_back_fault_word(queue->device, queue->fault_word);
  if (queue->allocator) ort.ReleaseAllocator(queue->allocator);
  return hexopt_leave(queue->device, succeeded);
}

bool take_scratch(Queue* queue, size_t bytes, CUdeviceptr* address) {
  *address = 0;
  if (bytes == 0) return true;
  const OrtMemoryInfo* info = memory_info_of(queue->device->ordinal);
  void* memory = NULL;
  if (!info || (!queue->allocator && !ORT(KernelContext_GetAllocator, queue->context, info, &queue->allocator)) ||
      !ORT(KernelContext_GetScratchBuffer, queue->context, info, bytes, &memory) ||
      !require_memory((uintptr_t)memory, bytes)) {
    return false;
  }
  *address = (uintptr_t)memory;
  return true;
}

// The allocator lets only later work on this stream, or work that has waited for it, use the memory again.
void give_back_scratch(Queue* queue, CUdeviceptr address) {
  if (address) queue->allocator->Free(queue->allocator, (void*)address);
}

// Each plan numbers its own faults, so the word serves one plan at a time. Between two there is usually a barrier.
bool watch_faults(Queue* queue, CachedPlan* plan, CUdeviceptr* fault_word) {
  *fault_word = 0;
  if (plan->plan->fault_count == 0) return true;
  if (queue->is_captured) {
    *fault_word = queue->device->unread_word->address;
    return true;
  }
  if (!wait_for_faults(queue)) return false;
  if (!queue->fault_word && !(queue->fault_word = take_fault_word(queue->device))) return false;
  queue->watched = plan_retain(plan);
  *fault_word = queue->fault_word->address;
  return true;
}

// A captured copy would use the host's memory at every replay, long after that has been reused.
bool queue_copy(Queue* queue, Location to, Location from, size_t bytes) {
  if (!queue->is_captured || !(to.on_host || from.on_host)) return copy(queue->device, to, from, bytes, queue->stream);
  return fail(
      "the node needs a copy to or from the host, as for a size that depends on data, and a CUDA graph cannot capture "
      "that. Turn enable_cuda_graph off");
}

bool read_back(Queue* queue, void* to, CUdeviceptr from, size_t bytes) {
  return bytes == 0 || (queue_copy(queue, on_host(to), on_device(from), bytes) && check_fault(queue));
}
