// The plans of one program, by key. The ones used longest ago make room for new ones.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "plan.h"

// For each input: its rank, its dimensions and, if the program depends on them, its values.
typedef struct {
  int64_t* words;
  size_t length;
} Key;

typedef struct CachedPlan CachedPlan;
struct CachedPlan {
  const Plan* plan;
  atomic_size_t references;  // the cache's, and one for each run that is replaying it
  CachedPlan* older;
  size_t key_length;
  int64_t key[];
};

typedef struct {
  pthread_mutex_t lock;
  CachedPlan* newest;
} PlanCache;

void plan_cache_init(PlanCache* cache);
void plan_cache_clear(PlanCache* cache);

// Asks Python only for a key that is not in the cache. The result goes to plan_release.
CachedPlan* plan_acquire(PlanCache* cache, const Program* program, Key key);
void plan_release(CachedPlan* entry);
