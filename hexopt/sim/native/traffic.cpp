#include "traffic.h"

#include <algorithm>

namespace sim {
namespace {

constexpr unsigned kBanks = 32;
constexpr unsigned kBankBytes = 4;

// A set of up to one value a lane. Lanes mostly rise or repeat, and then need no search.
class DistinctValues {
 public:
  bool insert(uint64_t value) {
    if (size_ > 0 && value <= largest_)
      for (unsigned index = size_; index-- > 0;)
        if (values_[index] == value) return false;
    largest_ = std::max(largest_, value);
    values_[size_++] = value;
    return true;
  }
  unsigned size() const { return size_; }

 private:
  Lanes<uint64_t> values_;
  uint64_t largest_ = 0;
  unsigned size_ = 0;
};

// A phase takes one wavefront for each distinct word in its busiest bank. Accesses are aligned, so two of one size
// share all their banks or none, and the first bank stands for the rest.
unsigned wavefronts_of_phase(const Addresses& addresses, Mask lanes) {
  Lanes<uint32_t> first_word;
  Mask banks_used = 0;
  bool conflict = false;
  for (unsigned lane : Each{lanes}) {
    uint32_t word = addresses[lane] / kBankBytes, bank = word % kBanks;
    conflict |= has(banks_used, bank) && first_word[bank] != word;
    first_word[bank] = word;
    banks_used |= bit(bank);
  }
  if (!conflict) return 1;

  DistinctValues words;
  std::array<unsigned, kBanks> depth{};
  for (unsigned lane : Each{lanes}) {
    uint32_t word = addresses[lane] / kBankBytes;
    depth[word % kBanks] += words.insert(word);
  }
  return *std::max_element(depth.begin(), depth.end());
}

bool partners_agree(const Addresses& addresses, Mask lanes, unsigned partner_bit) {
  for (unsigned lane : Each{lanes})
    if (has(lanes, lane ^ partner_bit) && addresses[lane] != addresses[lane ^ partner_bit]) return false;
  return true;
}

}  // namespace

Counters Counters::operator-(const Counters& earlier) const {
  return {launches - earlier.launches,
          instructions - earlier.instructions,
          global_load_sectors - earlier.global_load_sectors,
          global_store_sectors - earlier.global_store_sectors,
          shared_wavefronts - earlier.shared_wavefronts,
          bank_conflicts - earlier.bank_conflicts};
}

unsigned count_sectors(const Addresses& addresses, Mask lanes) {
  DistinctValues sectors;
  for (unsigned lane : Each{lanes}) sectors.insert(addresses[lane] / kSectorBytes);
  return sectors.size();
}

// A phase moves 128 bytes: a whole warp of 32-bit accesses, half a warp of 64-bit ones, a quarter of 128-bit ones.
// Two phases of a load merge when every lane reads what its neighbour, or its neighbour but one, reads.
void count_wavefronts(Counters& counters, const Addresses& addresses, Mask lanes, unsigned size, bool broadcasts) {
  unsigned width = kBanks * kBankBytes / std::max(size, kBankBytes);
  if (width < kLanes && broadcasts && (partners_agree(addresses, lanes, 1) || partners_agree(addresses, lanes, 2)))
    width *= 2;
  for (unsigned first = 0; first < kLanes; first += width) {
    if (Mask phase = lanes & first_lanes(width) << first) {
      unsigned wavefronts = wavefronts_of_phase(addresses, phase);
      counters.shared_wavefronts += wavefronts;
      counters.bank_conflicts += wavefronts - 1;
    }
  }
}

}  // namespace sim
