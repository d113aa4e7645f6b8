#include "fault.h"

#include <cstdarg>
#include <cstdio>

namespace sim {
namespace {

constexpr size_t kLongestReport = 2048;

std::string format_list(const char* pattern, va_list arguments) {
  char text[kLongestReport];
  std::vsnprintf(text, sizeof text, pattern, arguments);
  return text;
}

}  // namespace

std::string format(const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  std::string text = format_list(pattern, arguments);
  va_end(arguments);
  return text;
}

void fail(Status status, const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  Fault fault{status, format_list(pattern, arguments)};
  va_end(arguments);
  throw fault;
}

Fault current_fault() {
  try {
    throw;
  } catch (const Fault& fault) {
    return fault;
  } catch (const std::bad_alloc&) {
    return {Status::OutOfMemory, "out of memory on the host that runs the simulator"};
  } catch (const std::exception& error) {
    return {Status::Unknown, error.what()};
  }
}

const char* name_of(Status status) {
  switch (status) {
    case Status::Success:
      return "CUDA_SUCCESS";
    case Status::InvalidValue:
      return "CUDA_ERROR_INVALID_VALUE";
    case Status::OutOfMemory:
      return "CUDA_ERROR_OUT_OF_MEMORY";
    case Status::NotInitialized:
      return "CUDA_ERROR_NOT_INITIALIZED";
    case Status::InvalidDevice:
      return "CUDA_ERROR_INVALID_DEVICE";
    case Status::InvalidContext:
      return "CUDA_ERROR_INVALID_CONTEXT";
    case Status::InvalidPtx:
      return "CUDA_ERROR_INVALID_PTX";
    case Status::InvalidHandle:
      return "CUDA_ERROR_INVALID_HANDLE";
    case Status::IllegalState:
      return "CUDA_ERROR_ILLEGAL_STATE";
    case Status::NotReady:
      return "CUDA_ERROR_NOT_READY";
    case Status::NotFound:
      return "CUDA_ERROR_NOT_FOUND";
    case Status::IllegalAddress:
      return "CUDA_ERROR_ILLEGAL_ADDRESS";
    case Status::LaunchTimeout:
      return "CUDA_ERROR_LAUNCH_TIMEOUT";
    case Status::MisalignedAddress:
      return "CUDA_ERROR_MISALIGNED_ADDRESS";
    case Status::LaunchFailed:
      return "CUDA_ERROR_LAUNCH_FAILED";
    case Status::NotSupported:
      return "CUDA_ERROR_NOT_SUPPORTED";
    case Status::CaptureUnsupported:
      return "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED";
    case Status::CaptureInvalidated:
      return "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED";
    case Status::CaptureImplicit:
      return "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT";
    case Status::CaptureWrongThread:
      return "CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD";
    case Status::Unknown:
      return "CUDA_ERROR_UNKNOWN";
  }
  return nullptr;
}

}  // namespace sim
