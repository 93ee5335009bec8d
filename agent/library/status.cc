#include "agent/library/status.h"

#include <cstdarg>
#include <cstdio>
#include <utility>

namespace profpack::library {
namespace {

constinit thread_local ErrorText last_error{};

}  // namespace

Status fail(Status status, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(last_error.data(), last_error.size(), format, arguments);
  va_end(arguments);
  return status;
}

Status out_of_memory() { return fail(PROFPACK_FAILED, "out of memory"); }

Status null_argument(const char* function) {
  return fail(PROFPACK_BAD_INPUT, "%s: an argument is NULL that must not be", function);
}

bool FirstFailure::note(Status status) {
  if (status != PROFPACK_OK && status_ == PROFPACK_OK) {
    status_ = status;
    text_ = last_error;
  }
  return status == PROFPACK_OK;
}

Status FirstFailure::take() {
  if (status_ != PROFPACK_OK) last_error = text_;
  return std::exchange(status_, PROFPACK_OK);
}

}  // namespace profpack::library

const char* profpack_last_error() { return profpack::library::last_error.data(); }
