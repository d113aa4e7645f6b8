#include "kernel.h"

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
  variables_.push_back({std::string(name), offset, offset});
  return variables_.size() * kCapacity + offset;
}

void Segment::resize(uint64_t address, uint32_t bytes) { variables_[number_of(address)].end = offset(address) + bytes; }

std::string Segment::describe(uint64_t address) const {
  // An index a little below zero borrows from the variable's number.
  uint64_t number = number_of(address + (offset(address) > bytes_ + kCapacity / 2 ? kCapacity : 0));
  if (number >= variables_.size()) return format("address 0x%llx, in no variable", (unsigned long long)address);
  const Extent& variable = variables_[number];
  long long distance = address - ((number + 1) * kCapacity + variable.begin);
  return format("offset %lld of %s (%u bytes)", distance, variable.name.c_str(), variable.end - variable.begin);
}

std::string Kernel::describe(const Step& step) const {
  const Origin& origin = origins[step.origin];
  return format("`%s` (PTX line %u)", origin.text.c_str(), origin.line);
}

}  // namespace sim
