// The variants and the plans of one program. Of each, the one used longest ago makes room for a new one.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "graph_cache.h"
#include "variant.h"

enum { MOST_VARIANTS = 64, MOST_PLANS = 256 };

typedef struct CachedVariant CachedVariant;

struct CachedPlan {
  Plan* plan;
  CachedVariant* variant;
  GraphCache* graphs;  // the program's
  atomic_bool has_run;
  _Atomic uint64_t last_apart;  // a digest of the last addresses at which no output overlapped an input
  atomic_size_t references;     // the cache's, and one for each run and each graph that has it
  size_t key_length;
  int64_t key[];
};

typedef struct {
  uint64_t hash;  // of the key, so that a search reads no other plan's
  CachedPlan* entry;
} PlanSlot;

// The most recently used come first.
typedef struct {
  pthread_mutex_t lock;
  size_t variant_count, plan_count;
  CachedVariant* variants[MOST_VARIANTS];
  PlanSlot plans[MOST_PLANS];
  GraphCache graphs;
} PlanCache;

void plan_cache_init(PlanCache* cache);
void plan_cache_clear(PlanCache* cache);

// Asks Python only for a key that no variant accepts. The result goes to plan_release.
CachedPlan* plan_acquire(PlanCache* cache, const Program* program, Key key);
CachedPlan* plan_retain(CachedPlan* entry);
void plan_release(CachedPlan* entry);

// If so, they launch the same kernels in the same order.
bool same_variant(const CachedPlan* a, const CachedPlan* b);
