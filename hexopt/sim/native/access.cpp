#include "access.h"

namespace sim {
namespace {

const char* name_of(Space space) {
  switch (space) {
    case Space::Shared: return "shared";
    case Space::Local: return "local";
    case Space::Param: return "parameter";
    default: return "global";
  }
}

const char* cure_for(Stamp other, Distance gap) {
  if (other.time() == Stamp::kInFlight) return "no cp.async.wait_group has covered that copy";
  if (gap == Distance::Lane) return "lanes of a warp need __syncwarp() between the two";
  if (gap == Distance::Warp) return "warps of a block need __syncthreads() between the two";
  return "nothing orders two blocks of one launch";
}

}  // namespace

std::string Access::describe(uint64_t address) const {
  switch (space_) {
    case Space::Shared: return launch_.shared_layout.describe(uint32_t(address));
    case Space::Local: return launch_.kernel.local.describe(address);
    case Space::Param: return launch_.kernel.parameters.describe(address);
    default: return launch_.gpu.heap.describe(address);
  }
}

void Access::misaligned(unsigned lane, uint64_t address, unsigned size) const {
  warp_.fail(
      step_, lane, Status::MisalignedAddress,
      format("misaligned access to %s memory: %u bytes at %s", name_of(space_), size, describe(address).c_str()));
}

void Access::out_of_bounds(unsigned lane, uint64_t address, unsigned size) const {
  warp_.fail(
      step_, lane, Status::IllegalAddress,
      format("out-of-bounds access to %s memory: %u bytes at %s", name_of(space_), size, describe(address).c_str()));
}

void Access::unwritten(unsigned lane, uint64_t address, unsigned size) const {
  warp_.fail(step_, lane, Status::LaunchFailed,
             format("read of unwritten %s memory: %u bytes at %s%s", name_of(space_), size, describe(address).c_str(),
                    space_ == Space::Shared ? "; if another thread writes them, a barrier is missing" : ""));
}

void Access::race(unsigned lane, uint64_t address, const char* verb, Stamp other, const char* other_verb) const {
  const Ordering& ordering = launch_.ordering;
  warp_.fail(
      step_, lane, Status::LaunchFailed,
      format("race in %s memory: this %s of %s meets the %s at %s by %s; %s", name_of(space_), verb,
             describe(address).c_str(), other_verb, launch_.kernel.describe(launch_.kernel.steps[other.step()]).c_str(),
             launch_.describe_thread(ordering.block_of(other), other.thread()).c_str(),
             cure_for(other, ordering.distance(other, warp_.thread(lane)))));
}

uint8_t* PrivateAccess::locate(unsigned lane, uint64_t address, unsigned size) {
  const Segment& layout = space_ == Space::Local ? launch_.kernel.local : launch_.kernel.parameters;
  if (!layout.contains(address, size)) out_of_bounds(lane, address, size);
  if (space_ == Space::Param) return &launch_.parameters[Segment::offset(address)];
  return &launch_.local[size_t{warp_.thread(lane)} * layout.bytes() + Segment::offset(address)];
}

void PrivateAccess::write(unsigned lane, uint64_t address, const void* bytes, unsigned size) {
  if (space_ == Space::Param) warp_.fail(step_, lane, Status::IllegalAddress, "write to a kernel's parameter");
  std::memcpy(locate(lane, address, size), bytes, size);
}

Space take_generic_lanes(Addresses& addresses, Mask& lanes) {
  const Space space = space_at(addresses[lowest(lanes)]);
  for (unsigned lane : Each{lanes}) {
    if (space_at(addresses[lane]) == space) {
      addresses[lane] -= window_of(space);
    } else {
      lanes &= ~bit(lane);
    }
  }
  return space;
}

}  // namespace sim
