// If, Loop and Scan as nodes of the provider, so that what they carry stays in device memory.
#pragma once

#include "ort_abi.h"

bool add_control_flow_kernels(OrtKernelRegistry* registry);
