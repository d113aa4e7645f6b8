// CUDA graphs: actions and the order among them, to be launched as one.
#pragma once

#include <unordered_map>

#include "timeline.h"

namespace sim {

class Module;

// What a node does, and what that needs to be loaded.
struct Task {
  Action action;
  std::optional<std::weak_ptr<const Module>> module;  // for a kernel
  Action as_dependent = {};                           // for a kernel: the action after a programmatic edge
};

struct GraphNode {
  std::shared_ptr<const Task> task;
  std::vector<const GraphNode*> dependencies;
  bool is_dependent = false;  // one of its edges is programmatic
};

struct Graph {
  std::vector<std::unique_ptr<GraphNode>> nodes;

  GraphNode* add(Task task, std::vector<const GraphNode*> dependencies);
  void add_edge(const GraphNode* from, const GraphNode* to, bool is_programmatic);
};

// An executable graph is a copy: it outlives the graph, and an update changes neither that nor an earlier launch.
class GraphExec {
 public:
  explicit GraphExec(const std::shared_ptr<const Graph>& graph);

  void update(const GraphNode* node, Task task);
  // One launch, of the tasks as they are now.
  Action snapshot() const;

  Mark last_launch;

 private:
  void place(const GraphNode* node);
  static std::shared_ptr<const Task> task_at(const GraphNode& node, Task task);

  std::weak_ptr<const Graph> source_;
  std::vector<std::shared_ptr<const Task>> tasks_;
  std::unordered_map<const GraphNode*, size_t> positions_;
};

}  // namespace sim
