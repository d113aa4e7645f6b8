// The graphs of one program. A plan that repeats gets a graph of its own; plans that do not share one, in turn.
#pragma once

#include "graph.h"

enum { MOST_GRAPHS = 32 };

typedef struct {
  Graph* graph;
  CUstream stream;  // launches of one graph never overlap, so each stream has its own
  bool is_kept;     // its plan has repeated, so a passing one must not take it over
} GraphSlot;

// A run takes its graph out while it updates and launches it. The most recently used come first.
typedef struct {
  pthread_mutex_t lock;
  size_t count;
  GraphSlot slots[MOST_GRAPHS];
} GraphCache;

void graph_cache_init(GraphCache* cache);
void graph_cache_clear(GraphCache* cache);

// Queues all of the plan's kernels as one launch. The device's context must be current.
bool launch_as_graph(Device* device, CUstream stream, CachedPlan* plan, const Addresses* addresses);
