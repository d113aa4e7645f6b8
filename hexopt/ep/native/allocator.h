// ONNX Runtime's view of a device's pool.
#pragma once

#include "device.h"
#include "ort_abi.h"

// How ONNX Runtime names the memory of a GPU, or NULL after a failure. It lives as long as the process.
const OrtMemoryInfo* memory_info_of(int ordinal);

// With no device, each allocation goes to the kind that HEXOPT_DEVICE names at the time. free() releases it.
bool create_allocator(Device* device, const OrtMemoryInfo* info, OrtAllocator** allocator);

// Fails, with the cause, unless there is memory at this address. Whatever is about to use a tensor asks first.
bool require_memory(CUdeviceptr address, size_t bytes);
