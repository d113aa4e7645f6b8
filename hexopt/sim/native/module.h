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
    void operator()(Allocation* allocation) const { heap->free(allocation->address); }
  };

  std::vector<std::unique_ptr<Allocation, Free>> variables_;
};

}  // namespace sim
