// ONNX Runtime's view of CUDA streams and events.
//
// The bridge's own streams are blocking ones: they wait for the NULL stream, and it waits for them. That orders a run
// after what CuPy or PyTorch queued by default, and gives a copy that comes with no stream a safe one to use.
#pragma once

#include "device.h"
#include "ort_abi.h"

typedef struct Stream Stream;

// A shared stream is the same CUDA stream as every other shared one of the device.
bool create_stream(Device* device, bool shared, OrtSyncStreamImpl** stream);

// A user's stream. Once every borrower has returned it, the bridge no longer touches it.
Stream* borrow_stream(Device* device, CUstream handle);
void return_stream(Stream* stream);

// For ONNX Runtime, which may release it any number of times.
OrtSyncStreamImpl* lend_stream(Stream* stream);

// The memory of a run is reused by the next, so it cannot be part of a user's graph.
bool refuse_capture(const Stream* stream);
