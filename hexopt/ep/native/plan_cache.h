// The variants and the plans of one program. Of each, the one used longest ago makes room for a new one.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "variant.h"

enum { MOST_VARIANTS = 64, MOST_PLANS = 256 };

typedef struct CachedVariant CachedVariant;

typedef struct {
  Plan* plan;
  CachedVariant* variant;
  atomic_size_t references;  // the cache's, and one for each run that is replaying it
  size_t key_length;
  int64_t key[];
} CachedPlan;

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
} PlanCache;

void plan_cache_init(PlanCache* cache);
void plan_cache_clear(PlanCache* cache);

// Asks Python only for a key that no variant accepts. The result goes to plan_release.
CachedPlan* plan_acquire(PlanCache* cache, const Program* program, Key key);
void plan_release(CachedPlan* entry);
