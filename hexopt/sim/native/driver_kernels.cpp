// The driver API for modules and launches.
#include "driver.h"

namespace sim {
namespace {

// CUfunction_attribute.
constexpr int kMaxDynamicSharedBytes = 8, kPreferredSharedCarveout = 9;

Kernel& checked(const Context& context, Kernel* kernel) {
  if (!context.kernels.count(kernel))
    fail(Status::InvalidHandle, "%p is not a function of a loaded module", static_cast<void*>(kernel));
  return *kernel;
}

}  // namespace

SIM_EXPORT Status cuModuleLoadData(Module** module, const char* ptx) {
  return enter(Needs::Context, [&](Context& context) {
    if (!ptx) fail(Status::InvalidValue, "the module's image is null");
    if (std::string_view(ptx).substr(0, 4) == "\177ELF")
      fail(Status::InvalidPtx, "the simulator runs PTX, not a cubin; compile for compute_80");
    Module*& result = output(module);
    result = context.modules.add(std::make_unique<Module>(context.gpu.heap, ptx));
  });
}

SIM_EXPORT Status cuModuleUnload(Module* module) {
  return enter(Needs::Context, [&](Context& context) {
    for (Kernel& kernel : context.modules.at(module).kernels) context.kernels.erase(&kernel);
    context.modules.remove(module);
  });
}

SIM_EXPORT Status cuModuleGetFunction(Kernel** function, Module* module, const char* name) {
  return enter(Needs::Context, [&](Context& context) {
    if (!name) fail(Status::InvalidValue, "the function's name is null");
    for (Kernel& kernel : context.modules.at(module).kernels) {
      if (kernel.name != name) continue;
      context.kernels.insert(&kernel);
      output(function) = &kernel;
      return;
    }
    fail(Status::NotFound, "the module has no kernel named %s", name);
  });
}

SIM_EXPORT Status cuFuncSetAttribute(Kernel* function, int attribute, int value) {
  return enter(Needs::Context, [&](Context& context) {
    Kernel& kernel = checked(context, function);
    if (attribute == kPreferredSharedCarveout) return;
    if (attribute != kMaxDynamicSharedBytes) fail(Status::InvalidValue, "cannot set function attribute %d", attribute);
    if (value < 0 || value + kernel.shared.bytes() > kSharedLimit)
      fail(Status::InvalidValue, "kernel %s cannot have %d bytes of dynamic shared memory: a block has %u in all",
           kernel.name.c_str(), value, kSharedLimit);
    kernel.dynamic_shared_limit = value;
  });
}

SIM_EXPORT Status cuLaunchKernel(Kernel* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                                 unsigned block_y, unsigned block_z, unsigned dynamic_shared_bytes, Stream* stream,
                                 void** arguments, void** extra) {
  return enter(Needs::Context, [&](Context& context) {
    context.check(stream);
    if (extra) fail(Status::NotSupported, "the simulator takes a kernel's arguments in kernelParams, not in extra");
    const LaunchShape shape{{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, dynamic_shared_bytes};
    Launch(context.gpu, checked(context, function), shape, arguments).run();
  });
}

// The rest is not CUDA's, and needs no context.

SIM_EXPORT Status hexopt_sim_start_recording() {
  return enter(Needs::Nothing, [&](Context& context) {
    if (context.gpu.records) fail(Status::InvalidValue, "the simulator is recording already; recordings do not nest");
    context.gpu.records.emplace();
  });
}

SIM_EXPORT Status hexopt_sim_stop_recording() {
  return enter(Needs::Nothing, [&](Context& context) { context.gpu.records.reset(); });
}

// Valid until the recording stops.
struct RecordView {
  const char* kernel;  // null past the last launch
  Counters counters;
  size_t buffer_count;
  const BufferRecord* buffers;
};

SIM_EXPORT Status hexopt_sim_recorded(size_t index, RecordView* view) {
  return enter(Needs::Nothing, [&](Context& context) {
    output(view) = {};
    if (!context.gpu.records || index >= context.gpu.records->size()) return;
    const LaunchRecord& record = (*context.gpu.records)[index];
    *view = {record.kernel.c_str(), record.counters, record.buffers.size(), record.buffers.data()};
  });
}

}  // namespace sim
