// How anything in the simulator fails: a driver status and a report, thrown up to the entry point.
#pragma once

#include <string>

namespace sim {

// The values of CUresult.
enum class Status : int {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  NotInitialized = 3,
  InvalidDevice = 101,
  InvalidContext = 201,
  InvalidPtx = 218,
  InvalidHandle = 400,
  IllegalState = 401,
  NotFound = 500,
  NotReady = 600,
  IllegalAddress = 700,
  LaunchTimeout = 702,
  MisalignedAddress = 716,
  LaunchFailed = 719,
  NotSupported = 801,
  CaptureUnsupported = 900,
  CaptureInvalidated = 901,
  CaptureImplicit = 906,
  CaptureWrongThread = 908,
  Unknown = 999,
};

struct Fault {
  Status status;
  std::string report;
};

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);
[[noreturn, gnu::cold, gnu::format(printf, 2, 3)]] void fail(Status status, const char* pattern, ...);

// To be called in a handler: the exception, whatever its type.
Fault current_fault();

// The enumerator's name in cuda.h, or null for a value that the simulator never returns.
const char* name_of(Status status);

}  // namespace sim
