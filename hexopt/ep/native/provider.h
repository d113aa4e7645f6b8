// The execution provider of one session.
#pragma once

#include "ort_abi.h"

bool create_provider(const OrtSessionOptions* options, const OrtLogger* logger, int ordinal,
                     const OrtKernelRegistry* kernels, OrtEp** provider);
void release_provider(OrtEp* provider);

// Tells the log of the session that a kernel belongs to which nodes stayed behind, unless it has been told.
bool log_placement(const OrtKernelInfo* info);
