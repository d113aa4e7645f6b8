#include "module.h"

#include "assembler.h"
#include "fault.h"

namespace sim {
namespace {

// What has no initial value starts as zeros.
void initialize(const Allocation& memory, const Variable& variable, const GlobalAddresses& globals) {
  uint64_t at = memory.address();
  for (const Operand& value : variable.initializer) {
    auto pointee = globals.find(value.name);
    std::optional<uint64_t> bits =
        pointee != globals.end() ? pointee->second + value.value : value.literal_as(variable.type);
    if (!bits) fail(Status::InvalidPtx, "unsupported initial value for %s", std::string(variable.name).c_str());
    std::memcpy(memory.data(at), &*bits, variable.type.bytes());
    at += variable.type.bytes();
  }
  memory.mark(memory.address(), memory.bytes(), true);
}

}  // namespace

Module::Module(Heap& heap, std::string_view ptx) {
  const Source source = parse(ptx);
  GlobalAddresses globals;
  for (const Variable& variable : source.variables) {
    if (variable.space != Space::Global && variable.space != Space::Const) continue;
    const Allocation& memory =
        *variables_.emplace_back(&heap.allocate(std::max<uint64_t>(variable.bytes, 1)), Free{&heap});
    globals[variable.name] = memory.address();
    initialize(memory, variable, globals);
  }
  for (const Function& function : source.functions)
    if (function.is_kernel) kernels.push_back(Assembler::assemble(source, globals, function));
}

}  // namespace sim
