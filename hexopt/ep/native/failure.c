#include "failure.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// ONNX Runtime cuts a longer message, wherever that falls.
enum { MESSAGE_BYTES = 4096 };

static _Thread_local char current[MESSAGE_BYTES];

static bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

bool fail(const char* format, ...) {
  char message[MESSAGE_BYTES + 1];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);

  // A long message is cut between UTF-8 characters, or Python could not decode it.
  size_t length = strnlen(message, MESSAGE_BYTES - 1);
  while (length > 0 && continues_character(message[length])) length--;
  memcpy(current, message, length);
  current[length] = '\0';
  return false;
}

const char* hexopt_failure(void) { return current; }

void hexopt_set_failure(const char* message) { fail("%s", message); }

void* allocate(size_t bytes) {
  void* memory = calloc(1, bytes ? bytes : 1);
  if (!memory) fail("out of host memory: cannot allocate %zu bytes", bytes);
  return memory;
}
