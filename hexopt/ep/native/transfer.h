// Copies between the host and the device, at a session's edges and between its nodes.
#pragma once

#include "ort_abi.h"

// It has no state, so there is one.
extern OrtDataTransferImpl data_transfer;

// MemcpyFromHost and MemcpyToHost. Without them, ONNX Runtime would hand a partition host memory from a CPU node.
bool add_copy_kernels(OrtKernelRegistry* registry);
