// A loaded PTX module: its kernels, decoded, and its variables in global memory.
#pragma once

#include "heap.h"

namespace sim {

class Module {
 public:
  Module(Heap& heap, std::string_view ptx);

  std::vector<Kernel> kernels;

 private:
  struct Free {
    Heap* heap;
    void operator()(const Allocation* allocation) const { heap->free(allocation->address()); }
  };

  std::vector<std::unique_ptr<const Allocation, Free>> variables_;
};

}  // namespace sim
