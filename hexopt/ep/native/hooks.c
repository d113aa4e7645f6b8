#include "hooks.h"

Hooks python;

void hexopt_set_hooks(const Hooks* hooks) { python = *hooks; }

bool python_is_running(void) { return python.is_running && python.is_running(); }

void* fail_without_answer(void) {
  fail("%s", python_is_running() ? python.interrupted : "hexopt needs Python, which is shutting down");
  return NULL;
}

void python_release(PythonObject* object) {
  if (object && python_is_running()) PYTHON(release, object);
}

Device* default_device(int ordinal) { return PYTHON(default_device, ordinal); }
