#include "kernel.h"

#include <cinttypes>

#include "fault.h"

namespace sim {

uint64_t Segment::append(std::string_view name, uint64_t bytes, uint64_t alignment) {
  uint64_t begin = round_up(bytes_, alignment);
  if (begin + bytes >= kCapacity) fail(Status::InvalidPtx, "variable %s is too large", std::string(name).c_str());
  bytes_ = begin + bytes;
  uint64_t address = reserve(name, begin);
  resize(address, bytes);
  return address;
}

uint64_t Segment::reserve(std::string_view name, uint32_t offset) {
  variables_.push_back({std::string(name), {(variables_.size() + 1) * kCapacity + offset, 0}});
  return variables_.back().span.address;
}

void Segment::resize(uint64_t address, uint32_t bytes) { variables_[number_of(address)].span.bytes = bytes; }

uint64_t Segment::address_at(uint32_t offset) const {
  for (const auto& [name, span] : variables_)
    if (const uint64_t address = span.address - Segment::offset(span.address) + offset; span.contains(address, 1))
      return address;
  return offset;
}

std::string Segment::describe(uint64_t address) const {
  // An index a little below zero borrows from the variable's number.
  uint64_t number = number_of(address + (offset(address) > bytes_ + kCapacity / 2 ? kCapacity : 0));
  if (number >= variables_.size()) return format("address 0x%" PRIx64 ", in no variable", address);
  const auto& [name, span] = variables_[number];
  return format("offset %" PRId64 " of %s (%" PRIu64 " bytes)", int64_t(address - span.address), name.c_str(),
                span.bytes);
}

std::string Kernel::describe(const Step& step) const {
  const Origin& origin = origins[step.origin];
  return format("`%s` (PTX line %u)", origin.text.c_str(), origin.line);
}

}  // namespace sim
