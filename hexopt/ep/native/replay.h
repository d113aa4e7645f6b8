// Runs a partition. For each domain: reads back the sizes that it needs, finds its plan, and launches its kernels.
#pragma once

#include "ort_abi.h"
#include "sequence.h"

typedef struct Replayer Replayer;

// Takes over the sequence, even if it fails. The sequence may be NULL, after a failure.
Replayer* replayer_create(const Sequence* sequence);
void replayer_destroy(Replayer* replayer);

// Queues one run on the context's stream. Any number of threads may do so at once.
bool replay(Replayer* replayer, OrtKernelContext* context);
