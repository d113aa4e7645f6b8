// A CUDA graph of a plan's launches. It can be updated in place to any other plan of the same variant.
#pragma once

#include "device.h"
#include "kernel_call.h"

typedef struct CachedPlan CachedPlan;

typedef struct {
  Device* device;
  CachedPlan* plan;  // held, and with it the kernels. With the addresses, it is what a launch would now run.
  Addresses addresses;
  CUgraph source;  // an update names its nodes, so it has to stay
  CUgraphExec executable;
  CUgraphNode nodes[];
} Graph;

// These two need the device's context to be current. After a failed update, the graph can only be destroyed.
Graph* graph_create(Device* device, CachedPlan* plan, const Addresses* addresses);
bool graph_update(Graph* graph, CachedPlan* plan, const Addresses* addresses);

// Launches of it may still be queued. This may call Python. The graph may be NULL.
void graph_destroy(Graph* graph);
