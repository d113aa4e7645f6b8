// A warp: its registers, and its lanes as groups that stand at the same step. The group at the lowest step runs
// first, which brings diverged lanes back together.
#pragma once

#include "asynchrony.h"
#include "fault.h"
#include "kernel.h"

namespace sim {

class Launch;

// The cp.async operations of a warp that no wait has covered yet. Each lane numbers its own groups.
struct AsyncCopies {
  struct Copy {
    Mask lanes;
    unsigned size;
    Lanes<uint32_t> address, group;
  };
  std::vector<Copy> pending;
  Lanes<uint32_t> open_group{};
};

class Warp {
 public:
  static constexpr unsigned kBarriers = 16;

  struct Arrival {
    const Step* step;
    unsigned barrier, threads;
    bool aligned;
  };
  struct Votes {
    uint32_t in_favour = 0, against = 0;
  };

  Warp(Launch& launch, unsigned index);

  Launch& launch;
  const unsigned index;
  AsyncCopies copies;
  WarpAsynchrony asynchrony;
  Mask early = 0;  // the lanes of a dependent launch that have not waited for its predecessor

  Row& operator[](Reg reg) { return registers_[reg]; }
  const Row& operator[](Reg reg) const { return registers_[reg]; }
  // Sets the given lanes of a register.
  void write(Reg reg, const Row& values, Mask lanes);
  void fill(Reg reg, uint32_t value, Mask lanes);

  unsigned thread(unsigned lane) const { return index * kLanes + lane; }
  Mask alive() const { return alive_; }

  void start(Mask lanes);
  // Runs until every lane waits or has exited, or for long enough that the other warps are owed a turn.
  void run_for_a_while();
  bool can_run() const;

  // The block barrier at which all live lanes wait, if they do.
  std::optional<Arrival> arrival() const;
  void add_votes(Votes& votes) const;
  void pass_barrier(Votes votes);

  bool waits_for_its_own_lanes() const;
  bool waits_like(const Warp& other) const {
    return groups_[0].step == other.groups_[0].step && (groups_[0].step->flow == Flow::PhaseWait || arrival());
  }
  std::string describe_waits() const;
  [[noreturn, gnu::cold]] void fail(const Step& step, unsigned lane, Status status, const std::string& what) const;
  [[noreturn, gnu::cold]] void fail_where_it_stands(Status status, const std::string& what) const;

 private:
  struct Group {
    const Step* step;
    Mask lanes;
    bool waiting;  // at its step, for other threads
  };

  void enqueue(const Step* step, Mask lanes, bool waiting = false);
  void run_group(Group group, const Step* horizon);
  void redirect(const Step& step, Mask lanes);
  Mask members(const Step& step, Mask lanes) const;
  bool release_collective();

  std::vector<Row> registers_;
  std::vector<Group> groups_;  // sorted by step
  Mask alive_ = 0;
};

}  // namespace sim
