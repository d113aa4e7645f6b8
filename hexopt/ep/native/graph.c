#include "graph.h"

#include <stdlib.h>
#include <string.h>

#include "hooks.h"
#include "plan_cache.h"

typedef struct {
  Graph* graph;
  size_t index;
} Node;

// Buffers share the pool by their lifetimes in the plan's order, so the nodes form a chain.
static bool add_node(void* state, const CUDA_KERNEL_NODE_PARAMS_v2* call) {
  const Node* node = state;
  Graph* graph = node->graph;
  CUgraphNode* added = &graph->nodes[node->index];
  const CUgraphNode* previous = node->index ? added - 1 : NULL;
  if (!previous || !graph->plan->plan->launches[node->index].is_dependent || !has_programmatic_edges(graph->device)) {
    return DRIVER(graph->device, cuGraphAddKernelNode_v2, added, graph->source, previous, previous ? 1 : 0, call);
  }
  const CUgraphEdgeData edge = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  return DRIVER(graph->device, cuGraphAddKernelNode_v2, added, graph->source, NULL, 0, call) &&
         DRIVER(graph->device, cuGraphAddDependencies_v2, graph->source, previous, added, &edge, 1);
}

// Launches that are already queued keep their arguments.
static bool update_node(void* state, const CUDA_KERNEL_NODE_PARAMS_v2* call) {
  const Node* node = state;
  const Graph* graph = node->graph;
  return DRIVER(graph->device, cuGraphExecKernelNodeSetParams_v2, graph->executable, graph->nodes[node->index], call);
}

static void remember(Graph* graph, CachedPlan* plan, const Addresses* addresses) {
  CUdeviceptr* operands = (CUdeviceptr*)(graph->nodes + plan->plan->launch_count);
  graph->addresses = *addresses;
  graph->addresses.operands = memcpy(operands, addresses->operands, addresses->operand_count * sizeof *operands);
  CachedPlan* former = graph->plan;
  graph->plan = plan_retain(plan);
  plan_release(former);
}

static bool instantiate(Graph* graph) {
  const Plan* plan = graph->plan->plan;
  if (!DRIVER(graph->device, cuGraphCreate, &graph->source, 0)) return false;
  for (size_t i = 0; i < plan->launch_count; i++) {
    if (!make_call(graph->device, &plan->launches[i], &graph->addresses, add_node, &(Node){graph, i})) return false;
  }
  return DRIVER(graph->device, cuGraphInstantiateWithFlags, &graph->executable, graph->source, 0);
}

Graph* graph_create(Device* device, CachedPlan* plan, const Addresses* addresses) {
  Graph* graph = allocate(sizeof *graph + plan->plan->launch_count * sizeof(CUgraphNode) +
                          addresses->operand_count * sizeof(CUdeviceptr));
  if (!graph) return NULL;
  graph->device = device;
  remember(graph, plan, addresses);
  if (instantiate(graph)) return graph;
  graph_destroy(graph);
  return NULL;
}

bool graph_update(Graph* graph, CachedPlan* plan, const Addresses* addresses) {
  if (graph->plan == plan && same_addresses(&graph->addresses, addresses)) return true;
  const Launch *held = graph->plan->plan->launches, *wanted = plan->plan->launches;
  for (size_t i = 0; i < plan->plan->launch_count; i++) {
    if (same_call(&held[i], &graph->addresses, &wanted[i], addresses)) continue;
    if (!make_call(graph->device, &wanted[i], addresses, update_node, &(Node){graph, i})) return false;
  }
  remember(graph, plan, addresses);
  return true;
}

// Neither call needs a current context, and nobody could act on their failure.
void graph_destroy(Graph* graph) {
  if (!graph) return;
  if (graph->executable && python_is_running()) graph->device->driver.cuGraphExecDestroy(graph->executable);
  if (graph->source && python_is_running()) graph->device->driver.cuGraphDestroy(graph->source);
  plan_release(graph->plan);
  free(graph);
}
