#include "hooks.h"

Hooks python;

void hexopt_set_hooks(const Hooks* hooks) { python = *hooks; }

bool python_is_running(void) { return python.is_running && python.is_running(); }

bool require_python(void) { return python_is_running() || fail("hexopt needs Python, which is shutting down"); }

void python_release(PythonObject* object) {
  if (object && python_is_running()) python.release(object);
}

Device* default_device(int ordinal) { return require_python() ? python.default_device(ordinal) : NULL; }
