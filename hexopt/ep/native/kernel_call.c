#include "kernel_call.h"

#include <string.h>

#include "failure.h"
#include "tensor_map.h"

static uint64_t resolve(Argument argument, const Addresses* addresses) {
  switch (argument.space) {
    case SPACE_INPUT:
      return addresses->operands[argument.value];
    case SPACE_OUTPUT:
      return addresses->operands[addresses->input_count + argument.value];
    case SPACE_POOL:
      return addresses->pool + argument.value;
    case SPACE_FAULT:
      return addresses->fault_word;
    default:
      return argument.value;
  }
}

bool same_addresses(const Addresses* a, const Addresses* b) {
  return a->pool == b->pool && a->fault_word == b->fault_word &&
         memcmp(a->operands, b->operands, a->operand_count * sizeof *a->operands) == 0;
}

bool same_call(const Launch* a, const Addresses* a_addresses, const Launch* b, const Addresses* b_addresses) {
  if (a->blocks != b->blocks || a->threads != b->threads || a->shared_bytes != b->shared_bytes) return false;
  for (size_t i = 0; i < a->argument_count; i++) {
    if (resolve(a->arguments[i], a_addresses) != resolve(b->arguments[i], b_addresses)) return false;
  }
  return true;
}

static size_t count_maps(const Launch* launch) {
  size_t count = 0;
  for (size_t i = 0; i < launch->argument_count; i++) count += launch->arguments[i].space == SPACE_TENSOR_MAP;
  return count;
}

// The driver reads as many bytes as the parameter has, and the host is little-endian, so one width serves them all.
bool make_call(const Device* device, const Launch* launch, const Addresses* addresses, CallTaker take, void* state) {
  uint64_t values[launch->argument_count + 1];
  for (size_t i = 0; i < launch->argument_count; i++) values[i] = resolve(launch->arguments[i], addresses);
  CUtensorMap maps[count_maps(launch) + 1], *map = maps;
  void *parameters[launch->argument_count + 1], **parameter = parameters;
  for (size_t i = 0; i < launch->argument_count; i++) {
    if (launch->arguments[i].space != SPACE_TENSOR_MAP) {
      *parameter++ = &values[i];
    } else if (encode_tensor_map(device, values[i], (const TensorView*)&values[i + 1], map)) {
      *parameter++ = map++;
      i += view_length(values[i]);
    } else {
      return fail("kernel %s: %s", launch->name, hexopt_failure());
    }
  }
  *parameter = NULL;
  CUDA_KERNEL_NODE_PARAMS_v2 call = {.func = launch->function,
                                     .gridDimX = launch->blocks,
                                     .gridDimY = 1,
                                     .gridDimZ = 1,
                                     .blockDimX = launch->threads,
                                     .blockDimY = 1,
                                     .blockDimZ = 1,
                                     .sharedMemBytes = launch->shared_bytes,
                                     .kernelParams = parameters};
  return take(state, &call) || fail("kernel %s: %s", launch->name, hexopt_failure());
}
