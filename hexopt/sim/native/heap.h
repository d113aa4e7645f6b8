// Global memory: allocations at addresses that the host cannot dereference, and which of their bytes are written.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "shadow.h"

namespace sim {

// A view of one allocation, cheap to copy. The heap owns the storage.
class Allocation {
 public:
  // One bit for each byte says whether it has been written.
  using Flags = uint16_t;
  static constexpr unsigned kGroup = 16;

  Allocation() = default;
  Allocation(Span span, uint8_t* data, Flags* written, Shadow::Page** shadow)
      : span_(span), data_(data), written_(written), shadow_(shadow) {}

  uint64_t address() const { return span_.address; }
  uint64_t bytes() const { return span_.bytes; }
  bool contains(uint64_t at, uint64_t size) const { return span_.contains(at, size); }
  uint8_t* data(uint64_t at) const { return data_ + (at - address()); }
  Shadow::Page** shadow() const { return shadow_; }

  // For a kernel's access, which lies within one aligned group of bytes.
  bool is_written(uint64_t at, unsigned size) const { return !(~group(at) & flags(at, size)); }
  void set_written(uint64_t at, unsigned size) const { group(at) |= flags(at, size); }

  void prefetch(uint64_t at) const {
    __builtin_prefetch(data(at));
    __builtin_prefetch(&group(at));
    Shadow::prefetch(shadow_, at - address());
    asm volatile("");  // or GCC deletes a loop that only prefetches
  }

  // For ranges of any length.
  void mark(uint64_t at, uint64_t size, bool written) const;
  void copy(uint64_t to, const Allocation& source, uint64_t from, uint64_t size) const;
  // The length of the run of written, or of unwritten, bytes that starts at `at`, up to `limit`.
  uint64_t run_length(uint64_t at, uint64_t limit, bool written) const;

 private:
  static unsigned flags(uint64_t at, unsigned size) { return ((1u << size) - 1) << at % kGroup; }
  Flags& group(uint64_t at) const { return written_[(at - address()) / kGroup]; }

  Span span_;
  uint8_t* data_ = nullptr;
  Flags* written_ = nullptr;
  Shadow::Page** shadow_ = nullptr;
};

class Heap {
 public:
  static constexpr uint64_t kCapacity = uint64_t{40} << 30;

  uint64_t limit = kCapacity;
  uint64_t allocated() const { return allocated_; }
  uint64_t available() const { return limit > allocated_ ? limit - allocated_ : 0; }

  static bool is_device_address(uint64_t address) { return address / kBase == 1; }

  // The owner of pinned host memory, which every device can address and which takes none of theirs.
  static constexpr int kHost = -1;

  // The owner is a device's ordinal.
  const Allocation& allocate(uint64_t bytes, int owner = 0);
  void free(uint64_t address);

  // Moves the end of an allocation, within the bytes that it was made with.
  const Allocation& bound(uint64_t address, uint64_t bytes);
  // The owner of the allocation that was made with room for all of a range.
  std::optional<int> owner(uint64_t address, uint64_t size) const;

  // The allocation that holds all of a range, or null.
  [[gnu::pure]] const Allocation* find(uint64_t address, uint64_t size) const;
  // Where an address lies, for a report.
  std::string describe(uint64_t address) const;

 private:
  // No address is used twice, and wide gaps keep a stray access from landing in a neighbour.
  static constexpr uint64_t kBase = uint64_t{1} << 53;
  static constexpr uint64_t kGap = uint64_t{1} << 30;

  // From calloc, so that pages which nobody touches cost nothing.
  template <class T>
  using Zeros = std::unique_ptr<T[], void (*)(void*)>;
  template <class T>
  static Zeros<T> zeros(size_t count);

  struct Storage {
    Storage(Span span, int owner);

    Span room;
    int owner;
    Zeros<uint8_t> data;
    Zeros<Allocation::Flags> written;
    Zeros<Shadow::Page*> shadow;
    Allocation view;
  };

  std::map<uint64_t, Storage> allocations_;
  uint64_t next_ = kBase + kGap;
  uint64_t allocated_ = 0;
};

}  // namespace sim
