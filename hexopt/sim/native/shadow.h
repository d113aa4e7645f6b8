// Who last touched each piece of memory during a launch.
#pragma once

#include <memory>
#include <vector>

#include "kernel.h"

namespace sim {

// One access: when, by which thread of the block, at which step. Blocks run one after another, so the time also
// gives the block.
class Stamp {
 public:
  static constexpr uint32_t kNever = 0;
  static constexpr uint32_t kInFlight = ~0u;  // the time of a cp.async that has not been waited for

  Stamp() = default;
  Stamp(uint32_t time, uint32_t step, bool atomic, unsigned thread)
      : bits_(uint64_t{time} << 32 | step << kStepShift | (atomic ? kAtomic : 0) | thread) {}

  // The same access by another lane, given that of lane 0.
  Stamp by(unsigned lane) const { return bit_cast<Stamp>(bits_ + lane); }
  Stamp in_flight() const { return bit_cast<Stamp>(bits_ | uint64_t{kInFlight} << 32); }

  uint32_t time() const { return bits_ >> 32; }
  uint32_t step() const { return uint32_t(bits_) >> kStepShift; }
  bool atomic() const { return bits_ & kAtomic; }
  unsigned thread() const { return bits_ % kMaxThreads; }

 private:
  static constexpr uint32_t kAtomic = kMaxThreads;
  static constexpr unsigned kStepShift = 32 - Kernel::kStepBits;
  static_assert(kAtomic < 1u << kStepShift);

  uint64_t bits_;
};

// Of all the readers, a cell keeps the last and the one least related to it. Both are real accesses, so a race with
// either is a real race.
struct Cell {
  Stamp write, read, other_read;
};

// Cells are handed out a page at a time, on first touch. The cells of a page are as wide as the narrowest access it
// has seen: vector accesses cost one cell each, and byte accesses are still told apart.
class Shadow {
 public:
  static constexpr unsigned kPageBytes = 1024;

  struct Page {
    unsigned cell_shift;  // log2 of the bytes under one cell
    std::vector<Cell> cells;
    Page** owner;
  };

  struct Cells {
    Cell *first, *last;
    Cell* begin() const { return first; }
    Cell* end() const { return last; }
  };

  // Each piece of memory keeps its own table of this many pages, all null at first.
  static size_t pages_for(uint64_t bytes) { return round_up(bytes, kPageBytes) / kPageBytes; }

  // The cells under an access, which must lie within one page.
  Cells cells(Page** table, uint64_t offset, unsigned size) {
    Page*& page = table[offset / kPageBytes];
    unsigned within = offset % kPageBytes, shift = __builtin_ctz(within | size);
    if (__builtin_expect(!page || page->cell_shift > shift, false)) prepare(page, shift);
    Cell* first = page->cells.data() + (within >> page->cell_shift);
    return {first, first + (size >> page->cell_shift)};
  }

  static void prefetch(Page** table, uint64_t offset) {
    if (const Page* page = table[offset / kPageBytes])
      __builtin_prefetch(page->cells.data() + (offset % kPageBytes >> page->cell_shift));
  }

  // Takes every page back, out of whichever table holds it.
  void clear();
  // Once the cells outgrow their budget, takes back the pages that were only read.
  void trim();

 private:
  void prepare(Page*& page, unsigned cell_shift);
  void release(std::unique_ptr<Page> page);

  std::vector<std::unique_ptr<Page>> used_, spare_;
  size_t cells_since_trim_ = 0;
};

}  // namespace sim
