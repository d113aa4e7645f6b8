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

// Where a hook puts its result. It does not return it: Ctrl-C can end a hook before its first line, and ctypes then
// returns whatever was on the stack.
typedef void** Answer;

// Mirrored in hexopt/ep/hooks.py. A comment says what a hook answers with, unless that is only whether it succeeded.
typedef struct {
  const char* version;
  const char* interrupted;  // the failure of a hook that gives no answer
  int (*is_running)(void);
  void (*release)(Answer, PythonObject*);
  void (*default_device)(Answer, int ordinal);  // a Device

  // A PythonObject: the session.
  void (*open_session)(Answer, const OrtSessionOptions*, const OrtLogger*, int ordinal, Device**,
                       CUstream* users_stream);
  void (*claim)(Answer, PythonObject* session, const OrtGraph*, OrtEpGraphSupportInfo*);
  void (*compile_partition)(Answer, PythonObject* session, const OrtGraph*, const OrtNode* fused_node);  // a Sequence
  void (*write_log)(Answer, PythonObject* session, const OrtLogger*);
  void (*compile_node)(Answer, const OrtKernelInfo*, const char* device_kind);               // a Sequence
  void (*specialize)(Answer, PythonObject* program, const int64_t* key, size_t key_length);  // a Variant

  void (*infer_outputs)(Answer, OrtShapeInferContext*);
  void (*open_function)(Answer, const OrtKernelInfo*);  // a PythonObject: the function
  void (*run_function)(Answer, PythonObject* function, OrtKernelContext*);
} Hooks;

extern Hooks python;

EXPORT void hexopt_set_hooks(const Hooks* hooks);

// False before the hooks are set, and again once the interpreter begins to shut down. ONNX Runtime releases things
// after that, as late as its static destructors, when the driver too may be gone. Those are left alone.
bool python_is_running(void);

// Calls a hook and gives its answer, which is NULL after a failure. An answer that is still its own address is none.
#define PYTHON(hook, ...)                                       \
  ({                                                            \
    void* answer = &answer;                                     \
    if (python_is_running()) python.hook(&answer, __VA_ARGS__); \
    answer != &answer ? answer : fail_without_answer();         \
  })
void* fail_without_answer(void);

void python_release(PythonObject* object);

// The device for tensors and streams that belong to no session.
Device* default_device(int ordinal);
