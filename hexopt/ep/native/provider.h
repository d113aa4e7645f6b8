// The execution provider of one session.
#pragma once

#include "ort_abi.h"

bool create_provider(const OrtSessionOptions* options, const OrtLogger* logger, const OrtKernelRegistry* kernels,
                     OrtEp** provider);
void release_provider(OrtEp* provider);
