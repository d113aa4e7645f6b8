#include "access.h"

namespace sim {
namespace {

const char* name_of(Space space) {
  switch (space) {
    case Space::Shared:
      return "shared";
    case Space::Local:
      return "local";
    case Space::Param:
      return "parameter";
    default:
      return "global";
  }
}

const char* cure_for(Stamp other, Distance gap) {
  if (other.time() == Stamp::kInFlight) return "no cp.async.wait_group has covered that copy";
  if (gap == Distance::Lane) return "lanes of a warp need __syncwarp() between the two";
  if (gap == Distance::Warp) return "warps of a block need __syncthreads() between the two";
  return "nothing orders two blocks of one launch";
}

std::string describe_bytes(const Site& site, uint64_t address, unsigned size) {
  return format("%s memory: %u bytes at %s", name_of(site.space), size, site.describe(address).c_str());
}

}  // namespace

std::string Site::describe(uint64_t address) const {
  const Launch& launch = warp.launch;
  switch (space) {
    case Space::Shared:
      return launch.shared_layout.describe(uint32_t(address));
    case Space::Local:
      return launch.kernel.local.describe(address);
    case Space::Param:
      return launch.kernel.parameters.describe(address);
    default:
      return launch.gpu.heap.describe(address);
  }
}

void Site::misaligned(unsigned lane, uint64_t address, unsigned size) const {
  warp.fail(step, lane, Status::MisalignedAddress, "misaligned access to " + describe_bytes(*this, address, size));
}

void Site::out_of_bounds(unsigned lane, uint64_t address, unsigned size) const {
  warp.fail(step, lane, Status::IllegalAddress, "out-of-bounds access to " + describe_bytes(*this, address, size));
}

void Site::unwritten(unsigned lane, uint64_t address, unsigned size) const {
  const char* hint = space == Space::Shared ? "; if another thread writes them, a barrier is missing" : "";
  warp.fail(step, lane, Status::LaunchFailed, "read of unwritten " + describe_bytes(*this, address, size) + hint);
}

void Site::race(Stamp stamp, uint64_t address, const char* verb, Stamp other, const char* other_verb) const {
  const Launch& launch = warp.launch;
  warp.fail(
      step, stamp.thread() % kLanes, Status::LaunchFailed,
      format("race in %s memory: this %s of %s meets the %s at %s by %s; %s", name_of(space), verb,
             describe(address).c_str(), other_verb, launch.kernel.describe(launch.kernel.steps[other.step()]).c_str(),
             launch.describe_thread(launch.ordering.block_of(other), other.thread()).c_str(),
             cure_for(other, launch.ordering.epoch().distance(other, stamp.thread()))));
}

uint8_t* PrivateAccess::peek(unsigned lane, uint64_t address, unsigned size) {
  const bool is_local = site_.space == Space::Local;
  const Segment& layout = is_local ? launch_.kernel.local : launch_.kernel.parameters;
  if (!layout.variable_at(address).contains(address, size)) site_.out_of_bounds(lane, address, size);
  if (!is_local) return &launch_.parameters[Segment::offset(address)];
  return &launch_.local[size_t{site_.warp.thread(lane)} * layout.bytes() + Segment::offset(address)];
}

void PrivateAccess::write(unsigned lane, uint64_t address, const void* bytes, unsigned size) {
  if (site_.space == Space::Param)
    site_.warp.fail(site_.step, lane, Status::IllegalAddress, "write to a kernel's parameter");
  std::memcpy(peek(lane, address, size), bytes, size);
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
