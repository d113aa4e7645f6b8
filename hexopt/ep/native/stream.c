#include "stream.h"

#include <stdlib.h>

#include "hooks.h"
#include "ort.h"

// A stream is never destroyed, because the pool's blocks remember it. A released one waits for the next session.
struct Stream {
  OrtSyncStreamImpl base;
  Device* device;
  CUstream handle;
  Stream* next_idle;
};

typedef struct {
  OrtSyncNotificationImpl base;
  Device* device;
  CUstream producer;
  CUevent event;
} Notification;

// Guards every device's `idle_streams` and `shared_stream`.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static OrtStatus* activate(OrtSyncNotificationImpl* base) {
  Notification* self = (Notification*)base;
  return to_status(IN_CONTEXT(self->device, DRIVER(self->device, cuEventRecord, self->event, self->producer)));
}

static OrtStatus* wait_on_device(OrtSyncNotificationImpl* base, OrtSyncStream* consumer) {
  Notification* self = (Notification*)base;
  CUstream stream = stream_handle(consumer);
  return to_status(IN_CONTEXT(self->device, DRIVER(self->device, cuStreamWaitEvent, stream, self->event, 0)));
}

static OrtStatus* wait_on_host(OrtSyncNotificationImpl* base) {
  Notification* self = (Notification*)base;
  return to_status(IN_CONTEXT(self->device, DRIVER(self->device, cuEventSynchronize, self->event)));
}

static void release_notification(OrtSyncNotificationImpl* base) {
  Notification* self = (Notification*)base;
  if (python_is_running())
    (void)IN_CONTEXT(self->device, self->device->driver.cuEventDestroy_v2(self->event) == CUDA_SUCCESS);
  free(self);
}

static OrtStatus* create_notification(OrtSyncStreamImpl* base, OrtSyncNotificationImpl** out) {
  Stream* stream = (Stream*)base;
  Notification* self = allocate(sizeof *self);
  if (!self ||
      !IN_CONTEXT(stream->device, DRIVER(stream->device, cuEventCreate, &self->event, CU_EVENT_DISABLE_TIMING))) {
    free(self);
    return to_status(false);
  }
  self->base = (OrtSyncNotificationImpl){.ort_version_supported = ABI_VERSION,
                                         .Release = release_notification,
                                         .Activate = activate,
                                         .WaitOnDevice = wait_on_device,
                                         .WaitOnHost = wait_on_host};
  self->device = stream->device;
  self->producer = stream->handle;
  *out = &self->base;
  return NULL;
}

static void* get_handle(OrtSyncStreamImpl* base) { return ((Stream*)base)->handle; }

static OrtStatus* synchronize(OrtSyncStreamImpl* base) {
  Stream* self = (Stream*)base;
  return to_status(IN_CONTEXT(self->device, DRIVER(self->device, cuStreamSynchronize, self->handle)));
}

static void release_stream(OrtSyncStreamImpl* base) {
  Stream* self = (Stream*)base;
  pthread_mutex_lock(&lock);
  if (self != self->device->shared_stream) {
    self->next_idle = self->device->idle_streams;
    self->device->idle_streams = self;
  }
  pthread_mutex_unlock(&lock);
}

static Stream* take_stream(Device* device) {
  Stream* self = device->idle_streams;
  if (self) {
    device->idle_streams = self->next_idle;
    return self;
  }
  self = allocate(sizeof *self);
  if (!self || !IN_CONTEXT(device, DRIVER(device, cuStreamCreate, &self->handle, CU_STREAM_DEFAULT))) {
    free(self);
    return NULL;
  }
  // A kernel's error shows only when its stream is synchronized. ONNX Runtime merely logs what Flush returns, so
  // OnSessionRunEnd, whose status does reach the caller, waits too.
  self->base = (OrtSyncStreamImpl){.ort_version_supported = ABI_VERSION,
                                   .Release = release_stream,
                                   .GetHandle = get_handle,
                                   .CreateNotification = create_notification,
                                   .Flush = synchronize,
                                   .OnSessionRunEnd = synchronize};
  self->device = device;
  return self;
}

bool create_stream(Device* device, bool shared, OrtSyncStreamImpl** out) {
  pthread_mutex_lock(&lock);
  Stream* stream = shared && device->shared_stream ? device->shared_stream : take_stream(device);
  if (shared) device->shared_stream = stream;
  pthread_mutex_unlock(&lock);
  *out = stream ? &stream->base : NULL;
  return stream != NULL;
}
