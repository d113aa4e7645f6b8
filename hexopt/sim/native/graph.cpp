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

// The newest node runs as early as its dependencies allow, so that a missing one shows.
GraphExec::GraphExec(const std::shared_ptr<const Graph>& graph) : source_(graph) {
  for (auto node = graph->nodes.rbegin(); node != graph->nodes.rend(); ++node) place(node->get());
}

void GraphExec::place(const GraphNode* node) {
  if (positions_.count(node)) return;
  for (const GraphNode* dependency : node->dependencies) place(dependency);
  positions_[node] = tasks_.size();
  tasks_.push_back(node->task);
}

void GraphExec::update(const GraphNode* node, Task task) {
  const auto found = positions_.find(node);
  if (source_.expired()) fail(Status::InvalidValue, "the graph that this was instantiated from has been destroyed");
  if (found == positions_.end() || !tasks_[found->second]->module)
    fail(Status::InvalidValue, "that is not a kernel node of the graph that this was instantiated from");
  tasks_[found->second] = std::make_shared<const Task>(std::move(task));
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
