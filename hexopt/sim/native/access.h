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

// The checks that the spaces share.
class Access {
 public:
  void check_alignment(unsigned lane, uint64_t address, unsigned size) const {
    if (address % size) misaligned(lane, address, size);
  }

 protected:
  Access(Warp& warp, const Step& step, Space space)
      : warp_(warp),
        step_(step),
        launch_(warp.launch),
        space_(space),
        stamp_(launch_.ordering.now(), &step - launch_.kernel.steps.data(), step.atomic, warp.thread(0)) {}

  void record_read(Cell& cell, unsigned lane, uint64_t address) const {
    const Ordering& ordering = launch_.ordering;
    const Stamp stamp = stamp_.by(lane);
    if (ordering.races(cell.write, stamp)) race(lane, address, "read", cell.write, "write");
    Distance gap = ordering.distance(cell.read, stamp.thread());
    if (gap != Distance::None && gap >= ordering.distance(cell.other_read, stamp.thread())) cell.other_read = cell.read;
    cell.read = stamp;
  }

  // Two threads that store the same bytes do not race: the outcome is the same in either order.
  void record_write(Cell& cell, unsigned lane, uint64_t address, bool same_bytes) const {
    const Ordering& ordering = launch_.ordering;
    const Stamp stamp = stamp_.by(lane);
    if (!same_bytes && ordering.races(cell.write, stamp)) race(lane, address, "write", cell.write, "write");
    if (ordering.races(cell.read, stamp)) race(lane, address, "write", cell.read, "read");
    if (ordering.races(cell.other_read, stamp)) race(lane, address, "write", cell.other_read, "read");
    cell.write = stamp;
  }

  [[noreturn, gnu::cold]] void misaligned(unsigned lane, uint64_t address, unsigned size) const;
  [[noreturn, gnu::cold]] void out_of_bounds(unsigned lane, uint64_t address, unsigned size) const;
  [[noreturn, gnu::cold]] void unwritten(unsigned lane, uint64_t address, unsigned size) const;
  [[noreturn, gnu::cold]] void race(unsigned lane, uint64_t address, const char* verb, Stamp other,
                                    const char* other_verb) const;
  std::string describe(uint64_t address) const;

  Warp& warp_;
  const Step& step_;
  Launch& launch_;
  const Space space_;
  const Stamp stamp_;  // of lane 0
};

class GlobalAccess : public Access {
 public:
  GlobalAccess(Warp& warp, const Step& step) : Access(warp, step, Space::Global) {}

  const uint8_t* read(unsigned lane, uint64_t address, unsigned size) {
    uint64_t offset = locate(lane, address, size);
    if (!allocation_->is_written(offset, size)) unwritten(lane, address, size);
    for (Cell& cell : cells(offset, size)) record_read(cell, lane, address);
    return allocation_->data(offset);
  }

  void write(unsigned lane, uint64_t address, const void* bytes, unsigned size) {
    uint64_t offset = locate(lane, address, size);
    bool same_bytes = std::memcmp(allocation_->data(offset), bytes, size) == 0;
    for (Cell& cell : cells(offset, size)) record_write(cell, lane, address, same_bytes);
    allocation_->set_written(offset, size);
    std::memcpy(allocation_->data(offset), bytes, size);
  }

  void count_load(const Addresses& addresses, Mask lanes, unsigned) const {
    if (step_.space != Space::Const) launch_.gpu.counters.global_load_sectors += count_sectors(addresses, lanes);
  }
  void count_store(const Addresses& addresses, Mask lanes, unsigned) const {
    launch_.gpu.counters.global_store_sectors += count_sectors(addresses, lanes);
  }

 private:
  uint64_t locate(unsigned lane, uint64_t address, unsigned size) {
    if (!allocation_ || !allocation_->contains(address, size)) {
      allocation_ = launch_.gpu.heap.find(address, size);
      if (!allocation_) out_of_bounds(lane, address, size);
    }
    return address - allocation_->address;
  }
  Shadow::Cells cells(uint64_t offset, unsigned size) {
    return launch_.gpu.global_shadow.cells(allocation_->shadow, offset, size);
  }

  Allocation* allocation_ = nullptr;  // that of the lane before
};

// Shared addresses are 32 bits wide, whatever register holds them.
class SharedAccess : public Access {
 public:
  SharedAccess(Warp& warp, const Step& step) : Access(warp, step, Space::Shared) {}

  const uint8_t* read(unsigned lane, uint32_t address, unsigned size) {
    for (Cell& cell : checked_cells(lane, address, size)) {
      if (cell.write.time() == Stamp::kNever) unwritten(lane, address, size);
      if (cell.write.time() == Stamp::kInFlight) race(lane, address, "read", cell.write, "copy");
      record_read(cell, lane, address);
    }
    return data(address);
  }

  void write(unsigned lane, uint32_t address, const void* bytes, unsigned size) {
    Shadow::Cells touched = checked_cells(lane, address, size);
    bool same_bytes = std::memcmp(data(address), bytes, size) == 0;
    for (Cell& cell : touched) {
      if (cell.write.time() == Stamp::kInFlight && !same_bytes) race(lane, address, "write", cell.write, "copy");
      record_write(cell, lane, address, same_bytes);
    }
    std::memcpy(data(address), bytes, size);
  }

  // A cp.async is a write that stays in flight until its thread waits for it. Nothing can read the bytes till then.
  void begin_copy(unsigned lane, uint32_t address, const void* bytes, unsigned size) {
    write(lane, address, bytes, size);
    for (Cell& cell : cells(address, size)) cell.write = {Stamp::kInFlight, stamp_.step(), false, warp_.thread(lane)};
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

 private:
  uint8_t* data(uint32_t address) { return &launch_.shared[Segment::offset(address)]; }
  Shadow::Cells cells(uint32_t address, unsigned size) {
    return launch_.gpu.shared_shadow.cells(launch_.shared_shadow, Segment::offset(address), size);
  }
  Shadow::Cells checked_cells(unsigned lane, uint32_t address, unsigned size) {
    if (!launch_.shared_layout.contains(address, size)) out_of_bounds(lane, address, size);
    return cells(address, size);
  }
};

// Local memory and the kernel's parameters, in which no other thread can interfere.
class PrivateAccess : public Access {
 public:
  PrivateAccess(Warp& warp, const Step& step, Space space) : Access(warp, step, space) {}

  const uint8_t* read(unsigned lane, uint64_t address, unsigned size) { return locate(lane, address, size); }
  void write(unsigned lane, uint64_t address, const void* bytes, unsigned size);
  void count_load(const Addresses&, Mask, unsigned) const {}
  void count_store(const Addresses&, Mask, unsigned) const {}

 private:
  uint8_t* locate(unsigned lane, uint64_t address, unsigned size);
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
void for_each_space(Warp& warp, const Step& step, Mask lanes, Visit visit) {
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
