// Times from the device's own clock, for `hexopt bench` and `hexopt tune`. hexopt/ep/timing.py wraps this.
#pragma once

#include "kernel_call.h"
#include "launch.h"

// Mirrored in hexopt/ep/timing.py, as is `Profile`.
typedef struct {
  char kernel[124];
  float milliseconds;
} Lap;

typedef struct {
  Lap* laps;
  size_t capacity, count;  // the count goes on past the capacity
  // If there is ballast, each plan starts cold: its outputs and its pool hold NaN, and L2 holds only the ballast.
  CUdeviceptr ballast;
  size_t ballast_bytes;
} Profile;

// Until it is called with NULL, this thread's plans time each of their launches, and wait for them.
EXPORT void hexopt_set_profile(Profile* profile);
bool is_profiling(void);
bool launch_profiled(const Queue* queue, const Plan* plan, Operands operands, const Addresses* addresses);

// Two events on the NULL stream, which the bridge's own streams keep in order with.
typedef struct Events Events;
EXPORT Events* hexopt_stopwatch_create(const Device* device);
EXPORT void hexopt_stopwatch_destroy(Events* watch);
EXPORT bool hexopt_stopwatch_start(const Events* watch);
EXPORT bool hexopt_stopwatch_stop(const Events* watch, float* milliseconds);
