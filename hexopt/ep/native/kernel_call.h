// A launch of a plan, as the driver takes it. A stream and a graph both get their launches from here.
#pragma once

#include <stdbool.h>

#include "device.h"
#include "plan.h"

// Where one run has what a plan's arguments refer to.
typedef struct {
  CUdeviceptr pool, fault_word;
  size_t input_count, operand_count;
  CUdeviceptr* operands;  // the inputs, and then the outputs
} Addresses;

bool same_addresses(const Addresses* a, const Addresses* b);

// Whether two launches of one kernel, each at its own addresses, come to the same call.
bool same_call(const Launch* a, const Addresses* a_addresses, const Launch* b, const Addresses* b_addresses);

// Gives a call to the driver. The call is gone when it returns.
typedef bool (*CallTaker)(void* state, const CUDA_KERNEL_NODE_PARAMS_v2* call);

// A failure names the kernel.
bool make_call(const Device* device, const Launch* launch, const Addresses* addresses, CallTaker take, void* state);
