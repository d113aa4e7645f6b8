#include "pool.h"

#include <search.h>
#include <stdlib.h>

#include "device.h"

enum {
  SMALLEST_STEP = 512,
  STEPS_PER_DOUBLING = 8,  // so one class is at most an eighth larger than the one before
  SPARE_CLASSES = 4,       // how far above its own class a request may be served
  IDLE_PER_PEAK = 4,       // the idle bytes kept, as a multiple of the most that were ever in use at once
};

// No device has so much, and the driver says so. Its class is well below SIZE_CLASSES.
static const size_t MOST_POOLED_BYTES = (size_t)1 << 56;

struct Block {
  CUdeviceptr address;
  size_t bytes;
  CUstream stream;  // where work on it may be queued; NULL if on any stream
  bool reserved;
  Block* next;
};

// Blocks that overlap are equal, so a one-byte block finds the block around an address.
static int compare_blocks(const void* left, const void* right) {
  const Block *a = left, *b = right;
  return a->address + a->bytes <= b->address ? -1 : b->address + b->bytes <= a->address;
}

static Block* find_in_use(Pool* pool, CUdeviceptr address) {
  Block** found = tfind(&(Block){.address = address, .bytes = 1}, &pool->in_use, compare_blocks);
  return found ? *found : NULL;
}

// The first class that holds so many bytes.
static size_t class_of(size_t bytes) {
  size_t step = SMALLEST_STEP, below = 0;
  for (; bytes > 2 * STEPS_PER_DOUBLING * step; step *= 2) below += STEPS_PER_DOUBLING;
  return below + (bytes + step - 1) / step;
}

static size_t bytes_of(size_t size_class) {
  size_t step = SMALLEST_STEP;
  for (; size_class > 2 * STEPS_PER_DOUBLING; size_class -= STEPS_PER_DOUBLING) step *= 2;
  return size_class * step;
}

// Frees a list of blocks, once the work that may use them is done. Nobody could act on a failure here, so what cannot
// be freed now is freed the next time.
static void free_blocks(Device* device, Block* blocks) {
  Block** end = &device->pool.doomed;
  while (*end) end = &(*end)->next;
  *end = blocks;
  if (!device->pool.doomed || device->driver.cuCtxPushCurrent_v2(device->context) != CUDA_SUCCESS) return;
  bool is_idle = device->driver.cuCtxSynchronize() == CUDA_SUCCESS;
  for (Block* block; is_idle && (block = device->pool.doomed); free(block)) {
    device->pool.doomed = block->next;
    device->driver.cuMemFree_v2(block->address);
  }
  hexopt_leave(device, true);
}

// All at once, since freeing waits for the device.
static void free_idle_blocks(Device* device) {
  Pool* pool = &device->pool;
  Block *all = NULL, **end = &all;
  for (size_t size_class = 0; size_class < SIZE_CLASSES; size_class++) {
    for (*end = pool->idle[size_class]; *end;) end = &(*end)->next;
    pool->idle[size_class] = NULL;
  }
  pool->idle_bytes = 0;
  free_blocks(device, all);
}

// Of `roomy` bytes, unless memory is short.
static Block* new_block(Device* device, size_t bytes, size_t roomy) {
  Pool* pool = &device->pool;
  Block* block = allocate(sizeof *block);
  if (!block) return NULL;

  if (pool->doomed || pool->idle_bytes > IDLE_PER_PEAK * pool->peak_bytes) free_idle_blocks(device);
  CUresult result = device->driver.cuMemAlloc_v2(&block->address, block->bytes = roomy);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    free_idle_blocks(device);
    result = device->driver.cuMemAlloc_v2(&block->address, block->bytes = bytes);
  }
  if (driver_ok(device, "cuMemAlloc", result)) return block;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    fail("out of device memory: cannot allocate %zu bytes (%s). Use smaller inputs, or close other sessions", bytes,
         hexopt_failure());
  }
  free(block);
  return NULL;
}

// The link to the smallest idle block that serves the class, by preference one that was last used on the same stream.
static Block** find_idle(Pool* pool, size_t size_class, CUstream stream) {
  Block** found = NULL;
  for (Block** list = &pool->idle[size_class]; list <= &pool->idle[size_class + SPARE_CLASSES]; list++) {
    for (Block** link = list; *link; link = &(*link)->next) {
      if ((*link)->stream == stream) return link;
      if (!found) found = link;
    }
  }
  return found;
}

// Makes the next user of a block wait for the last. An event on the NULL stream follows the work of all of ours.
static bool hand_over(Device* device, CUstream from, CUstream to) {
  if (to && to == from) return true;
  CUevent event = device->pool.handover;
  return IN_CONTEXT(
      device, (from || wait_for_users_streams(device)) && DRIVER(device, cuEventRecord, event, from) &&
                  (to ? DRIVER(device, cuStreamWaitEvent, to, event, 0) : DRIVER(device, cuEventSynchronize, event)));
}

static Block* reuse_block(Device* device, Block** link, CUstream stream) {
  Block* block = *link;
  if (!hand_over(device, block->stream, stream)) return NULL;
  *link = block->next;
  device->pool.idle_bytes -= block->bytes;
  return block;
}

static Block* obtain_block(Device* device, size_t bytes, CUstream stream, bool reserved) {
  size_t roomy = bytes;
  if (!reserved && bytes <= MOST_POOLED_BYTES) {
    size_t size_class = class_of(bytes);
    Block** idle = find_idle(&device->pool, size_class, stream);
    if (idle) return reuse_block(device, idle, stream);
    // A tensor that has just outgrown its block, as a decoder's cache does, will most likely go on growing.
    bool is_growing = device->pool.idle[size_class - 1] != NULL;
    bytes = bytes_of(size_class);
    roomy = is_growing ? bytes_of(size_class + SPARE_CLASSES) : bytes;
  }
  Block* block;
  return IN_CONTEXT(device, (block = new_block(device, bytes, roomy)) != NULL) ? block : NULL;
}

static CUdeviceptr take_locked(Device* device, size_t wanted, CUstream stream, bool reserved) {
  Pool* pool = &device->pool;
  Block* block = obtain_block(device, wanted, stream, reserved);
  if (!block) return 0;

  *block = (Block){.address = block->address, .bytes = block->bytes, .stream = stream, .reserved = reserved};
  if (!tsearch(block, &pool->in_use, compare_blocks)) {
    free_blocks(device, block);
    return fail("out of host memory");
  }
  // Slack would hide an access out of bounds, and old contents a read of what is unwritten.
  if (is_simulated(device) && !reserved) device->driver.renew(block->address, wanted, stream);
  if (!reserved) pool->used_bytes += block->bytes;
  if (pool->used_bytes > pool->peak_bytes) pool->peak_bytes = pool->used_bytes;
  return block->address;
}

static CUdeviceptr take(Device* device, size_t bytes, CUstream stream, bool reserved) {
  pthread_mutex_lock(&device->pool.lock);
  CUdeviceptr address = take_locked(device, bytes, stream, reserved);
  pthread_mutex_unlock(&device->pool.lock);
  return address;
}

bool pool_init(Device* device) {
  pthread_mutex_init(&device->pool.lock, NULL);
  return DRIVER(device, cuEventCreate, &device->pool.handover, CU_EVENT_DISABLE_TIMING);
}

CUdeviceptr pool_take(Device* device, size_t bytes, CUstream stream) { return take(device, bytes, stream, false); }

CUdeviceptr pool_reserve(Device* device, size_t bytes) { return take(device, bytes, NULL, true); }

void pool_give_back(Device* device, CUdeviceptr address) {
  Pool* pool = &device->pool;
  pthread_mutex_lock(&pool->lock);
  Block* block = find_in_use(pool, address);
  if (block) tdelete(block, &pool->in_use, compare_blocks);
  if (block && block->reserved) {
    free_blocks(device, block);
  } else if (block) {
    pool->used_bytes -= block->bytes;
    pool->idle_bytes += block->bytes;
    Block** list = &pool->idle[class_of(block->bytes)];
    block->next = *list;
    *list = block;
  }
  pthread_mutex_unlock(&pool->lock);
}

void pool_trim(Device* device) {
  Pool* pool = &device->pool;
  pthread_mutex_lock(&pool->lock);
  free_idle_blocks(device);
  pool->peak_bytes = pool->used_bytes;
  pthread_mutex_unlock(&pool->lock);
}

// twalk passes nothing to its callback, and twalk_r is too new for some C libraries.
static _Thread_local CUstream forgotten;

static void forget_stream(Block* block) {
  if (block->stream == forgotten) block->stream = NULL;
}

static void forget_stream_at(const void* node, VISIT visit UNUSED, int depth UNUSED) {
  forget_stream(*(Block* const*)node);
}

void pool_forget_stream(Device* device, CUstream stream) {
  Pool* pool = &device->pool;
  pthread_mutex_lock(&pool->lock);
  (void)IN_CONTEXT(device, device->driver.cuCtxSynchronize() == CUDA_SUCCESS);
  forgotten = stream;
  for (size_t size_class = 0; size_class < SIZE_CLASSES; size_class++) {
    for (Block* block = pool->idle[size_class]; block; block = block->next) forget_stream(block);
  }
  twalk(pool->in_use, forget_stream_at);
  pthread_mutex_unlock(&pool->lock);
}

bool pool_owns(Device* device, CUdeviceptr address) {
  pthread_mutex_lock(&device->pool.lock);
  bool found = find_in_use(&device->pool, address) != NULL;
  pthread_mutex_unlock(&device->pool.lock);
  return found;
}
