#include "graph_cache.h"

#include <string.h>

#include "plan_cache.h"

void graph_cache_init(GraphCache* cache) { *cache = (GraphCache){.lock = PTHREAD_MUTEX_INITIALIZER}; }

void graph_cache_clear(GraphCache* cache) {
  while (cache->count) graph_destroy(cache->slots[--cache->count].graph);
}

// The slot whose graph is to run the plan, or NULL if a new graph is better. Updating is much cheaper than building.
static GraphSlot* choose(GraphCache* cache, CUstream stream, const CachedPlan* plan, bool repeats) {
  GraphSlot *spare = NULL, *oldest = NULL;
  for (GraphSlot* slot = cache->slots; slot < cache->slots + cache->count; slot++) {
    const CachedPlan* held = slot->graph->plan;
    if (held == plan && slot->stream == stream) return slot;
    if (!same_variant(held, plan)) continue;
    if (!spare && !slot->is_kept && slot->stream == stream) spare = slot;
    oldest = slot;
  }
  if (spare && !repeats) return spare;
  return cache->count == MOST_GRAPHS ? oldest : NULL;
}

static Graph* take_out(GraphCache* cache, CUstream stream, const CachedPlan* plan, bool repeats) {
  pthread_mutex_lock(&cache->lock);
  GraphSlot* slot = choose(cache, stream, plan, repeats);
  Graph* graph = slot ? slot->graph : NULL;
  if (slot) memmove(slot, slot + 1, (size_t)(cache->slots + --cache->count - slot) * sizeof *slot);
  pthread_mutex_unlock(&cache->lock);
  return graph;
}

static void put_first(GraphCache* cache, GraphSlot slot) {
  pthread_mutex_lock(&cache->lock);
  Graph* evicted = cache->count == MOST_GRAPHS ? cache->slots[--cache->count].graph : NULL;
  memmove(cache->slots + 1, cache->slots, cache->count++ * sizeof slot);
  cache->slots[0] = slot;
  pthread_mutex_unlock(&cache->lock);
  graph_destroy(evicted);
}

bool launch_as_graph(Device* device, CUstream stream, CachedPlan* plan, const Addresses* addresses) {
  bool repeats = atomic_exchange(&plan->has_run, true);
  Graph* graph = take_out(plan->graphs, stream, plan, repeats);
  bool is_ready =
      graph ? graph_update(graph, plan, addresses) : (graph = graph_create(device, plan, addresses)) != NULL;
  if (!is_ready || !DRIVER(device, cuGraphLaunch, graph->executable, stream)) {
    graph_destroy(graph);
    return false;
  }
  put_first(plan->graphs, (GraphSlot){graph, stream, repeats});
  return true;
}
