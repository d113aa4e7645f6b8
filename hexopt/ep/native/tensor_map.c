#include "tensor_map.h"

enum { ELEMENT_BYTES = 2 };

static CUtensorMapSwizzle swizzle_for(uint64_t line_bytes) {
  return line_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
         : line_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
         : line_bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                            : CU_TENSOR_MAP_SWIZZLE_NONE;
}

// A copy only moves bits, so one type serves both float16 and bfloat16.
bool encode_tensor_map(const Device* device, size_t rank, const TensorView* view, CUtensorMap* map) {
  cuuint64_t extents[rank], strides[rank];
  cuuint32_t box[rank], steps[rank];
  for (size_t axis = 0; axis < rank; axis++) {
    extents[axis] = view->axes[axis].extent;
    strides[axis] = view->axes[axis].stride * ELEMENT_BYTES;
    box[axis] = (cuuint32_t)view->axes[axis].box;
    steps[axis] = 1;
  }
  void* address = (void*)(uintptr_t)(view->address + view->start * ELEMENT_BYTES);
  return DRIVER(device, cuTensorMapEncodeTiled, map, CU_TENSOR_MAP_DATA_TYPE_UINT16, (cuuint32_t)rank, address, extents,
                strides + 1, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_for(view->axes[0].box * ELEMENT_BYTES),
                CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}
