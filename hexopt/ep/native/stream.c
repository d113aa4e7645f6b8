#include "stream.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "hooks.h"
#include "ort.h"

// The bridge never destroys a stream of its own, because the pool's blocks remember it. A released one waits for the
// next session.
struct Stream {
  OrtSyncStreamImpl base;
  Device* device;
  CUstream handle;
  size_t borrowers;  // not 0 for a user's stream
  char* _Atomic kept_failure;
  Stream* next;
};

// ONNX Runtime asks for new ones on every run, so these are kept too.
typedef struct Notification {
  OrtSyncNotificationImpl base;
  Device* device;
  Stream* producer;
  CUevent event;
  struct Notification* next;
} Notification;

// Guards every device's `streams`.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// ONNX Runtime drops the status of a notification and goes on without the wait. So the run fails when it ends.
static OrtStatus* keep_failure(const Notification* self, bool succeeded) {
  if (!succeeded) free(atomic_exchange(&self->producer->kept_failure, strdup(hexopt_failure())));
  return to_status(succeeded);
}

static OrtStatus* activate(OrtSyncNotificationImpl* base) {
  const Notification* self = (Notification*)base;
  const Device* device = self->device;
  return keep_failure(self, IN_CONTEXT(device, DRIVER(device, cuEventRecord, self->event, self->producer->handle)));
}

static OrtStatus* wait_on_device(OrtSyncNotificationImpl* base, OrtSyncStream* consumer) {
  const Notification* self = (Notification*)base;
  CUstream stream = stream_handle(consumer);
  return keep_failure(self, IN_CONTEXT(self->device, DRIVER(self->device, cuStreamWaitEvent, stream, self->event, 0)));
}

static OrtStatus* wait_on_host(OrtSyncNotificationImpl* base) {
  const Notification* self = (Notification*)base;
  return keep_failure(self, IN_CONTEXT(self->device, DRIVER(self->device, cuEventSynchronize, self->event)));
}

// A wait that is already queued is for the event as it was then, so the event can be recorded again at once.
static void release_notification(OrtSyncNotificationImpl* base) {
  Notification* self = (Notification*)base;
  pthread_mutex_lock(&lock);
  self->next = self->device->streams.idle_notifications;
  self->device->streams.idle_notifications = self;
  pthread_mutex_unlock(&lock);
}

static Notification* take_notification(Device* device) {
  pthread_mutex_lock(&lock);
  Notification* self = device->streams.idle_notifications;
  if (self) device->streams.idle_notifications = self->next;
  pthread_mutex_unlock(&lock);
  if (self || !(self = allocate(sizeof *self))) return self;
  if (IN_CONTEXT(device, DRIVER(device, cuEventCreate, &self->event, CU_EVENT_DISABLE_TIMING))) return self;
  free(self);
  return NULL;
}

static OrtStatus* create_notification(OrtSyncStreamImpl* base, OrtSyncNotificationImpl** out) {
  Stream* stream = (Stream*)base;
  Notification* self = take_notification(stream->device);
  if (!self) return to_status(false);
  self->base = (OrtSyncNotificationImpl){.ort_version_supported = ABI_VERSION,
                                         .Release = release_notification,
                                         .Activate = activate,
                                         .WaitOnDevice = wait_on_device,
                                         .WaitOnHost = wait_on_host};
  self->device = stream->device;
  self->producer = stream;
  *out = &self->base;
  return NULL;
}

static void* get_handle(OrtSyncStreamImpl* base) { return ((Stream*)base)->handle; }

static OrtStatus* flush(OrtSyncStreamImpl* base) {
  Stream* self = (Stream*)base;
  return to_status(IN_CONTEXT(self->device, synchronize(self->device, self->handle)));
}

static OrtStatus* end_run(OrtSyncStreamImpl* base) {
  char* kept = atomic_exchange(&((Stream*)base)->kept_failure, NULL);
  OrtStatus* status = flush(base);
  if (kept && !status) status = to_status(fail("%s", kept));
  free(kept);
  return status;
}

static void release_stream(OrtSyncStreamImpl* base) {
  Stream* self = (Stream*)base;
  Streams* streams = &self->device->streams;
  pthread_mutex_lock(&lock);
  if (self != streams->shared) {
    self->next = streams->idle;
    streams->idle = self;
  }
  pthread_mutex_unlock(&lock);
}

static void keep_stream(OrtSyncStreamImpl* base UNUSED) {}

// A kernel's error shows only when its stream is synchronized. ONNX Runtime merely logs what Flush returns, so
// OnSessionRunEnd, whose status does reach the caller, waits too.
static Stream* new_stream(Device* device, void (*release)(OrtSyncStreamImpl*)) {
  Stream* self = allocate(sizeof *self);
  if (!self) return NULL;
  self->base = (OrtSyncStreamImpl){.ort_version_supported = ABI_VERSION,
                                   .Release = release,
                                   .GetHandle = get_handle,
                                   .CreateNotification = create_notification,
                                   .Flush = flush,
                                   .OnSessionRunEnd = end_run};
  self->device = device;
  return self;
}

static Stream* take_stream(Device* device) {
  Stream* self = device->streams.idle;
  if (self) device->streams.idle = self->next;
  if (self || !(self = new_stream(device, release_stream))) return self;
  if (IN_CONTEXT(device, DRIVER(device, cuStreamCreate, &self->handle, CU_STREAM_DEFAULT))) return self;
  free(self);
  return NULL;
}

bool create_stream(Device* device, bool shared, OrtSyncStreamImpl** out) {
  pthread_mutex_lock(&lock);
  Stream* stream = shared && device->streams.shared ? device->streams.shared : take_stream(device);
  if (shared) device->streams.shared = stream;
  pthread_mutex_unlock(&lock);
  *out = stream ? &stream->base : NULL;
  return stream != NULL;
}

static bool can_borrow(const Device* device, CUstream handle) {
  if (handle == CU_STREAM_PER_THREAD) return fail("it is the per-thread stream, which is another one in each thread");
  CUcontext owner;
  return IN_CONTEXT(device, DRIVER(device, cuStreamGetCtx, handle, &owner)) &&
         (owner == device->context || fail("it is not a stream of device %d's primary context", device->ordinal));
}

// The entry outlives its borrowers, since ONNX Runtime may release a session's streams after its provider.
static Stream* entry_for(Device* device, CUstream handle) {
  Stream* unused = NULL;
  for (Stream* each = device->streams.borrowed; each; each = each->next) {
    if (each->handle == handle) return each;
    if (each->borrowers == 0) unused = each;
  }
  if (!unused && (unused = new_stream(device, keep_stream))) {
    unused->next = device->streams.borrowed;
    device->streams.borrowed = unused;
  }
  if (unused) unused->handle = handle;
  return unused;
}

Stream* borrow_stream(Device* device, CUstream handle) {
  if (!can_borrow(device, handle)) {
    fail("cannot run on user_compute_stream: %s", hexopt_failure());
    return NULL;
  }
  pthread_mutex_lock(&lock);
  Stream* self = entry_for(device, handle);
  if (self) {
    self->borrowers++;
    device->streams.borrowers++;
  }
  pthread_mutex_unlock(&lock);
  return self;
}

void return_stream(Stream* self) {
  pthread_mutex_lock(&lock);
  if (--self->borrowers == 0 && python_is_running()) pool_forget_stream(self->device, self->handle);
  self->device->streams.borrowers--;
  pthread_mutex_unlock(&lock);
}

OrtSyncStreamImpl* lend_stream(Stream* self) { return &self->base; }

bool refuse_capture(const Stream* self) {
  bool captured;
  return IN_CONTEXT(self->device, is_captured(self->device, self->handle, &captured)) &&
         (!captured || fail("user_compute_stream is being captured. " PROVIDER_NAME
                            " makes CUDA graphs of its own: run it outside the capture"));
}
