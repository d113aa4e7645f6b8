#include "replay.h"

#include <stdlib.h>
#include <string.h>

#include "hooks.h"
#include "launch.h"
#include "plan_cache.h"

struct Replayer {
  const Sequence* sequence;
  PlanCache plans[];  // for each domain
};

// What one run has in a slot.
typedef struct {
  Tensor tensor;
  bool is_scratch;
  int64_t* numbers;  // its elements, once they have been read back
} Held;

typedef struct {
  const Sequence* sequence;
  OrtKernelContext* context;
  Queue queue;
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
  run->held = allocate(sequence->slot_count * sizeof *run->held + sequence->domain_count * sizeof *run->plans);
  if (!run->held) return false;
  run->plans = (CachedPlan**)(run->held + sequence->slot_count);
  for (size_t i = 0; i < sequence->slot_count; i++) {
    const Slot* slot = &sequence->slots[i];
    Tensor* tensor = &run->held[i].tensor;
    if (i < sequence->input_count && !view_input(run->context, i, tensor)) return false;
    if (!slot->weight) continue;
    if (!describe(slot, slot->dims, slot->rank, tensor)) return false;
    tensor->data = on_device(slot->weight);
  }
  return true;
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
  const Tensor* tensor = &held->tensor;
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
    const Tensor* input = &run->held[domain->slots[i]].tensor;
    key->length += 1 + input->rank;
    if (!is_value_input(domain->program, i)) continue;
    if (!read_numbers(run, domain->slots[i])) return false;
    key->length += length_of(input);
  }
  int64_t* next = key->words = allocate(key->length * sizeof(int64_t));
  for (size_t i = 0; next && i < domain->input_count; i++) {
    const Held* input = &run->held[domain->slots[i]];
    *next++ = (int64_t)input->tensor.rank;
    for (size_t axis = 0; axis < input->tensor.rank; axis++) *next++ = input->tensor.dims[axis];
    size_t length = is_value_input(domain->program, i) ? length_of(&input->tensor) : 0;
    for (size_t at = 0; at < length; at++) *next++ = input->numbers[at];
  }
  return next != NULL;
}

// An output of the partition is ONNX Runtime's. What only passes between domains is scratch memory.
static bool make_result(Run* run, size_t place, const Shape* shape) {
  const Sequence* sequence = run->sequence;
  Held* held = &run->held[place];
  if (place < sequence->input_count + sequence->output_count) {
    return make_output(run->context, place - sequence->input_count, shape->dims, shape->rank, &held->tensor);
  }
  held->is_scratch = describe(&sequence->slots[place], shape->dims, shape->rank, &held->tensor) &&
                     take_scratch(&run->queue, held->tensor.bytes, &held->tensor.data.address);
  return held->is_scratch;
}

static void drop_scratch(Run* run, Held* held) {
  if (!held->is_scratch) return;
  give_back_scratch(&run->queue, held->tensor.data.address);
  held->is_scratch = false;
  held->tensor.data.address = 0;
}

static bool run_domain(Run* run, size_t number, PlanCache* plans) {
  const Domain* domain = &run->sequence->domains[number];
  Key key = {0};
  if (make_key(run, domain, &key)) run->plans[number] = plan_acquire(plans, domain->program, key);
  free(key.words);
  if (!run->plans[number]) return false;

  const Plan* plan = run->plans[number]->plan;
  size_t count = domain->input_count + domain->output_count;
  Tensor tensors[count];
  for (size_t i = 0; i < count; i++) {
    size_t place = domain->slots[i];
    if (i >= domain->input_count && !make_result(run, place, &plan->output_shapes[i - domain->input_count])) {
      return false;
    }
    tensors[i] = run->held[place].tensor;
  }
  Operands operands = {domain->input_count, domain->output_count, tensors, tensors + domain->input_count};
  if (!launch_plan(&run->queue, run->plans[number], operands)) return false;
  for (const size_t* place = domain->slots; place < domain->slots + count; place++) {
    if (run->sequence->slots[*place].last_reader <= number) drop_scratch(run, &run->held[*place]);
  }
  return true;
}

static void end(Run* run) {
  for (size_t i = 0; run->held && i < run->sequence->slot_count; i++) {
    drop_scratch(run, &run->held[i]);
    free(run->held[i].numbers);
  }
  for (size_t i = 0; run->held && i < run->sequence->domain_count; i++) {
    if (run->plans[i]) plan_release(run->plans[i]);
  }
  free(run->held);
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
