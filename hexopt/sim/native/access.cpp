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

const char* cure_for(const Step& step, const Step& other_step, Stamp other, Distance gap) {
  if (other_step.asynchronous && gap != Distance::Block)
    return "no wait for that copy, on its mbarrier or its group, comes before this";
  if (step.asynchronous && gap != Distance::Block)
    return "no barrier or mbarrier has released those bytes for the copy";
  if (other.time() == Stamp::kInFlight) return "no cp.async.wait_group has covered that copy";
  if (gap == Distance::Lane) return "lanes of a warp need __syncwarp() between the two";
  if (gap == Distance::Warp) return "warps of a block need __syncthreads() between the two";
  return "nothing orders two blocks of one launch";
}

// A finished bulk copy bears the number of a thread that the block does not have.
std::string describe_access(const Launch& launch, Stamp stamp) {
  const std::string step = launch.kernel.describe(launch.kernel.steps[stamp.step()]);
  if (stamp.thread() >= launch.shape.block.volume()) return step;
  return step + " by " + launch.describe_thread(launch.ordering.block_of(stamp), stamp.thread());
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
  warp.fail(step, stamp.thread() % kLanes, Status::LaunchFailed,
            format("race in %s memory: this %s of %s meets the %s at %s; %s", name_of(space), verb,
                   describe(address).c_str(), other_verb, describe_access(launch, other).c_str(),
                   cure_for(step, launch.kernel.steps[other.step()], other,
                            launch.ordering.epoch().distance(other, stamp.thread()))));
}

void Site::check_predecessor() const {
  if (step.space == Space::Const) return;
  if (const Mask early = warp.early & warp.alive())
    warp.fail(step, lowest(early), Status::LaunchFailed,
              "race with the previous kernel: this access to global memory comes before griddepcontrol.wait");
}

// Memory that no parameter points into, such as a table of the math library, is no other kernel's.
void Site::check_coherence(unsigned lane, uint64_t address) const {
  const Launch& launch = warp.launch;
  const Allocation* memory = launch.gpu.heap.find(address, 1);
  for (const Segment::Extent& parameter : launch.kernel.parameters.variables()) {
    uint64_t pointer;
    if (!memory || parameter.span.bytes != sizeof pointer) continue;
    std::memcpy(&pointer, &launch.parameters[Segment::offset(parameter.span.address)], sizeof pointer);
    if (memory->contains(pointer, 1))
      warp.fail(step, lane, Status::LaunchFailed,
                "race with the previous kernel: ld.global.nc may be moved above griddepcontrol.wait; use a plain load");
  }
}

void Site::unfenced(unsigned lane, uint64_t address, Stamp write) const {
  warp.fail(step, lane, Status::LaunchFailed,
            format("race in shared memory: this asynchronous read of %s meets the write at %s; they need "
                   "fence.proxy.async between the two",
                   describe(address).c_str(), describe_access(warp.launch, write).c_str()));
}

void Site::overwritten(Stamp stamp, uint64_t address, Stamp write) const {
  warp.fail(step, stamp.thread() % kLanes, Status::LaunchFailed,
            format("race in shared memory: this asynchronous read of %s meets the write at %s; that came before the "
                   "wait_group that covers the read",
                   describe(address).c_str(), describe_access(warp.launch, write).c_str()));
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
