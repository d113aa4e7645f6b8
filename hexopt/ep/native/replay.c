#include "replay.h"

#include <stdlib.h>
#include <string.h>

#include "hooks.h"
#include "launch.h"
#include "plan_cache.h"
#include "premises.h"

struct Replayer {
  const Sequence* sequence;
  PlanCache plans[];  // for each domain
};

// What one run has in a slot, beside its tensor.
typedef struct {
  bool is_scratch;
  int64_t* numbers;  // its elements, once they have been read back
} Held;

typedef struct {
  const Sequence* sequence;
  OrtKernelContext* context;
  Queue queue;
  Tensor* tensors;  // by slot
  Held* held;
  CachedPlan** plans;  // kept to the end, since the shapes of their outputs lie in them
} Run;

Replayer* replayer_create(const Sequence* sequence) {
  if (!sequence) return NULL;
  Replayer* replayer = allocate(sizeof *replayer + sequence->domain_count * sizeof(PlanCache));
  if (!replayer) {
    python_release(sequence->owner);
    return NULL;
  }
  replayer->sequence = sequence;
  for (size_t i = 0; i < sequence->domain_count; i++) plan_cache_init(&replayer->plans[i]);
  return replayer;
}

void replayer_destroy(Replayer* replayer) {
  for (size_t i = 0; i < replayer->sequence->domain_count; i++) plan_cache_clear(&replayer->plans[i]);
  python_release(replayer->sequence->owner);
  free(replayer);
}

static size_t length_of(const Tensor* tensor) {
  size_t length = 1;
  for (size_t axis = 0; axis < tensor->rank; axis++) length *= (size_t)tensor->dims[axis];
  return length;
}

// All of a tensor but where it is.
static bool describe(const Slot* slot, const int64_t* dims, size_t rank, Tensor* tensor) {
  size_t bits = slot->bits;
  bool is_huge = false;
  for (size_t axis = 0; axis < rank; axis++) is_huge |= __builtin_mul_overflow(bits, dims[axis], &bits);
  *tensor = (Tensor){.dims = dims, .rank = rank, .bytes = bits / 8 + (bits % 8 != 0)};
  return !is_huge || length_of(tensor) == 0 || fail("a tensor is too large for any device; check the inputs");
}

static bool begin(Run* run) {
  const Sequence* sequence = run->sequence;
  size_t slot_count = sequence->slot_count;
  run->tensors = allocate(slot_count * (sizeof(Tensor) + sizeof(Held)) + sequence->domain_count * sizeof *run->plans);
  if (!run->tensors) return false;
  run->held = (Held*)(run->tensors + slot_count);
  run->plans = (CachedPlan**)(run->held + slot_count);
  for (size_t i = 0; i < slot_count; i++) {
    const Slot* slot = &sequence->slots[i];
    Tensor* tensor = &run->tensors[i];
    if (i < sequence->input_count && !view_input(run->context, i, tensor)) return false;
    if (!slot->weight) continue;
    if (!describe(slot, slot->dims, slot->rank, tensor)) return false;
    tensor->data = on_device(slot->weight);
  }
  return !sequence->premises || check_premises(sequence->premises, run->tensors, sequence->input_count);
}

// An integer keeps its value, and a float its bits. The host is little-endian.
static int64_t widened(const Slot* slot, const char* element) {
  uint64_t word = 0;
  memcpy(&word, element, slot->bits / 8);
  size_t spare_bits = 64 - slot->bits;
  return slot->is_signed ? (int64_t)(word << spare_bits) >> spare_bits : (int64_t)word;
}

// This is a barrier: it waits for the kernels that compute the tensor. A run reads no tensor twice.
static bool read_numbers(Run* run, size_t place) {
  const Slot* slot = &run->sequence->slots[place];
  Held* held = &run->held[place];
  const Tensor* tensor = &run->tensors[place];
  size_t length = length_of(tensor), width = slot->bits / 8;
  if (held->numbers || length == 0) return true;
  if (tensor->bytes != length * width) return fail("an input that holds sizes is not of its declared type");
  if (!(held->numbers = allocate(length * sizeof *held->numbers))) return false;
  if (tensor->data.on_host) {
    memcpy(held->numbers, (const void*)tensor->data.address, tensor->bytes);
  } else if (!read_back(&run->queue, held->numbers, tensor->data.address, tensor->bytes)) {
    return false;
  }
  // In place, and so from the end.
  for (size_t i = length; i-- > 0;) held->numbers[i] = widened(slot, (const char*)held->numbers + i * width);
  return true;
}

static bool is_value_input(const Program* program, size_t position) {
  for (size_t i = 0; i < program->value_input_count; i++) {
    if (program->value_inputs[i] == position) return true;
  }
  return false;
}

static bool make_key(Run* run, const Domain* domain, Key* key) {
  for (size_t i = 0; i < domain->input_count; i++) {
    const Tensor* input = &run->tensors[domain->slots[i]];
    key->length += 1 + input->rank;
    if (!is_value_input(domain->program, i)) continue;
    if (!read_numbers(run, domain->slots[i])) return false;
    key->length += length_of(input);
  }
  int64_t* next = key->words = allocate(key->length * sizeof(int64_t));
  for (size_t i = 0; next && i < domain->input_count; i++) {
    const Tensor* input = &run->tensors[domain->slots[i]];
    *next++ = (int64_t)input->rank;
    for (size_t axis = 0; axis < input->rank; axis++) *next++ = input->dims[axis];
    size_t length = is_value_input(domain->program, i) ? length_of(input) : 0;
    for (size_t at = 0; at < length; at++) *next++ = run->held[domain->slots[i]].numbers[at];
  }
  return next != NULL;
}

// The tensor already has its size.
static bool place_in_scratch(Run* run, size_t place) {
  Tensor* tensor = &run->tensors[place];
  return run->held[place].is_scratch = take_scratch(&run->queue, tensor->bytes, &tensor->data.address);
}

static void drop_scratch(Run* run, size_t place) {
  if (!run->held[place].is_scratch) return;
  give_back_scratch(&run->queue, run->tensors[place].data.address);
  run->held[place].is_scratch = false;
  run->tensors[place].data.address = 0;
}

// An output of the partition is ONNX Runtime's. What only passes between domains is scratch memory.
static bool make_result(Run* run, size_t place, const Shape* shape) {
  const Sequence* sequence = run->sequence;
  Tensor* tensor = &run->tensors[place];
  if (place < sequence->input_count + sequence->output_count) {
    return make_output(run->context, place - sequence->input_count, shape->dims, shape->rank, tensor);
  }
  return describe(&sequence->slots[place], shape->dims, shape->rank, tensor) && place_in_scratch(run, place);
}

static bool overlap(const Tensor* a, const Tensor* b) {
  return a->data.address < b->data.address + b->bytes && b->data.address < a->data.address + a->bytes &&
         !a->data.on_host && !b->data.on_host;
}

static uint64_t digest_of_addresses(const Tensor* tensors, size_t count) {
  uint64_t digest = 1;
  for (size_t i = 0; i < count; i++) {
    digest = digest * 0x9E3779B97F4A7C15 + (tensors[i].data.address ^ tensors[i].bytes << 32);
  }
  return digest;
}

// A user may bind an output to an input's memory, to update a state in place. The kernels then read a copy of the
// input.
static bool save_overwritten_inputs(Run* run, size_t number) {
  const Sequence* sequence = run->sequence;
  const Domain* domain = &sequence->domains[number];
  uint64_t digest = digest_of_addresses(run->tensors, sequence->input_count + sequence->output_count);
  if (run->plans[number]->last_apart == digest) return true;
  const size_t* results = domain->slots + domain->input_count;
  bool are_apart = true;
  for (size_t input = 0; input < sequence->input_count; input++) {
    Tensor* tensor = &run->tensors[input];
    size_t i = 0;
    while (i < domain->output_count && !overlap(tensor, &run->tensors[results[i]])) i++;
    if (i == domain->output_count || sequence->slots[input].last_reader < number) continue;
    are_apart = false;
    Location bound = tensor->data;
    if (!place_in_scratch(run, input) || !queue_copy(&run->queue, tensor->data, bound, tensor->bytes)) return false;
  }
  if (are_apart) run->plans[number]->last_apart = digest;
  return true;
}

static bool run_domain(Run* run, size_t number, PlanCache* plans) {
  const Domain* domain = &run->sequence->domains[number];
  Key key = {0};
  if (make_key(run, domain, &key)) run->plans[number] = plan_acquire(plans, domain->program, key);
  free(key.words);
  if (!run->plans[number]) return false;

  const Plan* plan = run->plans[number]->plan;
  size_t count = domain->input_count + domain->output_count;
  for (size_t i = 0; i < domain->output_count; i++) {
    if (!make_result(run, domain->slots[domain->input_count + i], &plan->output_shapes[i])) return false;
  }
  if (!save_overwritten_inputs(run, number)) return false;
  Tensor tensors[count];
  for (size_t i = 0; i < count; i++) tensors[i] = run->tensors[domain->slots[i]];
  Operands operands = {domain->input_count, domain->output_count, tensors, tensors + domain->input_count};
  if (!launch_plan(&run->queue, run->plans[number], operands)) return false;
  for (const size_t* place = domain->slots; place < domain->slots + count; place++) {
    if (run->sequence->slots[*place].last_reader <= number) drop_scratch(run, *place);
  }
  return true;
}

static void end(Run* run) {
  for (size_t i = 0; run->held && i < run->sequence->slot_count; i++) {
    drop_scratch(run, i);
    free(run->held[i].numbers);
  }
  for (size_t i = 0; run->held && i < run->sequence->domain_count; i++) {
    if (run->plans[i]) plan_release(run->plans[i]);
  }
  free(run->tensors);
}

bool replay(Replayer* replayer, OrtKernelContext* context) {
  Run run = {.sequence = replayer->sequence, .context = context};
  bool succeeded = queue_open(&run.queue, run.sequence->device, context) && begin(&run);
  for (size_t i = 0; succeeded && i < run.sequence->domain_count; i++) {
    succeeded = run_domain(&run, i, &replayer->plans[i]);
  }
  end(&run);
  return queue_close(&run.queue, succeeded);
}
