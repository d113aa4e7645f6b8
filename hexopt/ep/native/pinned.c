#include "pinned.h"

#include <stdlib.h>
#include <string.h>

#include "device.h"

enum {
  STAGE_BYTES = 1 << 20,  // a longer copy goes in pieces, so that the host fills one while the bus moves another
  ENOUGH_STAGES = 16,     // with so many, a copy waits for a stage and pins no more
};

struct Stage {
  char* data;
  CUevent done;  // follows the last copy that was queued
  bool may_be_busy;
  Stage* next;
};

static size_t piece(size_t bytes, size_t offset) { return bytes - offset < STAGE_BYTES ? bytes - offset : STAGE_BYTES; }

static Stage* new_stage(Device* device) {
  Stage* stage = allocate(sizeof *stage);
  if (stage && DRIVER(device, cuMemHostAlloc, (void**)&stage->data, STAGE_BYTES, 0)) {
    if (DRIVER(device, cuEventCreate, &stage->done, CU_EVENT_DISABLE_TIMING)) return stage;
    device->driver.cuMemFreeHost(stage->data);
  }
  free(stage);
  return NULL;
}

static void put_stage(Device* device, Stage* stage) {
  Pinned* pinned = &device->pinned;
  pthread_mutex_lock(&pinned->lock);
  if (!pinned->first_stage) {
    pinned->first_stage = pinned->last_stage = stage;
    stage->next = NULL;
  } else if (stage->may_be_busy) {
    pinned->last_stage = pinned->last_stage->next = stage;
    stage->next = NULL;
  } else {
    stage->next = pinned->first_stage;
    pinned->first_stage = stage;
  }
  pthread_mutex_unlock(&pinned->lock);
}

// NULL if a new stage is better than any that there is.
static Stage* unlink_stage(Device* device) {
  Pinned* pinned = &device->pinned;
  pthread_mutex_lock(&pinned->lock);
  Stage* stage = pinned->first_stage;
  if (stage && stage->may_be_busy) {
    // An error is for the wait that follows to report.
    CUresult state = device->driver.cuEventQuery(stage->done);
    stage->may_be_busy = state != CUDA_SUCCESS;
    if (state == CUDA_ERROR_NOT_READY && pinned->stage_count < ENOUGH_STAGES) stage = NULL;
  }
  if (stage) pinned->first_stage = stage->next;
  pthread_mutex_unlock(&pinned->lock);
  return stage;
}

static bool wait_for_stage(const Device* device, Stage* stage) {
  if (stage->may_be_busy && !DRIVER(device, cuEventSynchronize, stage->done)) return false;
  stage->may_be_busy = false;
  return true;
}

static Stage* take_stage(Device* device) {
  Stage* stage = unlink_stage(device);
  if (!stage) {
    if ((stage = new_stage(device))) device->pinned.stage_count++;
    return stage;
  }
  if (wait_for_stage(device, stage)) return stage;
  put_stage(device, stage);
  return NULL;
}

// Follows a copy that uses the stage.
static bool mark_busy(const Device* device, Stage* stage, CUstream stream) {
  stage->may_be_busy = DRIVER(device, cuEventRecord, stage->done, stream);
  if (!stage->may_be_busy) abandon_work(device);
  return stage->may_be_busy;
}

bool upload(Device* device, CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  for (size_t offset = 0; offset < bytes; offset += STAGE_BYTES) {
    Stage* stage = take_stage(device);
    if (!stage) return false;
    memcpy(stage->data, (const char*)from + offset, piece(bytes, offset));
    bool queued = DRIVER(device, cuMemcpyHtoDAsync_v2, to + offset, stage->data, piece(bytes, offset), stream) &&
                  mark_busy(device, stage, stream);
    put_stage(device, stage);
    if (!queued) return false;
  }
  return true;
}

// While the host empties one stage, the bus fills the other.
static bool download_through(const Device* device, Stage* stages[2], char* to, CUdeviceptr from, size_t bytes,
                             CUstream stream) {
  if (!DRIVER(device, cuMemcpyDtoHAsync_v2, stages[0]->data, from, piece(bytes, 0), stream)) return false;
  for (size_t offset = 0, turn = 0; offset < bytes; offset += STAGE_BYTES, turn ^= 1) {
    size_t next = offset + STAGE_BYTES;
    if (!synchronize(device, stream)) return false;
    if (next < bytes &&
        !DRIVER(device, cuMemcpyDtoHAsync_v2, stages[turn ^ 1]->data, from + next, piece(bytes, next), stream)) {
      return false;
    }
    memcpy(to + offset, stages[turn]->data, piece(bytes, offset));
  }
  return true;
}

bool download(Device* device, void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  Stage* stages[2] = {take_stage(device), NULL};
  bool copied = stages[0] && (bytes <= STAGE_BYTES || (stages[1] = take_stage(device))) &&
                download_through(device, stages, to, from, bytes, stream);
  for (size_t i = 0; i < 2 && stages[i]; i++) put_stage(device, stages[i]);
  return copied;
}

static FaultWord* new_fault_word(const Device* device) {
  FaultWord* word = allocate(sizeof *word);
  void* memory;
  if (word && DRIVER(device, cuMemHostAlloc, &memory, sizeof *word->value, CU_MEMHOSTALLOC_DEVICEMAP)) {
    word->value = memory;
    if (DRIVER(device, cuMemHostGetDevicePointer_v2, &word->address, memory, 0)) return word;
    device->driver.cuMemFreeHost(memory);
  }
  free(word);
  return NULL;
}

// The word given back last is taken first, so a repeated run finds its graph's arguments unchanged.
FaultWord* take_fault_word(Device* device) {
  pthread_mutex_lock(&device->pinned.lock);
  FaultWord* word = device->pinned.idle_words;
  if (word) device->pinned.idle_words = word->next;
  pthread_mutex_unlock(&device->pinned.lock);
  if (word || (word = new_fault_word(device))) *word->value = 0;
  return word;
}

void give_back_fault_word(Device* device, FaultWord* word) {
  pthread_mutex_lock(&device->pinned.lock);
  word->next = device->pinned.idle_words;
  device->pinned.idle_words = word;
  pthread_mutex_unlock(&device->pinned.lock);
}
