#include "timeline.h"

namespace sim {
namespace {

// A GPU's queues are finite too: when one is full, the caller waits.
constexpr size_t kMostWaiting = 1 << 14;

}  // namespace

bool Mark::is_reached() const { return !timeline || timeline->done_ >= position; }

void Mark::reach() const {
  while (!is_reached()) timeline->do_next();
}

void Timeline::add(Action action, std::vector<Mark> after) {
  if (waiting_.size() >= kMostWaiting) do_next();
  waiting_.push_back({std::move(action), std::move(after)});
}

// An entry waits only for what was added before it, so this never comes back to the same timeline.
void Timeline::do_next() {
  const Entry entry = std::move(waiting_.front());
  for (const Mark& mark : entry.after) mark.reach();
  waiting_.pop_front();
  ++done_;
  try {
    if (entry.action) entry.action();
  } catch (...) {
    if (!fault) fault = current_fault();
  }
}

}  // namespace sim
