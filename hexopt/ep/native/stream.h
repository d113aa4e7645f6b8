// ONNX Runtime's view of CUDA streams and events.
//
// The streams are blocking ones: they wait for the NULL stream, and it waits for them. That orders a run after what
// CuPy or PyTorch queued by default, and gives a copy that comes with no stream a safe one to use.
#pragma once

#include "device.h"
#include "ort_abi.h"

// A shared stream is the same CUDA stream as every other shared one of the device.
bool create_stream(Device* device, bool shared, OrtSyncStreamImpl** stream);
