// Global memory: allocations at addresses that the host cannot dereference, and which of their bytes are written.
#pragma once

#include <cstdlib>
#include <map>
#include <memory>

#include "shadow.h"

namespace sim {

class Allocation {
 public:
  Allocation(uint64_t address, uint64_t bytes);

  const uint64_t address, bytes;
  Shadow::PageTable shadow;

  bool contains(uint64_t at, uint64_t size) const { return at - address <= bytes && size <= bytes - (at - address); }
  uint8_t* data(uint64_t offset) { return data_.get() + offset; }

  // For a kernel's access, which lies within one aligned group of 16 bytes.
  bool is_written(uint64_t offset, unsigned size) const { return !(~written_[offset / kGroup] & flags(offset, size)); }
  void set_written(uint64_t offset, unsigned size) { written_[offset / kGroup] |= flags(offset, size); }

  // For ranges of any length.
  std::optional<uint64_t> first_unwritten(uint64_t offset, uint64_t size) const;
  void mark(uint64_t offset, uint64_t size, bool written);
  void copy_from(uint64_t offset, Allocation& source, uint64_t source_offset, uint64_t size);

 private:
  using Flags = uint16_t;
  static constexpr unsigned kGroup = 16;

  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };

  static unsigned flags(uint64_t offset, unsigned size) { return ((1u << size) - 1) << offset % kGroup; }
  // The length of the run of written, or of unwritten, bytes that starts at `offset`, up to `limit`.
  uint64_t run_length(uint64_t offset, uint64_t limit, bool written) const;

  // From calloc, so that pages which nobody touches cost nothing.
  std::unique_ptr<uint8_t[], Free> data_;
  std::unique_ptr<Flags[], Free> written_;
};

class Heap {
 public:
  static constexpr uint64_t kCapacity = uint64_t{40} << 30;

  uint64_t limit = kCapacity;
  uint64_t allocated() const { return allocated_; }
  uint64_t available() const { return limit > allocated_ ? limit - allocated_ : 0; }

  static bool is_device_address(uint64_t address) { return address / kBase == 1; }

  Allocation& allocate(uint64_t bytes);
  void free(uint64_t address);

  // The allocation that holds all of a range, or null.
  Allocation* find(uint64_t address, uint64_t size);
  // Where an address lies, for a report.
  std::string describe(uint64_t address) const;

 private:
  // No address is used twice, and wide gaps keep a stray access from landing in a neighbour.
  static constexpr uint64_t kBase = uint64_t{1} << 53;
  static constexpr uint64_t kGap = uint64_t{1} << 30;

  std::map<uint64_t, Allocation> allocations_;
  uint64_t next_ = kBase + kGap;
  uint64_t allocated_ = 0;
};

}  // namespace sim
