#include "packing.h"

#include "lanewise.h"

namespace sim {

void pack(Instruction& in, Words words, const std::vector<Reg>& elements, Type type) {
  for (unsigned index = 0; index < elements.size(); ++index) {
    const Reg word = words[index * type.bits / 32];
    const unsigned shift = index * type.bits % 32;
    if (shift == 0) {
      in.move(word, elements[index], kB32);
    } else {
      assign(
          in, word,
          [](uint32_t below, uint32_t element, uint32_t at) { return (below & ~(~0u << at)) | element << at; }, word,
          elements[index], in.constant(shift));
    }
  }
}

void unpack(Instruction& in, const std::vector<Reg>& elements, Words words, Type type) {
  for (unsigned index = 0; index < elements.size(); ++index) {
    const Reg word = words[index * type.bits / 32];
    if (type.bits == 32) {
      in.move(elements[index], word, kB32);
      continue;
    }
    const Type integer{type.kind == Type::Signed ? Type::Signed : Type::Unsigned, type.bits};
    with_type<int8_t, uint8_t, int16_t, uint16_t>(in, integer, [&](auto zero) {
      using T = decltype(zero);
      assign(
          in, elements[index], [](uint32_t whole, uint32_t at) { return T(whole >> at); }, word,
          in.constant(index * type.bits % 32));
    });
  }
}

}  // namespace sim
