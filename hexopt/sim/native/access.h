// A step's way into each state space. Every byte that a kernel touches passes these checks.
#pragma once

#include "launch.h"

namespace sim {

// A generic address holds its space above these bits. Global and constant addresses are generic as they stand.
constexpr unsigned kWindowShift = 48;
constexpr uint64_t window_of(Space space) {
  return space == Space::Shared || space == Space::Local || space == Space::Param ? uint64_t(space) << kWindowShift : 0;
}
constexpr Space space_at(uint64_t generic) {
  for (Space space : {Space::Shared, Space::Local, Space::Param})
    if (generic >> kWindowShift == uint64_t(space)) return space;
  return Space::Global;
}

// The step that makes an access, and everything that can be said against it.
struct Site {
  Warp& warp;
  const Step& step;
  Space space;

  [[noreturn, gnu::cold]] void misaligned(unsigned lane, uint64_t address, unsigned size) const;
  [[noreturn, gnu::cold]] void out_of_bounds(unsigned lane, uint64_t address, unsigned size) const;
  [[noreturn, gnu::cold]] void unwritten(unsigned lane, uint64_t address, unsigned size) const;
  [[noreturn, gnu::cold]] void race(Stamp stamp, uint64_t address, const char* verb, Stamp other,
                                    const char* other_verb) const;
  [[noreturn, gnu::cold]] void unfenced(unsigned lane, uint64_t address, Stamp write) const;
  [[noreturn, gnu::cold]] void overwritten(Stamp stamp, uint64_t address, Stamp write) const;
  void check_predecessor() const;
  void check_coherence(unsigned lane, uint64_t address) const;
  std::string describe(uint64_t address) const;
};

// The checks that the spaces share. An Access lives for one step and keeps copies of what its lanes look up. Nothing
// out of line ever sees its address, so those copies stay in registers.
class Access {
 public:
  void check_alignment(unsigned lane, uint64_t address, unsigned size) const {
    if (address % size) site().misaligned(lane, address, size);
  }
  void prefetch(const Addresses&, Mask) const {}

 protected:
  Access(Warp& warp, const Step& step, Space space)
      : site_{warp, step, space},
        launch_(warp.launch),
        epoch_(launch_.ordering.epoch()),
        stamp_(launch_.ordering.now(), &step - launch_.kernel.steps.data(), step.atomic, warp.thread(0)) {}

  Site site() const { return site_; }

  void check_order(Stamp stamp, uint64_t address, const char* verb, Stamp other, const char* other_verb) const {
    if (epoch_.distance(other, stamp.thread()) != Distance::None && !launch_.ordering.excused(other, stamp))
      site().race(stamp, address, verb, other, other_verb);
  }

  void record_read(Cell& cell, Stamp stamp, uint64_t address) const {
    check_order(stamp, address, "read", cell.write, "write");
    Distance gap = epoch_.distance(cell.read, stamp.thread());
    if (gap != Distance::None && gap >= epoch_.distance(cell.other_read, stamp.thread())) cell.other_read = cell.read;
    cell.read = stamp;
  }

  // Two threads that store the same bytes do not race: the outcome is the same in either order.
  void check_write(const Cell& cell, Stamp stamp, uint64_t address, bool same_bytes) const {
    if (!same_bytes) check_order(stamp, address, "write", cell.write, "write");
    check_order(stamp, address, "write", cell.read, "read");
    check_order(stamp, address, "write", cell.other_read, "read");
  }

  const Site site_;
  Launch& launch_;
  const Epoch epoch_;
  const Stamp stamp_;  // of lane 0
};

class GlobalAccess : public Access {
 public:
  GlobalAccess(Warp& warp, const Step& step) : Access(warp, step, Space::Global) {
    if (launch_.is_dependent) site().check_predecessor();
  }

  // What is there, checked for bounds only.
  uint8_t* peek(unsigned lane, uint64_t address, unsigned size) {
    if (!memory_.contains(address, size)) {
      const Allocation* allocation = launch_.gpu.heap.find(address, size);
      if (!allocation) site().out_of_bounds(lane, address, size);
      memory_ = *allocation;
    }
    return memory_.data(address);
  }

  const uint8_t* read(unsigned lane, uint64_t address, unsigned size) {
    const uint8_t* data = peek(lane, address, size);
    if (!memory_.is_written(address, size)) site().unwritten(lane, address, size);
    for (Cell& cell : cells(address, size)) record_read(cell, stamp_.by(lane), address);
    return data;
  }

  void write(unsigned lane, uint64_t address, const void* bytes, unsigned size) {
    uint8_t* data = peek(lane, address, size);
    const bool same_bytes = std::memcmp(data, bytes, size) == 0;
    for (Cell& cell : cells(address, size)) {
      check_write(cell, stamp_.by(lane), address, same_bytes);
      cell.write = stamp_.by(lane);
    }
    memory_.set_written(address, size);
    std::memcpy(data, bytes, size);
  }

  // Lets the host's cache misses overlap. Lane by lane, between the checks, it would wait for each in turn.
  void prefetch(const Addresses& addresses, Mask lanes) {
    if (const Allocation* allocation = launch_.gpu.heap.find(addresses[lowest(lanes)], 1)) memory_ = *allocation;
    for (unsigned lane : Each{lanes})
      if (memory_.contains(addresses[lane], 1)) memory_.prefetch(addresses[lane]);
  }

  // With `lengths`, each lane moves only that many of its `size` bytes.
  void count_load(const Addresses& addresses, Mask lanes, unsigned size, const Row* lengths = nullptr) const {
    if (site_.step.space == Space::Const) return;
    if (launch_.is_dependent && site_.step.is_noncoherent)
      site().check_coherence(lowest(lanes), addresses[lowest(lanes)]);
    launch_.gpu.counters.global_load_sectors += count_sectors(addresses, lanes);
    if (launch_.recorder) launch_.recorder->add(Direction::Load, addresses, lanes, size, lengths);
  }
  void count_store(const Addresses& addresses, Mask lanes, unsigned size, const Row* lengths = nullptr) const {
    launch_.gpu.counters.global_store_sectors += count_sectors(addresses, lanes);
    if (launch_.recorder) launch_.recorder->add(Direction::Store, addresses, lanes, size, lengths);
  }

 private:
  Shadow::Cells cells(uint64_t address, unsigned size) const {
    return launch_.gpu.global_shadow.cells(memory_.shadow(), address - memory_.address(), size);
  }

  Allocation memory_;  // that of the lane before
};

// Shared addresses are 32 bits wide, whatever register holds them.
class SharedAccess : public Access {
 public:
  SharedAccess(Warp& warp, const Step& step)
      : Access(warp, step, Space::Shared), data_(launch_.shared.data()), shadow_(launch_.shared_shadow.data()) {}

  uint8_t* peek(unsigned lane, uint32_t address, unsigned size) {
    if (!variable_.contains(address, size)) {
      variable_ = launch_.shared_layout.variable_at(address);
      if (!variable_.contains(address, size)) site().out_of_bounds(lane, address, size);
    }
    return data_ + Segment::offset(address);
  }

  const uint8_t* read(unsigned lane, uint32_t address, unsigned size) {
    const uint8_t* data = peek(lane, address, size);
    for (Cell& cell : cells(address, size)) {
      if (cell.write.time() == Stamp::kNever) site().unwritten(lane, address, size);
      if (cell.write.time() == Stamp::kInFlight) site().race(stamp_.by(lane), address, "read", cell.write, "copy");
      record_read(cell, stamp_.by(lane), address);
    }
    return data;
  }

  void write(unsigned lane, uint32_t address, const void* bytes, unsigned size) {
    write_as(stamp_.by(lane), lane, address, bytes, size);
  }

  // A cp.async is a write that stays in flight until its thread waits for it. Nothing can read the bytes till then.
  void begin_copy(unsigned lane, uint32_t address, const void* bytes, unsigned size) {
    write_as(stamp_.by(lane).in_flight(), lane, address, bytes, size);
  }
  void finish_copy(unsigned lane, uint32_t address, unsigned size) {
    for (Cell& cell : cells(address, size)) cell.write = stamp_.by(lane);
  }

  void count_load(const Addresses& addresses, Mask lanes, unsigned size) const {
    count_wavefronts(launch_.gpu.counters, addresses, lanes, size, true);
  }
  void count_store(const Addresses& addresses, Mask lanes, unsigned size) const {
    count_wavefronts(launch_.gpu.counters, addresses, lanes, size, false);
  }

 protected:
  Shadow::Cells cells(uint32_t address, unsigned size) const {
    return launch_.gpu.shared_shadow.cells(shadow_, Segment::offset(address), size);
  }

  void write_as(Stamp recorded, unsigned lane, uint32_t address, const void* bytes, unsigned size) {
    uint8_t* data = peek(lane, address, size);
    const bool same_bytes = std::memcmp(data, bytes, size) == 0;
    for (Cell& cell : cells(address, size)) {
      if (cell.write.time() == Stamp::kInFlight && !same_bytes)
        site().race(stamp_.by(lane), address, "write", cell.write, "copy");
      check_write(cell, stamp_.by(lane), address, same_bytes);
      cell.write = recorded;
    }
    std::memcpy(data, bytes, size);
  }

  uint8_t* const data_;
  Shadow::Page** const shadow_;
  Span variable_;  // that of the lane before
};

// Local memory and the kernel's parameters, in which no other thread can interfere.
class PrivateAccess : public Access {
 public:
  PrivateAccess(Warp& warp, const Step& step, Space space) : Access(warp, step, space) {}

  uint8_t* peek(unsigned lane, uint64_t address, unsigned size);
  const uint8_t* read(unsigned lane, uint64_t address, unsigned size) { return peek(lane, address, size); }
  void write(unsigned lane, uint64_t address, const void* bytes, unsigned size);
  void count_load(const Addresses&, Mask, unsigned) const {}
  void count_store(const Addresses&, Mask, unsigned) const {}
};

// The addresses in the register whose halves are `low` and `high`, plus a displacement.
inline Addresses addresses_in(const Row& low, const Row& high, uint64_t displacement) {
  Addresses addresses;
  for (unsigned lane = 0; lane < kLanes; ++lane)
    addresses[lane] = (uint64_t{high[lane]} << 32 | low[lane]) + displacement;
  return addresses;
}

// Picks out the lanes whose generic addresses lie in the same space as the first's, and strips their window.
Space take_generic_lanes(Addresses& addresses, Mask& lanes);

// Calls visit(access, addresses, lanes) for each space that the address in[0], in[1] of a step reaches.
template <class Visit>
[[gnu::flatten]] void for_each_space(Warp& warp, const Step& step, Mask lanes, Visit visit) {
  Addresses addresses = addresses_in(warp[step.in[0]], warp[step.in[1]], step.immediate);
  for (Mask part; lanes; lanes &= ~part) {
    part = lanes;
    Space space = step.space == Space::Generic ? take_generic_lanes(addresses, part) : step.space;
    if (space == Space::Shared) {
      visit(SharedAccess(warp, step), addresses, part);
    } else if (space == Space::Local || space == Space::Param) {
      visit(PrivateAccess(warp, step, space), addresses, part);
    } else {
      visit(GlobalAccess(warp, step), addresses, part);
    }
  }
}

}  // namespace sim
