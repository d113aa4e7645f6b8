#include "warp.h"

#include <algorithm>
#include <utility>

#include "launch.h"

namespace sim {
namespace {

constexpr unsigned kGroupRunsPerTurn = 1 << 14;

const Step* next_instruction(const Step* step) {
  do ++step;
  while (!step->opens_instruction);
  return step;
}

}  // namespace

Warp::Warp(Launch& launch, unsigned index) : launch(launch), index(index), registers_(launch.kernel.rows) {
  for (const Kernel::Constant& constant : launch.kernel.constants) registers_[constant.reg].fill(constant.value);
}

void Warp::write(Reg reg, const Row& values, Mask lanes) {
  Row& row = registers_[reg];
  if (lanes == alive_) {
    row = values;
    return;
  }
  SIM_VECTOR_LOOP
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    uint32_t kept = -uint32_t((lanes & kLaneBits[lane]) == 0);
    row[lane] = (row[lane] & kept) | (values[lane] & ~kept);
  }
}

void Warp::fill(Reg reg, uint32_t value, Mask lanes) {
  Row values;
  values.fill(value);
  write(reg, values, lanes);
}

void Warp::start(Mask lanes) {
  alive_ = lanes;
  early = launch.is_dependent ? lanes : 0;
  copies.pending.clear();
  if (launch.kernel.architecture.number >= 90) {
    asynchrony = {};
    if (!launch.kernel.product_registers.empty()) asynchrony.registers.resize(registers_.size());
  }
  enqueue(launch.kernel.steps.data(), lanes);
}

void Warp::enqueue(const Step* step, Mask lanes, bool waiting) {
  if (!lanes) return;
  auto place = groups_.begin();
  for (; place != groups_.end() && place->step <= step; ++place) {
    if (place->step == step && place->waiting == waiting) {
      place->lanes |= lanes;
      return;
    }
  }
  groups_.insert(place, {step, lanes, waiting});
}

bool Warp::can_run() const {
  return std::any_of(groups_.begin(), groups_.end(), [](const Group& group) { return !group.waiting; });
}

void Warp::run_for_a_while() {
  auto ready = [](const Group& group) { return !group.waiting; };
  for (unsigned runs = 0; (can_run() || release_collective()) && runs < kGroupRunsPerTurn; ++runs) {
    auto first = std::find_if(groups_.begin(), groups_.end(), ready);
    Group group = *first;
    auto second = std::find_if(groups_.erase(first), groups_.end(), ready);
    run_group(group, second == groups_.end() ? nullptr : second->step);
  }
}

// Runs straight on until the lanes branch or wait, or until they catch up with the group at `horizon`.
void Warp::run_group(Group group, const Step* horizon) {
  uint64_t& instructions = launch.gpu.counters.instructions;
  Mask active = group.lanes;
  for (const Step* step = group.step; step != horizon; ++step) {
    if (step->opens_instruction) {
      ++instructions;
      active = group.lanes;
      if (step->guard != kSink) active &= ballot(registers_[step->guard]) ^ (step->guard_negated ? kAllLanes : 0);
    }
    if (!active) continue;
    if (step->flow == Flow::Next || (step->flow == Flow::Collective && members(*step, active) == active)) {
      step->run(*this, *step, active);
    } else {
      if (active != group.lanes) enqueue(next_instruction(step), group.lanes & ~active);
      return redirect(*step, active);
    }
  }
  if (horizon->opens_instruction) return enqueue(horizon, group.lanes);
  enqueue(horizon, active);
  enqueue(next_instruction(horizon), group.lanes & ~active);
}

void Warp::redirect(const Step& step, Mask lanes) {
  const Kernel& kernel = launch.kernel;
  auto jump = [&](uint32_t label, Mask jumping) { enqueue(&kernel.steps[kernel.labels[label]], jumping); };
  if (step.flow == Flow::Exit) {
    alive_ &= ~lanes;
  } else if (step.flow == Flow::Jump) {
    jump(step.immediate, lanes);
  } else if (step.flow == Flow::JumpIndexed) {
    const std::vector<uint32_t>& table = kernel.jump_tables[step.immediate];
    for (unsigned lane : Each{lanes}) {
      uint32_t entry = registers_[step.in[0]][lane];
      if (entry >= table.size()) fail(step, lane, Status::LaunchFailed, "jump index out of range");
      jump(table[entry], bit(lane));
    }
  } else {
    enqueue(&step, lanes, true);
  }
}

// The live lanes that the member masks of `lanes` name.
Mask Warp::members(const Step& step, Mask lanes) const {
  const Row& masks = registers_[step.in[0]];
  Mask named = 0, naming_themselves = 0;
  SIM_VECTOR_LOOP
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    named |= masks[lane] & -Mask((lanes & kLaneBits[lane]) != 0);
    naming_themselves |= masks[lane] & kLaneBits[lane];
  }
  if (Mask strangers = lanes & ~naming_themselves)
    fail(step, lowest(strangers), Status::LaunchFailed,
         format("member mask not met: 0x%08x leaves out the lane that executes it", masks[lowest(strangers)]));
  return named & alive_;
}

// Lets one waiting group go on, if all the lanes that it waits for have come.
bool Warp::release_collective() {
  Mask at_warp_barriers = 0;
  for (const Group& group : groups_)
    if (group.step->flow == Flow::WarpBarrier) at_warp_barriers |= group.lanes;

  for (const Group& group : groups_) {
    const Step& step = *group.step;
    if (step.flow == Flow::BlockBarrier) continue;
    const Mask needed = step.flow == Flow::PhaseWait ? group.lanes : members(step, bit(lowest(group.lanes)));
    if (needed & ~(step.flow == Flow::WarpBarrier ? at_warp_barriers : group.lanes)) continue;
    if (step.flow == Flow::PhaseWait) {
      if (!pass_phase_wait(*this, step, needed)) continue;
    } else if (step.flow == Flow::WarpBarrier) {
      launch.ordering.barrier_of_lanes(index, needed == alive_ ? kAllLanes : needed);
    } else {
      step.run(*this, step, needed);
    }
    for (const Group& waiting : std::exchange(groups_, {})) {
      enqueue(waiting.step, waiting.lanes & ~needed, true);
      enqueue(waiting.step + 1, waiting.lanes & needed);
    }
    return true;
  }
  return false;
}

std::optional<Warp::Arrival> Warp::arrival() const {
  std::optional<Arrival> result;
  for (const Group& group : groups_) {
    const Step& step = *group.step;
    if (!group.waiting || step.flow != Flow::BlockBarrier) return std::nullopt;
    unsigned lane = lowest(group.lanes);
    Arrival here{&step, registers_[step.in[0]][lane], registers_[step.in[1]][lane], step.immediate != 0};
    if (here.barrier >= kBarriers || here.threads % kLanes)
      fail(step, lane, Status::LaunchFailed,
           format("there is no barrier %u of %u threads", here.barrier, here.threads));
    if (result && (result->aligned || here.aligned || result->barrier != here.barrier)) return std::nullopt;
    result = here;
  }
  return result;
}

void Warp::add_votes(Votes& votes) const {
  for (const Group& group : groups_) {
    if (group.step->out[0] == kSink) continue;
    Mask in_favour = ballot(registers_[group.step->in[2]]);
    votes.in_favour += __builtin_popcount(group.lanes & in_favour);
    votes.against += __builtin_popcount(group.lanes & ~in_favour);
  }
}

void Warp::pass_barrier(Votes votes) {
  for (Group& group : groups_) {
    if (group.step->out[0] != kSink) {
      fill(group.step->out[0], votes.in_favour, group.lanes);
      fill(group.step->out[1], votes.against, group.lanes);
    }
    group = {group.step + 1, group.lanes, false};
  }
}

bool Warp::waits_for_its_own_lanes() const {
  auto any_at = [&](Flow flow) {
    return std::any_of(groups_.begin(), groups_.end(), [&](const Group& group) { return group.step->flow == flow; });
  };
  return !any_at(Flow::PhaseWait) && (any_at(Flow::Collective) || any_at(Flow::WarpBarrier));
}

std::string Warp::describe_waits() const {
  std::string text;
  for (const Group& group : groups_) {
    text += format("%slanes 0x%08x of warp %u wait at %s", text.empty() ? "" : "; ", group.lanes, index,
                   launch.kernel.describe(*group.step).c_str());
    if (group.step->flow == Flow::PhaseWait) text += describe_phase_wait(*this, *group.step, lowest(group.lanes));
  }
  return text;
}

void Warp::fail(const Step& step, unsigned lane, Status status, const std::string& what) const {
  throw Fault{status, what + "\n  in kernel " + launch.kernel.name + "\n  at " + launch.kernel.describe(step) +
                          "\n  by " + launch.describe_thread(launch.current_block(), thread(lane))};
}

void Warp::fail_where_it_stands(Status status, const std::string& what) const {
  auto collective = std::find_if(groups_.begin(), groups_.end(),
                                 [](const Group& group) { return group.step->flow != Flow::BlockBarrier; });
  const Group& group = collective == groups_.end() ? groups_.front() : *collective;
  fail(*group.step, lowest(group.lanes), status, what);
}

}  // namespace sim
