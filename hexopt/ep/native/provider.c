#include "provider.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "allocator.h"
#include "hooks.h"
#include "ort.h"
#include "replay.h"
#include "stream.h"

typedef struct {
  OrtEp base;
  const OrtKernelRegistry* kernels;
  PythonObject* session;
  Device* device;
  Stream* users_stream;  // if there is one, it takes all the work

  // ONNX Runtime gives a subgraph a stream of its own, and does not make it wait for the outer values that it reads.
  // So a session with control flow does all its work on one stream.
  bool has_subgraphs;

  // If creating the provider or GetCapability fails, ONNX Runtime runs the model on the CPU instead. So their first
  // failure is kept, to be returned from Compile, whose errors do reach the caller.
  bool has_failed;
  char* failure;

  bool has_partitions;
  atomic_bool has_logged;
} Provider;

typedef struct {
  OrtNodeComputeInfo base;
  Provider* provider;
  Replayer* replayer;
} Partition;

static void keep_failure(Provider* self) {
  if (!self->has_failed) self->failure = strdup(hexopt_failure());
  self->has_failed = true;
}

static bool is_healthy(const Provider* self) {
  return !self->has_failed || fail("%s", self->failure ? self->failure : "out of host memory");
}

// Claims any node that is still free, so that Compile is called.
static bool provoke_compile(const OrtGraph* graph, OrtEpGraphSupportInfo* support) {
  size_t count;
  if (!ORT(Graph_GetNumNodes, graph, &count)) return false;
  const OrtNode** nodes = allocate(count * sizeof *nodes);
  bool succeeded = nodes && ORT(Graph_GetNodes, graph, nodes, count);
  for (size_t i = 0; succeeded && i < count; i++) {
    const char* owner;
    succeeded = ORT(Node_GetEpName, nodes[i], &owner);
    if (!succeeded || (owner && *owner)) continue;
    succeeded = ORT(EpGraphSupportInfo_AddNodesToFuse, support, &nodes[i], 1, NULL);
    break;
  }
  free(nodes);
  return succeeded;
}

static OrtStatus* get_capability(OrtEp* base, const OrtGraph* graph, OrtEpGraphSupportInfo* support) {
  Provider* self = (Provider*)base;
  const OrtNode* parent = NULL;
  if (!is_healthy(self) || !ORT(Graph_GetParentNode, graph, &parent) || !PYTHON(claim, self->session, graph, support)) {
    keep_failure(self);
    return to_status(provoke_compile(graph, support));
  }
  if (parent) self->has_subgraphs = true;
  return NULL;
}

// Says where the nodes went, at the first chance after that is final.
static bool write_log(Provider* self, const OrtLogger* logger) {
  return atomic_exchange(&self->has_logged, true) || !python_is_running() || PYTHON(write_log, self->session, logger);
}

bool log_placement(const OrtKernelInfo* info) {
  const OrtEp* provider;
  const OrtLogger* logger;
  return ORT(KernelInfo_GetEp, info, &provider) && ORT(KernelInfo_GetLogger, info, &logger) &&
         write_log((Provider*)provider, logger);
}

static bool log_placement_in_a_run(Provider* self, const OrtKernelContext* context) {
  const OrtLogger* logger;
  return atomic_load(&self->has_logged) || (ORT(KernelContext_GetLogger, context, &logger) && write_log(self, logger));
}

static OrtStatus* create_no_state(OrtNodeComputeInfo* base UNUSED, OrtNodeComputeContext* context UNUSED,
                                  void** state) {
  *state = NULL;
  return NULL;
}

static void release_no_state(OrtNodeComputeInfo* base UNUSED, void* state UNUSED) {}

static OrtStatus* compute(OrtNodeComputeInfo* base, void* state UNUSED, OrtKernelContext* context) {
  Partition* self = (Partition*)base;
  return to_status(log_placement_in_a_run(self->provider, context) && replay(self->replayer, context));
}

static bool compile_partition(Provider* self, const OrtGraph* graph, const OrtNode* node, OrtNodeComputeInfo** out) {
  Partition* partition = allocate(sizeof *partition);
  if (!partition) return false;
  partition->provider = self;
  self->has_partitions = true;
  partition->replayer = replayer_create(PYTHON(compile_partition, self->session, graph, node));
  if (!partition->replayer) {
    free(partition);
    return false;
  }
  partition->base = (OrtNodeComputeInfo){.ort_version_supported = ABI_VERSION,
                                         .CreateState = create_no_state,
                                         .Compute = compute,
                                         .ReleaseState = release_no_state};
  *out = &partition->base;
  return true;
}

static OrtStatus* compile(OrtEp* base, const OrtGraph** graphs, const OrtNode** fused_nodes, size_t count,
                          OrtNodeComputeInfo** partitions, OrtNode** context_nodes UNUSED) {
  Provider* self = (Provider*)base;
  bool succeeded = is_healthy(self);
  for (size_t i = 0; succeeded && i < count; i++) {
    succeeded = compile_partition(self, graphs[i], fused_nodes[i], &partitions[i]);
  }
  return to_status(succeeded);
}

static void release_partitions(OrtEp* base UNUSED, OrtNodeComputeInfo** partitions, size_t count) {
  for (size_t i = 0; i < count; i++) {
    replayer_destroy(((Partition*)partitions[i])->replayer);
    free(partitions[i]);
  }
}

// The last chance for a kept failure, if the graph had no node to claim.
static OrtStatus* on_run_start(OrtEp* base, const OrtRunOptions* options UNUSED) {
  Provider* self = (Provider*)base;
  return to_status(is_healthy(self) && (self->has_partitions || write_log(self, NULL)) &&
                   (!self->users_stream || refuse_capture(self->users_stream)));
}

static const char* get_name(const OrtEp* base UNUSED) { return PROVIDER_NAME; }

static OrtStatus* create_session_allocator(OrtEp* base, const OrtMemoryInfo* info, OrtAllocator** allocator) {
  return to_status(create_allocator(((Provider*)base)->device, info, allocator));
}

static OrtStatus* create_session_stream(OrtEp* base, const OrtMemoryDevice* memory UNUSED, OrtSyncStreamImpl** stream) {
  Provider* self = (Provider*)base;
  if (!self->users_stream)
    return to_status(is_healthy(self) && create_stream(self->device, self->has_subgraphs, stream));
  *stream = lend_stream(self->users_stream);
  return NULL;
}

static OrtStatus* get_kernel_registry(OrtEp* base, const OrtKernelRegistry** kernels) {
  *kernels = ((Provider*)base)->kernels;
  return NULL;
}

static bool open_session(Provider* self, const OrtSessionOptions* options, const OrtLogger* logger, int ordinal) {
  CUstream handle = NULL;
  return (self->session = PYTHON(open_session, options, logger, ordinal, &self->device, &handle)) &&
         (!handle || (self->users_stream = borrow_stream(self->device, handle)));
}

bool create_provider(const OrtSessionOptions* options, const OrtLogger* logger, int ordinal,
                     const OrtKernelRegistry* kernels, OrtEp** out) {
  Provider* self = allocate(sizeof *self);
  if (!self) return false;
  self->base = (OrtEp){.ort_version_supported = ABI_VERSION,
                       .GetName = get_name,
                       .GetCapability = get_capability,
                       .Compile = compile,
                       .ReleaseNodeComputeInfos = release_partitions,
                       .OnRunStart = on_run_start,
                       .CreateAllocator = create_session_allocator,
                       .CreateSyncStreamForDevice = create_session_stream,
                       .GetKernelRegistry = get_kernel_registry};
  self->kernels = kernels;
  if (!open_session(self, options, logger, ordinal)) keep_failure(self);
  *out = &self->base;
  return true;
}

void release_provider(OrtEp* base) {
  Provider* self = (Provider*)base;
  python_release(self->session);
  if (self->users_stream) return_stream(self->users_stream);
  if (self->device && python_is_running()) pool_trim(self->device);
  free(self->failure);
  free(self);
}
