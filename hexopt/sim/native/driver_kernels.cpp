// The driver API for modules, launches and graphs.
#include "driver.h"

namespace sim {
namespace {

// CUfunction_attribute.
constexpr int kMaxDynamicSharedBytes = 8, kPreferredSharedCarveout = 9;

// CUDA_KERNEL_NODE_PARAMS_v2, which is also what cuLaunchKernel takes one by one.
struct LaunchParameters {
  const Kernel* function;
  LaunchShape shape;
  void **arguments, **extra;
};

// CUlaunchAttribute, CUlaunchConfig and CUgraphEdgeData.
struct LaunchAttribute {
  static constexpr int kProgrammaticStreamSerialization = 6;

  int id;
  alignas(8) int value[16];
};
struct LaunchConfig {
  LaunchShape shape;
  Stream* stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};
struct EdgeData {
  uint8_t from_port, to_port, type, reserved[5];
};

bool is_programmatic(const EdgeData& edge) {
  constexpr EdgeData kOrdinary{}, kProgrammatic{1, 0, 1, {}};
  if (std::memcmp(&edge, &kProgrammatic, sizeof edge) == 0) return true;
  if (std::memcmp(&edge, &kOrdinary, sizeof edge) == 0) return false;
  fail(Status::InvalidValue, "an edge must be an ordinary one, or a programmatic one from the programmatic port");
}

const std::weak_ptr<const Module>& module_of(const Context& context, const Kernel* kernel) {
  const auto found = context.kernels.find(kernel);
  if (found == context.kernels.end())
    fail(Status::InvalidHandle, "%p is not a function of a module that is loaded on this device",
         static_cast<const void*>(kernel));
  return found->second;
}

// The devices have no access to each other's memory.
void check_owners(const Context& context, const KernelCall& call) {
  for (const Segment::Extent& parameter : call.kernel.parameters.variables()) {
    uint64_t address;
    if (parameter.span.bytes != sizeof address) continue;
    std::memcpy(&address, &call.parameters[Segment::offset(parameter.span.address)], sizeof address);
    const std::optional<int> owner = context.gpu.heap.owner(address, 1);
    if (owner && owner != Heap::kHost && owner != context.ordinal)
      fail(Status::IllegalAddress, "kernel %s runs on device %d, and is given memory of device %d",
           call.kernel.name.c_str(), context.ordinal, *owner);
  }
}

Task kernel_task(Context& context, const LaunchParameters* launch) {
  if (!launch) fail(Status::InvalidValue, "the node's parameters are null");
  if (launch->extra)
    fail(Status::NotSupported, "the simulator takes a kernel's arguments in kernelParams, not in extra");
  const auto& module = module_of(context, launch->function);
  const auto call = std::make_shared<const KernelCall>(*launch->function, launch->shape, launch->arguments);
  auto action = [&](bool is_dependent) {
    return [&context, call, is_dependent] {
      check_owners(context, *call);
      Launch(context.gpu, *call, is_dependent).run();
    };
  };
  return {action(false), module, action(true)};
}

// Whichever device has it.
template <class T>
void destroy(Handles<T> Context::* kind, T* handle) {
  for (Context& context : Driver::instance().contexts)
    if ((context.*kind).has(handle)) return (context.*kind).remove(handle);
  fail(Status::InvalidValue, "%p is not a live graph", static_cast<void*>(handle));
}

}  // namespace

SIM_EXPORT Status cuModuleLoadData(Module** module, const char* ptx) {
  return enter(Needs::Context, [&](Context& context) {
    if (!ptx) fail(Status::InvalidValue, "the module's image is null");
    if (std::string_view(ptx).substr(0, 4) == "\177ELF")
      fail(Status::InvalidPtx, "the simulator runs PTX, not a cubin; compile for compute_80");
    context.refuse_near_capture("loading a module");
    Module*& result = output(module);
    result = context.modules.add(std::make_shared<Module>(context.gpu.heap, ptx));
  });
}

SIM_EXPORT Status cuModuleUnload(Module* module) {
  return enter(Needs::Context, [&](Context& context) {
    context.refuse_near_capture("unloading a module");
    context.drain();
    for (Kernel& kernel : context.modules.at(module).kernels) context.kernels.erase(&kernel);
    context.modules.remove(module);
  });
}

SIM_EXPORT Status cuModuleGetFunction(Kernel** function, Module* module, const char* name) {
  return enter(Needs::Context, [&](Context& context) {
    if (!name) fail(Status::InvalidValue, "the function's name is null");
    for (Kernel& kernel : context.modules.at(module).kernels) {
      if (kernel.name != name) continue;
      context.kernels[&kernel] = context.modules.share(module);
      output(function) = &kernel;
      return;
    }
    fail(Status::NotFound, "the module has no kernel named %s", name);
  });
}

SIM_EXPORT Status cuFuncSetAttribute(Kernel* function, int attribute, int value) {
  return enter(Needs::Context, [&](Context& context) {
    module_of(context, function);
    Kernel& kernel = *function;
    if (attribute == kPreferredSharedCarveout) return;
    if (attribute != kMaxDynamicSharedBytes) fail(Status::InvalidValue, "cannot set function attribute %d", attribute);
    const unsigned limit = shared_limit_of(kernel.architecture.number);
    if (value < 0 || value + kernel.shared.bytes() > limit)
      fail(Status::InvalidValue, "kernel %s cannot have %d bytes of dynamic shared memory: a block has %u in all",
           kernel.name.c_str(), value, limit);
    kernel.dynamic_shared_limit = value;
  });
}

SIM_EXPORT Status cuLaunchKernel(Kernel* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                                 unsigned block_y, unsigned block_z, unsigned dynamic_shared_bytes, Stream* stream,
                                 void** arguments, void** extra) {
  return enter(Needs::Context, [&](Context& context) {
    Stream& target = context.stream(stream);
    const LaunchShape shape{{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, dynamic_shared_bytes};
    const LaunchParameters launch{function, shape, arguments, extra};
    context.submit(target, kernel_task(context, &launch));
  });
}

SIM_EXPORT Status cuLaunchKernelEx(const LaunchConfig* config, Kernel* function, void** arguments, void** extra) {
  return enter(Needs::Context, [&](Context& context) {
    if (!config || (config->attribute_count && !config->attributes))
      fail(Status::InvalidValue, "the launch's configuration or its attributes are null");
    Stream& target = context.stream(config->stream);
    const LaunchParameters launch{function, config->shape, arguments, extra};
    Task task = kernel_task(context, &launch);
    for (unsigned number = 0; number < config->attribute_count; ++number) {
      const LaunchAttribute& attribute = config->attributes[number];
      if (attribute.id != LaunchAttribute::kProgrammaticStreamSerialization)
        fail(Status::NotSupported, "the simulator has no launch attribute %d", attribute.id);
      if (attribute.value[0]) task.action = task.as_dependent;
    }
    context.submit(target, std::move(task));
  });
}

SIM_EXPORT Status cuGraphCreate(Graph** graph, unsigned flags) {
  return enter(Needs::Context, [&](Context& context) {
    if (flags) fail(Status::InvalidValue, "the flags of cuGraphCreate must be 0");
    output(graph) = context.graphs.add(std::make_shared<Graph>());
  });
}

SIM_EXPORT Status cuGraphDestroy(Graph* graph) {
  return enter(Needs::Initialization, [&](Context&) { destroy(&Context::graphs, graph); });
}

SIM_EXPORT Status cuGraphAddKernelNode_v2(GraphNode** node, Graph* graph, const GraphNode* const* dependencies,
                                          size_t count, const LaunchParameters* launch) {
  return enter(Needs::Context, [&](Context& context) {
    if (count > 0 && !dependencies) fail(Status::InvalidValue, "the dependencies are null");
    output(node) = context.graphs.at(graph).add(kernel_task(context, launch), {dependencies, dependencies + count});
  });
}

SIM_EXPORT Status cuGraphAddDependencies_v2(Graph* graph, const GraphNode* const* from, const GraphNode* const* to,
                                            const EdgeData* edges, size_t count) {
  return enter(Needs::Context, [&](Context& context) {
    if (count > 0 && !(from && to)) fail(Status::InvalidValue, "the ends of the edges are null");
    for (size_t edge = 0; edge < count; ++edge)
      context.graphs.at(graph).add_edge(from[edge], to[edge], edges && is_programmatic(edges[edge]));
  });
}

SIM_EXPORT Status cuGraphInstantiateWithFlags(GraphExec** executable, Graph* graph, unsigned long long flags) {
  return enter(Needs::Context, [&](Context& context) {
    if (flags) fail(Status::NotSupported, "the simulator instantiates graphs with no flags only");
    context.refuse_near_capture("instantiating a graph");
    output(executable) = context.executables.add(std::make_shared<GraphExec>(context.graphs.share(graph)));
  });
}

SIM_EXPORT Status cuGraphExecDestroy(GraphExec* executable) {
  return enter(Needs::Initialization, [&](Context&) { destroy(&Context::executables, executable); });
}

SIM_EXPORT Status cuGraphExecKernelNodeSetParams_v2(GraphExec* executable, const GraphNode* node,
                                                    const LaunchParameters* launch) {
  return enter(Needs::Context, [&](Context& context) {
    context.executables.at(executable).update(node, kernel_task(context, launch));
  });
}

SIM_EXPORT Status cuGraphLaunch(GraphExec* executable, Stream* stream) {
  return enter(Needs::Context, [&](Context& context) {
    GraphExec& graph = context.executables.at(executable);
    Stream& target = context.stream(stream);
    context.refuse_in_capture(target, "launching a graph");
    context.submit(target, {graph.snapshot(), {}}, graph.last_launch);
    graph.last_launch = target.timeline->end();
  });
}

}  // namespace sim
