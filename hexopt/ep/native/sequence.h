// A partition: domains that run one after another, and the tensors between them. Mirrored in hexopt/ep/sequence.py.
#pragma once

#include "device.h"
#include "plan.h"

// A tensor that some domain takes or gives.
typedef struct {
  bool is_signed;      // and an integer
  size_t bits;         // of an element
  size_t last_reader;  // the domain after which only its shape is needed

  // For a weight that several domains read. Otherwise 0.
  CUdeviceptr weight;
  size_t rank;
  const int64_t* dims;
} Slot;

typedef struct {
  const Program* program;
  size_t input_count, output_count;
  const size_t* slots;  // of the inputs, and then of the outputs
} Domain;

typedef struct {
  struct PythonObject* owner;  // keeps everything here alive, the programs too
  Device* device;
  size_t input_count, output_count, slot_count;
  const Slot* slots;               // the partition's inputs, then its outputs, then the rest
  const struct Premise* premises;  // NULL if there are none
  size_t domain_count;
  const Domain* domains;
} Sequence;
