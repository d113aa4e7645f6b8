// A kernel decoded for execution: each PTX instruction as one or a few steps over rows of registers.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lanes.h"
#include "syntax.h"

namespace sim {

class Warp;
struct Step;

// The index of a row in a warp's register file. Literals and special registers have rows too.
using Reg = uint32_t;
// Rows 0 and 1 take the results that nobody wants, and so row 0 can stand for "no register".
constexpr Reg kSink = 0, kFirstReg = 2;

// Runs a step for the lanes of the mask, which is never empty.
using Handler = void (*)(Warp&, const Step&, Mask);

// What a step means to the warp's scheduler.
enum class Flow : uint8_t {
  Next,
  Jump,         // to label `immediate`
  JumpIndexed,  // to entry in[0] of jump table `immediate`
  Exit,
  Collective,    // runs once the lanes of member mask in[0] are all at this step
  WarpBarrier,   // the same, but they may be at different ones
  BlockBarrier,  // barrier in[0], for in[1] threads (0: all); counts in[2] into out[0] and its negation into out[1]
  PhaseWait,     // for a phase of an mbarrier
};

struct Step {
  using Outputs = std::array<Reg, 4>;
  using Inputs = std::array<Reg, 11>;

  Handler run = nullptr;
  Flow flow = Flow::Next;
  bool opens_instruction = false;  // the guard is read here, and holds for the instruction's other steps
  bool guard_negated = false;
  bool atomic = false;
  Reg guard = kSink;
  Space space = Space::Generic;
  bool asynchronous = false;    // a bulk copy
  bool is_noncoherent = false;  // ld.global.nc
  uint32_t origin = 0;          // index into Kernel::origins
  uint64_t immediate = 0;
  Outputs out{};
  Inputs in{};
};

struct Span {
  uint64_t address = 0, bytes = 0;

  bool contains(uint64_t at, uint64_t size) const { return at - address <= bytes && size <= bytes - (at - address); }
};

// The variables of shared, local or parameter space. An address is a variable's number above its offset in the
// space, so an access that strays from one array into its neighbour is still seen to be out of bounds.
class Segment {
 public:
  static constexpr unsigned kOffsetBits = 20;
  static constexpr uint64_t kCapacity = uint64_t{1} << kOffsetBits;

  struct Extent {
    std::string name;
    Span span;
  };

  static uint32_t offset(uint64_t address) { return address % kCapacity; }
  uint32_t bytes() const { return bytes_; }
  const std::vector<Extent>& variables() const { return variables_; }

  uint64_t append(std::string_view name, uint64_t bytes, uint64_t alignment);
  // Adds an empty variable outside the running total, for `resize` to give a size at launch.
  uint64_t reserve(std::string_view name, uint32_t offset);
  void resize(uint64_t address, uint32_t bytes);

  // The variable that an address claims to be in; empty if there is none.
  Span variable_at(uint64_t address) const {
    return number_of(address) < variables_.size() ? variables_[number_of(address)].span : Span{};
  }
  // The address that has this offset in the space, in whichever variable lies there.
  uint64_t address_at(uint32_t offset) const;
  // Where an address lies, for a report.
  std::string describe(uint64_t address) const;

 private:
  static uint64_t number_of(uint64_t address) { return (address >> kOffsetBits) - 1; }

  std::vector<Extent> variables_;
  uint32_t bytes_ = 0;
};

constexpr unsigned kStaticSharedLimit = 48 * 1024;
constexpr unsigned shared_limit_of(unsigned architecture) { return (architecture >= 90 ? 227 : 163) * 1024; }
constexpr unsigned kSharedLimit = shared_limit_of(80);

struct ThreadPosition {
  Dim3 grid, block, block_index, thread_index;
  unsigned lane, warp, dynamic_shared_bytes;
};

struct Kernel {
  static constexpr unsigned kStepBits = 21;

  struct Origin {
    unsigned line;
    std::string text;
  };
  struct Constant {
    Reg reg;
    uint32_t value;
  };
  struct Special {
    Reg reg;
    uint32_t (*value)(const ThreadPosition&);
  };

  std::string name;
  Architecture architecture;
  std::vector<Step> steps;
  std::vector<Origin> origins;
  std::vector<uint32_t> labels;                    // the step that each one stands before
  std::vector<std::vector<uint32_t>> jump_tables;  // of labels
  Reg rows = kFirstReg;
  std::vector<Constant> constants;
  std::vector<Special> specials;
  std::vector<std::vector<Reg>> product_registers;  // of each wgmma, which has too many for a step
  std::vector<Handler> watched;                     // for each step, what it runs after a check of those registers
  Segment parameters, shared, local;
  uint64_t dynamic_shared = 0;  // its address, which every `extern __shared__` array has
  std::optional<Dim3> largest_block, required_block;
  std::optional<unsigned> dynamic_shared_limit;  // from cuFuncSetAttribute

  // The instruction that a step came from, for a report.
  std::string describe(const Step& step) const;
};

}  // namespace sim
