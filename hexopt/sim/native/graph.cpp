#include "graph.h"

#include <algorithm>

namespace sim {

GraphNode* Graph::add(Task task, std::vector<const GraphNode*> dependencies) {
  for (const GraphNode* dependency : dependencies)
    if (std::none_of(nodes.rbegin(), nodes.rend(), [&](const auto& node) { return node.get() == dependency; }))
      fail(Status::InvalidValue, "a dependency is not a node of this graph");
  GraphNode node{std::make_shared<const Task>(std::move(task)), std::move(dependencies)};
  return nodes.emplace_back(std::make_unique<GraphNode>(std::move(node))).get();
}

void Graph::add_edge(const GraphNode* from, const GraphNode* to, bool is_programmatic) {
  auto find = [&](const GraphNode* wanted) {
    const auto found = std::find_if(nodes.rbegin(), nodes.rend(), [&](const auto& own) { return own.get() == wanted; });
    if (found == nodes.rend()) fail(Status::InvalidValue, "an end of an edge is not a node of this graph");
    return found;
  };
  if (find(from) <= find(to)) fail(Status::NotSupported, "the simulator takes edges only from older nodes to newer");
  GraphNode& node = **find(to);
  if (std::count(node.dependencies.begin(), node.dependencies.end(), from))
    fail(Status::InvalidValue, "the graph has that edge already");
  if (is_programmatic && !(from->task->module && to->task->module))
    fail(Status::InvalidValue, "a programmatic edge must join two kernels");
  node.dependencies.push_back(from);
  node.is_dependent |= is_programmatic;
}

// The newest node runs as early as its dependencies allow, so that a missing one shows.
GraphExec::GraphExec(const std::shared_ptr<const Graph>& graph) : source_(graph) {
  for (auto node = graph->nodes.rbegin(); node != graph->nodes.rend(); ++node) place(node->get());
}

void GraphExec::place(const GraphNode* node) {
  if (positions_.count(node)) return;
  for (const GraphNode* dependency : node->dependencies) place(dependency);
  positions_[node] = tasks_.size();
  tasks_.push_back(task_at(*node, *node->task));
}

std::shared_ptr<const Task> GraphExec::task_at(const GraphNode& node, Task task) {
  if (node.is_dependent) task.action = task.as_dependent;
  return std::make_shared<const Task>(std::move(task));
}

void GraphExec::update(const GraphNode* node, Task task) {
  const auto found = positions_.find(node);
  if (source_.expired()) fail(Status::InvalidValue, "the graph that this was instantiated from has been destroyed");
  if (found == positions_.end() || !tasks_[found->second]->module)
    fail(Status::InvalidValue, "that is not a kernel node of the graph that this was instantiated from");
  tasks_[found->second] = task_at(*node, std::move(task));
}

Action GraphExec::snapshot() const {
  for (const auto& task : tasks_)
    if (task->module && task->module->expired())
      fail(Status::InvalidHandle, "the graph has a kernel whose module has been unloaded");
  return [tasks = tasks_] {
    for (const auto& task : tasks) task->action();
  };
}

}  // namespace sim
