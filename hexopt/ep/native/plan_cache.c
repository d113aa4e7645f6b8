#include "plan_cache.h"

#include <stdlib.h>
#include <string.h>

#include "hooks.h"

enum { MOST_PLANS = 256 };

void plan_cache_init(PlanCache* cache) { *cache = (PlanCache){.lock = PTHREAD_MUTEX_INITIALIZER}; }

void plan_release(CachedPlan* entry) {
  if (atomic_fetch_sub(&entry->references, 1) > 1) return;
  python_release(entry->plan->owner);
  free(entry);
}

static void release_list(CachedPlan* entry) {
  for (CachedPlan* older; entry; entry = older) {
    older = entry->older;
    plan_release(entry);
  }
}

void plan_cache_clear(PlanCache* cache) {
  release_list(cache->newest);
  cache->newest = NULL;
}

static bool has_key(const CachedPlan* entry, Key key) {
  return entry->key_length == key.length && memcmp(entry->key, key.words, key.length * sizeof *key.words) == 0;
}

static CachedPlan* find(PlanCache* cache, Key key) {
  pthread_mutex_lock(&cache->lock);
  CachedPlan** link = &cache->newest;
  while (*link && !has_key(*link, key)) link = &(*link)->older;
  CachedPlan* entry = *link;
  if (entry) {
    *link = entry->older;
    entry->older = cache->newest;
    cache->newest = entry;
    entry->references++;
  }
  pthread_mutex_unlock(&cache->lock);
  return entry;
}

// Two threads that miss the same key both insert it. The spare one is never found again, and ages out.
static void insert(PlanCache* cache, CachedPlan* entry) {
  pthread_mutex_lock(&cache->lock);
  entry->older = cache->newest;
  cache->newest = entry;
  CachedPlan** link = &cache->newest;
  for (size_t kept = 0; *link && kept < MOST_PLANS; kept++) link = &(*link)->older;
  CachedPlan* evicted = *link;
  *link = NULL;
  pthread_mutex_unlock(&cache->lock);
  release_list(evicted);
}

CachedPlan* plan_acquire(PlanCache* cache, const Program* program, Key key) {
  CachedPlan* entry = find(cache, key);
  if (entry) return entry;

  size_t key_bytes = key.length * sizeof *key.words;
  entry = allocate(sizeof *entry + key_bytes);
  if (!entry || !require_python() || !(entry->plan = python.plan(program->owner, key.words, key.length))) {
    free(entry);
    return NULL;
  }
  entry->references = 2;
  entry->key_length = key.length;
  memcpy(entry->key, key.words, key_bytes);
  insert(cache, entry);
  return entry;
}
