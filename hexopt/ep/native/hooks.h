// What the bridge asks of Python. No lock is held during a call, since each one waits for the interpreter's.
#pragma once

#include "device.h"
#include "ort_abi.h"
#include "sequence.h"
#include "variant.h"

// A reference to a Python object, to be given to python_release.
typedef struct PythonObject PythonObject;

// A program, ready to be planned. Mirrored in hexopt/ep/replay.py.
struct Program {
  PythonObject* owner;  // keeps everything here alive
  Device* device;
  size_t value_input_count;
  const size_t* value_inputs;  // the positions of the inputs whose values belong to the plan's key
};

// Mirrored in hexopt/ep/hooks.py. A hook that fails sets the thread's failure.
typedef struct {
  const char* version;
  int (*is_running)(void);
  void (*release)(PythonObject*);
  Device* (*default_device)(int ordinal);

  PythonObject* (*open_session)(const OrtSessionOptions*, const OrtLogger*, int ordinal, Device**,
                                CUstream* users_stream);
  bool (*claim)(PythonObject* session, const OrtGraph*, OrtEpGraphSupportInfo*);
  const Sequence* (*compile_partition)(PythonObject* session, const OrtGraph*, const OrtNode* fused_node);
  bool (*write_log)(PythonObject* session, const OrtLogger*);
  const Sequence* (*compile_node)(const OrtKernelInfo*, const char* device_kind);
  const Variant* (*specialize)(PythonObject* program, const int64_t* key, size_t key_length);

  bool (*infer_outputs)(OrtShapeInferContext*);
  PythonObject* (*open_function)(const OrtKernelInfo*);
  bool (*run_function)(PythonObject* function, OrtKernelContext*);
} Hooks;

extern Hooks python;

EXPORT void hexopt_set_hooks(const Hooks* hooks);

// False before the hooks are set, and again once the interpreter begins to shut down. ONNX Runtime releases things
// after that, as late as its static destructors, when the driver too may be gone. Those are left alone.
bool python_is_running(void);

// Succeeds if hooks may be called.
bool require_python(void);

void python_release(PythonObject* object);

// The device for tensors and streams that belong to no session.
Device* default_device(int ordinal);
