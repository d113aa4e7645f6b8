#include "timing.h"

#include <stdio.h>
#include <stdlib.h>

enum { POISON = 0xFF };  // NaN in every floating-point type

struct Events {
  const Device* device;
  size_t count;
  CUevent at[];
};

static _Thread_local Profile* profile;

// This and the next two need the device's context to be current.
static void destroy_events(Events* events) {
  for (size_t i = 0; i < events->count; i++) events->device->driver.cuEventDestroy_v2(events->at[i]);
  free(events);
}

static Events* create_events(const Device* device, size_t count) {
  Events* events = allocate(sizeof *events + count * sizeof(CUevent));
  if (!events) return NULL;
  for (events->device = device; events->count < count; events->count++) {
    if (DRIVER(device, cuEventCreate, &events->at[events->count], CU_EVENT_DEFAULT)) continue;
    destroy_events(events);
    return NULL;
  }
  return events;
}

static bool read_interval(const Events* events, size_t first, float* milliseconds) {
  return DRIVER(events->device, cuEventElapsedTime_v2, milliseconds, events->at[first], events->at[first + 1]);
}

Events* hexopt_stopwatch_create(const Device* device) {
  if (!hexopt_enter(device)) return NULL;
  Events* watch = create_events(device, 2);
  hexopt_leave(device, true);
  return watch;
}

void hexopt_stopwatch_destroy(Events* watch) {
  const Device* device = watch->device;
  bool is_entered = hexopt_enter(device);
  destroy_events(watch);
  if (is_entered) hexopt_leave(device, true);
}

// It waits, so that the event is not still on its way when work begins on a stream that does not follow it.
static bool press(const Events* watch, size_t which) {
  const Device* device = watch->device;
  return DRIVER(device, cuEventRecord, watch->at[which], NULL) && DRIVER(device, cuEventSynchronize, watch->at[which]);
}

bool hexopt_stopwatch_start(const Events* watch) { return IN_CONTEXT(watch->device, press(watch, 0)); }

bool hexopt_stopwatch_stop(const Events* watch, float* milliseconds) {
  return IN_CONTEXT(watch->device, press(watch, 1) && read_interval(watch, 0, milliseconds));
}

void hexopt_set_profile(Profile* wanted) { profile = wanted; }

bool is_profiling(void) { return profile != NULL; }

// A graph in which events and kernels alternate. On a stream, the intervals would be those of the host's calls.
typedef struct {
  const Device* device;
  CUgraph graph;
  CUgraphNode last;
} Chain;

static bool append_event(Chain* chain, CUevent event) {
  CUgraphNode previous = chain->last;
  return DRIVER(chain->device, cuGraphAddEventRecordNode, &chain->last, chain->graph, previous ? &previous : NULL,
                previous ? 1 : 0, event);
}

static bool append_kernel(void* state, const CUDA_KERNEL_NODE_PARAMS_v2* call) {
  Chain* chain = state;
  CUgraphNode previous = chain->last;
  return DRIVER(chain->device, cuGraphAddKernelNode_v2, &chain->last, chain->graph, &previous, 1, call);
}

static bool build(Chain* chain, const Plan* plan, const Addresses* addresses, const Events* events) {
  bool succeeded = DRIVER(chain->device, cuGraphCreate, &chain->graph, 0) && append_event(chain, events->at[0]);
  for (size_t i = 0; succeeded && i < plan->launch_count; i++) {
    succeeded = make_call(chain->device, &plan->launches[i], addresses, append_kernel, chain) &&
                append_event(chain, events->at[i + 1]);
  }
  return succeeded;
}

static bool poison(const Queue* queue, CUdeviceptr address, size_t bytes) {
  return bytes == 0 || DRIVER(queue->device, cuMemsetD8Async, address, POISON, bytes, queue->stream);
}

// Recycled memory may hold the right answer from an earlier run, which would hide that a kernel leaves some unwritten.
static bool chill(const Queue* queue, const Plan* plan, Operands operands, const Addresses* addresses) {
  for (size_t i = 0; i < operands.output_count; i++) {
    const Tensor* output = &operands.outputs[i];
    if (!output->data.on_host && !poison(queue, output->data.address, output->bytes)) return false;
  }
  return poison(queue, addresses->pool, plan->pool_bytes) && poison(queue, profile->ballast, profile->ballast_bytes);
}

static bool record_laps(const Plan* plan, const Events* events) {
  for (size_t i = 0; i < plan->launch_count; i++) {
    if (profile->count++ >= profile->capacity) continue;
    Lap* lap = &profile->laps[profile->count - 1];
    snprintf(lap->kernel, sizeof lap->kernel, "%s", plan->launches[i].name);
    if (!read_interval(events, i, &lap->milliseconds)) return false;
  }
  return true;
}

bool launch_profiled(const Queue* queue, const Plan* plan, Operands operands, const Addresses* addresses) {
  const Device* device = queue->device;
  Events* events = create_events(device, plan->launch_count + 1);
  if (!events) return false;
  Chain chain = {.device = device};
  CUgraphExec executable = NULL;
  bool succeeded = build(&chain, plan, addresses, events) &&
                   DRIVER(device, cuGraphInstantiateWithFlags, &executable, chain.graph, 0) &&
                   (!profile->ballast || chill(queue, plan, operands, addresses)) &&
                   DRIVER(device, cuGraphLaunch, executable, queue->stream) && synchronize(device, queue->stream) &&
                   record_laps(plan, events);
  if (executable) device->driver.cuGraphExecDestroy(executable);
  if (chain.graph) device->driver.cuGraphDestroy(chain.graph);
  destroy_events(events);
  return succeeded;
}
