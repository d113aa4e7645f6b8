// cp.async.bulk.tensor: one thread has the tensor memory accelerator (TMA) copy a box of a tensor.
//
// In shared memory the box is dense, first axis first, and then swizzled. A load fills what lies outside the tensor
// and completes on an mbarrier; a store leaves it out and completes in a group.
#include <algorithm>

#include "addressing.h"
#include "assembler.h"
#include "async_access.h"
#include "lanewise.h"
#include "tensor_map.h"

namespace sim {
namespace {

// Where a step keeps its operands besides the map's address.
constexpr unsigned kBox = kData, kBarrier = kData + 1, kRank = kData + 2, kCorner = kData + 3;
constexpr unsigned kBoxAlignment = 128;
constexpr uint16_t kNanFill = 0x7ff7;  // a NaN of every floating-point type, when repeated

TensorMap map_of(Warp& warp, const Step& step, unsigned lane) {
  TensorMap map;
  for_each_space(warp, step, bit(lane), [&](auto access, const Addresses& addresses, Mask) {
    uint8_t bytes[TensorMap::kBytes];
    access.check_alignment(lane, addresses[lane], TensorMap::kAlignment);
    for (unsigned at = 0; at < sizeof bytes; at += kChunkBytes)
      std::memcpy(bytes + at, access.read(lane, addresses[lane] + at, kChunkBytes), kChunkBytes);
    std::memcpy(&map, bytes, sizeof map);
  });
  auto refuse = [&](const char* why) { warp.fail(step, lane, Status::LaunchFailed, why); };
  const Space space = space_at(addresses_in(warp[step.in[0]], warp[step.in[1]], step.immediate)[lane]);
  if (step.space == Space::Local || step.space == Space::Shared || space == Space::Local || space == Space::Shared)
    refuse("invalid tensor map: it must be a __grid_constant__ parameter, or in global or constant memory");
  if (map.signature != TensorMap::kSignature) refuse("invalid tensor map: cuTensorMapEncodeTiled did not make it");
  if (map.rank != warp[step.in[kRank]][lane]) refuse("invalid tensor map: its rank is not the instruction's");
  return map;
}

// Calls visit(shared address, piece) for each chunk of the box that a lane copies.
template <class Visit>
void for_each_chunk(Warp& warp, const Step& step, unsigned lane, const TensorMap& map, Visit visit) {
  auto corner = [&](unsigned axis) { return int64_t{int32_t(warp[step.in[kCorner + axis]][lane])}; };
  const int64_t start = corner(0) * int64_t(map.strides[0]), end = map.extents[0] * map.strides[0];
  if (start % kChunkBytes)
    warp.fail(step, lane, Status::MisalignedAddress,
              "misaligned access to global memory: a box must start a multiple of 16 bytes into a line");
  uint32_t place = warp[step.in[kBox]][lane];
  SharedAccess(warp, step).check_alignment(lane, place, kBoxAlignment);
  unsigned lines = 1;
  for (unsigned axis = 1; axis < map.rank; ++axis) lines *= map.box[axis];
  for (unsigned line = 0; line < lines; ++line) {
    uint64_t address = map.address;
    bool inside = true;
    for (unsigned axis = 1, rest = line; axis < map.rank; rest /= map.box[axis++]) {
      const uint64_t position = corner(axis) + rest % map.box[axis] * map.steps[axis];
      inside &= position < map.extents[axis];
      address += position * map.strides[axis];
    }
    for (int64_t at = start; at < start + int64_t(map.box[0] * map.strides[0]); at += kChunkBytes) {
      const unsigned bytes = inside && at >= 0 ? std::clamp<int64_t>(end - at, 0, kChunkBytes) : 0;
      visit(swizzled(place, map.swizzle_span), BulkStore::Piece{address + at, bytes});
      place += kChunkBytes;
    }
  }
}

// Counts pieces as if the lanes of a warp had moved 32 at a time.
void count(const GlobalAccess& global, Direction direction, const std::vector<BulkStore::Piece>& pieces) {
  for (size_t first = 0; first < pieces.size(); first += kLanes) {
    Addresses addresses;
    Row lengths;
    Mask lanes = 0;
    for (unsigned lane = 0; lane < kLanes && first + lane < pieces.size(); ++lane) {
      addresses[lane] = pieces[first + lane].address;
      lengths[lane] = pieces[first + lane].bytes;
      if (lengths[lane]) lanes |= bit(lane);
    }
    direction == Direction::Load ? global.count_load(addresses, lanes, kChunkBytes, &lengths)
                                 : global.count_store(addresses, lanes, kChunkBytes, &lengths);
  }
}

void load_boxes(Warp& warp, const Step& step, Mask lanes) {
  for (unsigned lane : Each{lanes}) {
    const TensorMap map = map_of(warp, step, lane);
    Mbarrier& barrier = mbarrier_at(warp, step, lane, warp[step.in[kBarrier]][lane]);
    GlobalAccess global(warp, step);
    AsyncAccess shared(warp, step);
    Transit transit = shared.begin(lane, 0);
    std::vector<BulkStore::Piece> pieces;
    for_each_chunk(warp, step, lane, map, [&](uint32_t place, BulkStore::Piece piece) {
      std::array<uint16_t, kChunkBytes / 2> chunk;
      chunk.fill(map.fills_with_nan ? kNanFill : 0);
      if (piece.bytes) std::memcpy(chunk.data(), global.read(lane, piece.address, piece.bytes), piece.bytes);
      shared.begin_write(transit, place, chunk.data());
      pieces.push_back(piece);
    });
    count(global, Direction::Load, pieces);
    shared.count(pieces.size());
    barrier.copies.push_back(std::move(transit));
  }
}

void store_boxes(Warp& warp, const Step& step, Mask lanes) {
  warp.launch.ordering.tick();
  for (unsigned lane : Each{lanes}) {
    const TensorMap map = map_of(warp, step, lane);
    for (unsigned axis = 0; axis < map.rank; ++axis)
      if (int32_t(warp[step.in[kCorner + axis]][lane]) < 0)
        warp.fail(step, lane, Status::IllegalAddress, "out-of-bounds access: a stored box cannot start below 0");
    AsyncAccess shared(warp, step);
    BulkStore store{shared.begin(lane, warp.asynchrony.store_groups[lane]), {}};
    for_each_chunk(warp, step, lane, map, [&](uint32_t place, BulkStore::Piece piece) {
      shared.begin_read(store.source, place);
      store.targets.push_back(piece);
    });
    count(GlobalAccess(warp, step), Direction::Store, store.targets);
    shared.count(store.targets.size());
    warp.asynchrony.stores.push_back(std::move(store));
  }
}

void commit_stores(Warp& warp, const Step&, Mask lanes) {
  for (unsigned lane : Each{lanes}) ++warp.asynchrony.store_groups[lane];
}

// Completes all but the newest `immediate` committed groups.
void wait_for_stores(Warp& warp, const Step& step, Mask lanes) {
  std::vector<BulkStore>& stores = warp.asynchrony.stores;
  auto is_left = [&](const BulkStore& store) {
    const unsigned lane = store.source.thread % kLanes;
    return !has(lanes, lane) || warp.asynchrony.store_groups[lane] - store.source.group <= step.immediate;
  };
  const auto due = std::stable_partition(stores.begin(), stores.end(), is_left);
  for (auto store = due; store != stores.end(); ++store) {
    GlobalAccess global(warp, *store->source.step);
    AsyncAccess shared(warp, *store->source.step);
    for (size_t chunk = 0; chunk < store->targets.size(); ++chunk) {
      const uint8_t* data = shared.finish_read(store->source, store->source.chunks[chunk]);
      const auto [address, bytes] = store->targets[chunk];
      if (bytes) global.write(store->source.thread % kLanes, address, data, bytes);
    }
  }
  stores.erase(due, stores.end());
}

// A prefetch has no effect here.
void check_prefetches(Warp& warp, const Step& step, Mask lanes) {
  const Addresses addresses = addresses_in(warp[step.in[0]], warp[step.in[1]], step.immediate);
  const Site site{warp, step, Space::Global};
  for (unsigned lane : Each{lanes}) {
    const uint32_t bytes = warp[step.in[kData]][lane];
    if ((addresses[lane] | bytes) % 16) site.misaligned(lane, addresses[lane], bytes);
    if (!warp.launch.gpu.heap.find(addresses[lane], bytes)) site.out_of_bounds(lane, addresses[lane], bytes);
  }
}

Reg shared_address(Instruction& in, unsigned operand) {
  const Location location = locate(in, operand, Space::Shared);
  return derive(in, [](uint32_t a, uint32_t b) { return a + b; }, location.low, in.constant(location.displacement));
}

}  // namespace

void decode_bulk_copy(Instruction& in) {
  in.require_architecture(90);
  if (in.take("commit_group")) return void(in.emit(commit_stores));
  if (in.take("wait_group")) {
    in.take("read");
    return void(in.emit(wait_for_stores).immediate = in.literal(0));
  }
  if (in.take("prefetch")) {
    in.expect("L2");
    in.expect("global");
    const Reg bytes = in.source(1, kU32);
    emit_access(in, check_prefetches, locate(in, 0, Space::Global)).in[kData] = bytes;
    return;
  }
  in.expect("tensor");
  in.take("tile");
  in.expect("global");
  const unsigned rank = in.expect_any({"1d", "2d", "3d", "4d", "5d"})[0] - '0';
  const bool loads = in.expect_any({"mbarrier::complete_tx::bytes", "bulk_group"}) != "bulk_group";
  if (!loads || !in.take("shared::cluster")) in.expect("shared::cta");
  take_cache_hints(in);

  const unsigned tensor = loads ? 1 : 0;
  const Location map = locate(in, tensor, Space::Generic, rank);
  Step::Inputs inputs{map.low, map.high};
  inputs[kBox] = shared_address(in, 1 - tensor);
  inputs[kBarrier] = loads ? shared_address(in, 2) : kSink;
  inputs[kRank] = in.constant(rank);
  for (unsigned axis = 0; axis < rank; ++axis) inputs[kCorner + axis] = in.source(in.operand(tensor).items[axis], kS32);
  Step& step = emit_access(in, loads ? load_boxes : store_boxes, map);
  step.in = inputs;
  step.asynchronous = true;
}

}  // namespace sim
