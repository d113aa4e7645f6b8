// Pinned host memory: the stages that host copies pass through, and the words in which kernels raise faults.
// Pinning is slow, so both are kept for reuse. Every function needs the device's context to be current.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "cuda_abi.h"

typedef struct Device Device;
typedef struct Stage Stage;

// Kernels write it across the bus, and only if they meet bad data. So it needs no clearing on a stream, and no copy.
typedef struct FaultWord {
  volatile uint32_t* value;
  CUdeviceptr address;  // as kernels see it
  struct FaultWord* next;
} FaultWord;

typedef struct {
  pthread_mutex_t lock;
  Stage *first_stage, *last_stage;  // those that no thread holds, the likeliest to be free first
  _Atomic size_t stage_count;
  FaultWord* idle_words;
} Pinned;

// The host's memory may be changed on return. The copy may still be queued.
bool upload(Device* device, CUdeviceptr to, const void* from, size_t bytes, CUstream stream);

// The copy, and so all earlier work on the stream, is complete on return.
bool download(Device* device, void* to, CUdeviceptr from, size_t bytes, CUstream stream);

// Its value is 0.
FaultWord* take_fault_word(Device* device);

// No kernel that was given the word may still be queued.
void give_back_fault_word(Device* device, FaultWord* word);
