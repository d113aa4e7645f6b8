// The driver API for tensor maps, with the requirements that cuda.h lists.
#include <cinttypes>

#include "driver.h"
#include "tensor_map.h"

namespace sim {
namespace {

struct ElementType {
  unsigned bytes;
  bool is_float;
};
// By CUtensorMapDataType, up to BFLOAT16. The three that follow convert what they move.
constexpr ElementType kElementTypes[] = {{1, false}, {2, false}, {4, false}, {4, false}, {8, false},
                                         {8, false}, {2, true},  {4, true},  {8, true},  {2, true}};
constexpr unsigned kLastConvertingType = 12, kLastSwizzle = 3, kLastPromotion = 3, kLastInterleave = 2;

void require(bool holds, const char* rule, uint64_t given) {
  if (!holds) fail(Status::InvalidValue, "invalid tensor map: %s, and is %" PRIu64, rule, given);
}

}  // namespace

SIM_EXPORT Status cuTensorMapEncodeTiled(void* result, unsigned type, uint32_t rank, uint64_t address,
                                         const uint64_t* extents, const uint64_t* strides, const uint32_t* box,
                                         const uint32_t* steps, unsigned interleave, unsigned swizzle,
                                         unsigned promotion, unsigned fill) {
  return enter(Needs::Context, [&](auto&) {
    if (!result || !extents || !box || !steps || (rank > 1 && !strides))
      fail(Status::InvalidValue, "invalid tensor map: an argument is null");
    const uintptr_t place = reinterpret_cast<uintptr_t>(result);
    require(place % TensorMap::kAlignment == 0, "the address of the map must be a multiple of 64", place);
    require(type <= kLastConvertingType, "tensorDataType must be one that sm_90 has", type);
    require(rank >= 1 && rank <= TensorMap::kLargestRank, "tensorRank must be from 1 to 5", rank);
    require(address % kChunkBytes == 0, "globalAddress must be a multiple of 16", address);
    require(interleave <= kLastInterleave, "interleave must be a CUtensorMapInterleave", interleave);
    require(swizzle <= kLastSwizzle, "swizzle must be one that sm_90 has", swizzle);
    require(promotion <= kLastPromotion, "l2Promotion must be a CUtensorMapL2promotion", promotion);
    if (type >= std::size(kElementTypes) || interleave)
      fail(Status::NotSupported,
           "the simulator has no interleaved tensor maps, and none that convert to TF32 or flush");
    const ElementType element = kElementTypes[type];
    require(fill <= element.is_float, "oobFill must be 0, or 1 for a floating-point type", fill);

    TensorMap map{address, TensorMap::kSignature, {}, {element.bytes}, {}, {}, uint8_t(rank), 0, fill != 0};
    map.swizzle_span = kChunkBytes << swizzle;
    uint64_t box_bytes = element.bytes;
    for (unsigned axis = 0; axis < rank; ++axis) {
      require(extents[axis] >= 1 && extents[axis] <= uint64_t{1} << 32, "globalDim must be from 1 to 2^32",
              extents[axis]);
      require(box[axis] >= 1 && box[axis] <= 256, "boxDim must be from 1 to 256", box[axis]);
      require(steps[axis] >= 1 && steps[axis] <= 8, "elementStrides must be from 1 to 8", steps[axis]);
      map.extents[axis] = extents[axis];
      map.steps[axis] = axis ? steps[axis] : 1;
      map.box[axis] = (box[axis] + map.steps[axis] - 1) / map.steps[axis];
      box_bytes *= map.box[axis];
      if (axis == 0) continue;
      map.strides[axis] = strides[axis - 1];
      require(map.strides[axis] % kChunkBytes == 0 && map.strides[axis] < uint64_t{1} << 40,
              "globalStrides must be a multiple of 16 below 2^40", map.strides[axis]);
    }
    const unsigned line_bytes = box[0] * element.bytes;
    require(line_bytes % kChunkBytes == 0, "the size of a line of the box must be a multiple of 16", line_bytes);
    require(!swizzle || line_bytes <= map.swizzle_span, "the size of a line of the box must be at most the swizzle's",
            line_bytes);
    require(box_bytes <= shared_limit_of(90), "the size of the box must fit in shared memory", box_bytes);
    if (swizzle && line_bytes < map.swizzle_span)
      fail(Status::NotSupported, "the simulator has no swizzled boxes whose lines are shorter than the swizzle");
    std::memset(result, 0, TensorMap::kBytes);
    std::memcpy(result, &map, sizeof map);
  });
}

}  // namespace sim
