// A device's memory. ONNX Runtime allocates on every run and the driver is slow at it, so freed blocks are kept.
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "cuda_abi.h"

typedef struct Block Block;
typedef struct Device Device;

enum { SIZE_CLASSES = 512 };

typedef struct {
  pthread_mutex_t lock;
  void* in_use;               // a tsearch tree of blocks, by address
  Block* idle[SIZE_CLASSES];  // in each list, the most recently freed comes first
  Block* doomed;              // to go back to the driver, once it can be waited for
  size_t used_bytes, idle_bytes;
  size_t peak_bytes;  // of used_bytes, since the last trim
  CUevent handover;   // orders a block's old stream before its new one
} Pool;

// The device's context must be current.
bool pool_init(Device* device);

// Memory for work on `stream`, or for use anywhere if that is NULL. `bytes` is not 0. Returns 0 on failure.
CUdeviceptr pool_take(Device* device, size_t bytes, CUstream stream);

// Like pool_take, for data that lives long: the size is exact, and the block goes straight back to the driver.
CUdeviceptr pool_reserve(Device* device, size_t bytes);

// Work that uses the block may still be queued on the stream it was taken for.
void pool_give_back(Device* device, CUdeviceptr address);

// Returns every idle block to the driver.
void pool_trim(Device* device);

// Waits for the device, and lets no block remember the stream, which its owner may then destroy.
void pool_forget_stream(Device* device, CUstream stream);

bool pool_owns(Device* device, CUdeviceptr address);
