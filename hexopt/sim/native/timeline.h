// Work in order. None of it is done until something waits for it, so that a missing wait shows.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "fault.h"

namespace sim {

using Action = std::function<void()>;

class Timeline;

// The point on a timeline after its first `position` actions. An empty mark has been reached.
struct Mark {
  std::shared_ptr<Timeline> timeline;
  uint64_t position = 0;

  bool is_reached() const;
  // Does the actions before the mark, and those that they wait for.
  void reach() const;
};

class Timeline : public std::enable_shared_from_this<Timeline> {
 public:
  // The action, which may be empty, comes after the earlier ones and after the marks.
  void add(Action action, std::vector<Mark> after);
  Mark end() { return {shared_from_this(), done_ + waiting_.size()}; }

  // The first fault of an action, until someone takes it. Later actions are still done.
  std::optional<Fault> fault;

 private:
  friend Mark;

  struct Entry {
    Action action;
    std::vector<Mark> after;
  };

  void do_next();

  std::deque<Entry> waiting_;
  uint64_t done_ = 0;
};

}  // namespace sim
