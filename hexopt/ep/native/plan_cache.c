#include "plan_cache.h"

#include <stdlib.h>
#include <string.h>

#include "hooks.h"

struct CachedVariant {
  const Variant* variant;
  atomic_size_t references;  // the cache's, one for each plan, and one for each run that is trying it
};

void plan_cache_init(PlanCache* cache) {
  *cache = (PlanCache){.lock = PTHREAD_MUTEX_INITIALIZER};
  graph_cache_init(&cache->graphs);
}

// This may call Python, so the lock must not be held.
static void variant_release(CachedVariant* entry) {
  if (!entry || atomic_fetch_sub(&entry->references, 1) > 1) return;
  python_release(entry->variant->owner);
  free(entry);
}

bool same_variant(const CachedPlan* a, const CachedPlan* b) { return a->variant->variant == b->variant->variant; }

CachedPlan* plan_retain(CachedPlan* entry) {
  entry->references++;
  return entry;
}

void plan_release(CachedPlan* entry) {
  if (!entry || atomic_fetch_sub(&entry->references, 1) > 1) return;
  free(entry->plan);
  variant_release(entry->variant);
  free(entry);
}

void plan_cache_clear(PlanCache* cache) {
  graph_cache_clear(&cache->graphs);
  while (cache->plan_count) plan_release(cache->plans[--cache->plan_count].entry);
  while (cache->variant_count) variant_release(cache->variants[--cache->variant_count]);
}

// FNV-1a, a word at a time.
static uint64_t hash_of(Key key) {
  uint64_t hash = 0xCBF29CE484222325;
  for (size_t i = 0; i < key.length; i++) hash = (hash ^ (uint64_t)key.words[i]) * 0x100000001B3;
  return hash;
}

static bool has_key(const CachedPlan* entry, Key key) {
  return entry->key_length == key.length && memcmp(entry->key, key.words, key.length * sizeof *key.words) == 0;
}

static void put_first(PlanCache* cache, PlanSlot slot, size_t displaced) {
  memmove(cache->plans + 1, cache->plans, displaced * sizeof slot);
  cache->plans[0] = slot;
}

static CachedPlan* find_plan(PlanCache* cache, Key key, uint64_t hash) {
  CachedPlan* found = NULL;
  pthread_mutex_lock(&cache->lock);
  for (size_t i = 0; i < cache->plan_count && !found; i++) {
    if (cache->plans[i].hash != hash || !has_key(cache->plans[i].entry, key)) continue;
    found = cache->plans[i].entry;
    found->references++;
    put_first(cache, cache->plans[i], i);
  }
  pthread_mutex_unlock(&cache->lock);
  return found;
}

// Two threads that miss the same key both keep a plan. The spare one is never found again, and ages out.
static void keep_plan(PlanCache* cache, CachedPlan* entry, uint64_t hash) {
  entry->references++;
  pthread_mutex_lock(&cache->lock);
  CachedPlan* evicted = cache->plan_count == MOST_PLANS ? cache->plans[--cache->plan_count].entry : NULL;
  put_first(cache, (PlanSlot){hash, entry}, cache->plan_count++);
  pthread_mutex_unlock(&cache->lock);
  plan_release(evicted);
}

// Python gives the same variant to all the threads that ask for it at once, and it takes only one place.
static void keep_variant(PlanCache* cache, CachedVariant* entry) {
  entry->references++;
  pthread_mutex_lock(&cache->lock);
  size_t place = 0;
  while (place < cache->variant_count && cache->variants[place]->variant != entry->variant) place++;
  if (place == MOST_VARIANTS) place--;
  CachedVariant* replaced = place < cache->variant_count ? cache->variants[place] : NULL;
  if (!replaced) cache->variant_count++;
  memmove(cache->variants + 1, cache->variants, place * sizeof entry);
  cache->variants[0] = entry;
  pthread_mutex_unlock(&cache->lock);
  variant_release(replaced);
}

static Verdict try_variant(CachedVariant* candidate, Key key, CachedPlan* entry) {
  Verdict verdict = hexopt_make_plan(candidate->variant, key, &entry->plan);
  if (verdict == SHAPES_EVALUATED) {
    candidate->references++;
    entry->variant = candidate;
  }
  return verdict;
}

// Outside the lock, so that threads with new shapes do not wait for each other.
static Verdict try_known_variants(PlanCache* cache, Key key, CachedPlan* entry) {
  CachedVariant* candidates[MOST_VARIANTS];
  pthread_mutex_lock(&cache->lock);
  size_t count = cache->variant_count;
  for (size_t i = 0; i < count; i++) (candidates[i] = cache->variants[i])->references++;
  pthread_mutex_unlock(&cache->lock);

  Verdict verdict = SHAPES_REFUSED;
  for (size_t i = 0; i < count; i++) {
    if (verdict == SHAPES_REFUSED) verdict = try_variant(candidates[i], key, entry);
    variant_release(candidates[i]);
  }
  return verdict;
}

static Verdict try_new_variant(const Program* program, Key key, CachedPlan* entry) {
  CachedVariant* fresh = allocate(sizeof *fresh);
  if (!fresh || !(fresh->variant = PYTHON(specialize, program->owner, key.words, key.length))) {
    free(fresh);
    return SHAPES_FAILED;
  }
  fresh->references = 1;
  Verdict verdict = try_variant(fresh, key, entry);
  if (verdict == SHAPES_REFUSED) fail("a size overflows; check the shapes of the inputs");
  variant_release(fresh);
  return verdict;
}

CachedPlan* plan_acquire(PlanCache* cache, const Program* program, Key key) {
  uint64_t hash = hash_of(key);
  CachedPlan* entry = find_plan(cache, key, hash);
  if (entry) return entry;

  size_t key_bytes = key.length * sizeof *key.words;
  if (!(entry = allocate(sizeof *entry + key_bytes))) return NULL;
  Verdict verdict = try_known_variants(cache, key, entry);
  if (verdict == SHAPES_REFUSED) verdict = try_new_variant(program, key, entry);
  if (verdict != SHAPES_EVALUATED) {
    free(entry);
    return NULL;
  }
  entry->references = 1;
  entry->graphs = &cache->graphs;
  entry->key_length = key.length;
  memcpy(entry->key, key.words, key_bytes);
  keep_variant(cache, entry->variant);
  keep_plan(cache, entry, hash);
  return entry;
}
