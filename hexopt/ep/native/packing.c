#include "packing.h"

#include <stdlib.h>
#include <string.h>

#include "failure.h"

enum { ALIGNMENT = 128, MOST_ROUNDS = 16, SLACK = 32 };

// While all the temporaries together stay below this, no offset can overflow.
static const size_t MOST_BYTES = SIZE_MAX / 4;
static const size_t UNPLACED = SIZE_MAX;

typedef struct {
  size_t bytes, position;
  Number weight;  // for the order that a search starts from
} Item;

typedef struct {
  size_t start, end;
} Span;

typedef struct {
  const Temporary* temporaries;
  size_t count;
  Item *order, *spare;
  Span *spans, *taken;  // of each temporary, with its padding; and room for those of one temporary's rivals
} Packing;

static size_t padded(size_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

static bool measure(Packing* packing, const Number* registers) {
  size_t total = 0;
  for (size_t i = 0; i < packing->count; i++) {
    Number length = registers[packing->temporaries[i].length];
    Number bytes = 0 <= length && length <= MOST_BYTES ? (length * packing->temporaries[i].bits + 7) / 8 : MOST_BYTES;
    if (total + bytes >= MOST_BYTES) return fail("the size of the scratch memory overflows; use smaller inputs");
    packing->order[i] = (Item){(size_t)bytes, i, bytes};
    total += padded((size_t)bytes);
  }
  return true;
}

// The bytes in use rise only when a temporary is first written, and then the earlier of its rivals are live.
static size_t peak(const Packing* packing) {
  size_t most = 0;
  for (size_t i = 0; i < packing->count; i++) {
    const Temporary* temporary = &packing->temporaries[i];
    size_t live = padded(packing->order[i].bytes);
    for (size_t k = 0; k < temporary->rival_count; k++) {
      if (temporary->rivals[k] < i) live += padded(packing->order[temporary->rivals[k]].bytes);
    }
    if (live > most) most = live;
  }
  return most;
}

static int heaviest_first(const void* left, const void* right) {
  const Item *a = left, *b = right;
  if (a->weight != b->weight) return a->weight > b->weight ? -1 : 1;
  return a->position < b->position ? -1 : a->position > b->position;
}

static size_t lowest_gap(const Packing* packing, const Temporary* temporary, size_t bytes) {
  Span* taken = packing->taken;
  size_t count = 0;
  for (size_t k = 0; k < temporary->rival_count; k++) {
    Span span = packing->spans[temporary->rivals[k]];
    if (span.start == UNPLACED) continue;
    size_t slot = count++;
    for (; slot > 0 && taken[slot - 1].start > span.start; slot--) taken[slot] = taken[slot - 1];
    taken[slot] = span;
  }
  size_t offset = 0;
  for (size_t k = 0; k < count && offset + bytes > taken[k].start; k++) {
    if (taken[k].end > offset) offset = taken[k].end;
  }
  return offset;
}

// Returns the size of the pool.
static size_t place(Packing* packing) {
  size_t top = 0;
  for (size_t i = 0; i < packing->count; i++) packing->spans[i].start = UNPLACED;
  for (const Item* item = packing->order; item < packing->order + packing->count; item++) {
    size_t offset = lowest_gap(packing, &packing->temporaries[item->position], padded(item->bytes));
    packing->spans[item->position] = (Span){offset, offset + padded(item->bytes)};
    if (offset + item->bytes > top) top = offset + item->bytes;
  }
  return top;
}

static void promote_above(Packing* packing, size_t limit) {
  size_t above = 0, below = 0;
  for (size_t i = 0; i < packing->count; i++) {
    Item item = packing->order[i];
    if (packing->spans[item.position].start + item.bytes > limit) {
      packing->order[above++] = item;
    } else {
      packing->spare[below++] = item;
    }
  }
  memcpy(packing->order + above, packing->spare, below * sizeof(Item));
}

static void weigh_by_rivals(Packing* packing) {
  for (Item* item = packing->order; item < packing->order + packing->count; item++) {
    item->weight *= packing->temporaries[item->position].rival_count;
  }
}

static size_t search(Packing* packing, size_t* offsets) {
  size_t least = peak(packing), enough = least + least / SLACK, best = SIZE_MAX;
  for (int round = 0; round < 2 * MOST_ROUNDS && best > enough; round++) {
    if (round == MOST_ROUNDS) weigh_by_rivals(packing);
    if (round % MOST_ROUNDS == 0) qsort(packing->order, packing->count, sizeof(Item), heaviest_first);
    size_t top = place(packing);
    if (top < best) {
      best = top;
      for (size_t i = 0; i < packing->count; i++) offsets[i] = packing->spans[i].start;
    }
    promote_above(packing, enough);
  }
  return best;
}

bool pack(const Temporary* temporaries, size_t count, const Number* registers, size_t* offsets, size_t* pool_bytes) {
  Packing packing = {.temporaries = temporaries, .count = count};
  bool succeeded = (packing.order = allocate(2 * count * sizeof(Item))) &&
                   (packing.spans = allocate(2 * count * sizeof(Span))) && measure(&packing, registers);
  if (succeeded) {
    packing.spare = packing.order + count;
    packing.taken = packing.spans + count;
    *pool_bytes = search(&packing, offsets);
  }
  free(packing.order);
  free(packing.spans);
  return succeeded;
}
