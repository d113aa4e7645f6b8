// Errors. A function that can fail returns false or NULL, and leaves the cause in a message of the calling thread.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Marks what ONNX Runtime or hexopt/ep/bridge.py looks up by name.
#define EXPORT __attribute__((visibility("default")))

// Marks a parameter that a callback is given and does not need.
#define UNUSED __attribute__((unused))

// Sets the message and returns false. The arguments may include the previous message.
bool fail(const char* format, ...) __attribute__((format(printf, 1, 2)));

EXPORT const char* hexopt_failure(void);
EXPORT void hexopt_set_failure(const char* message);

// Zeroed host memory, to be given to free().
void* allocate(size_t bytes);
