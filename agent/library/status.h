// Failures: a status to return, and its text for profpack_last_error.
#pragma once

#include <profpack/c_api.h>

#include <array>

namespace profpack::library {

using Status = profpack_status;
using ErrorText = std::array<char, 1024>;

// Sets this thread's text, and returns the status. "%m" stands for `errno`.
[[gnu::format(printf, 2, 3)]] Status fail(Status status, const char* format, ...);

Status out_of_memory();
Status null_argument(const char* function);

// Keeps the first failure of work that continues after errors.
class FirstFailure {
 public:
  // Returns whether that step succeeded.
  bool note(Status status);

  // Makes that failure this thread's last error, and clears it.
  Status take();

 private:
  Status status_ = PROFPACK_OK;
  ErrorText text_{};
};

}  // namespace profpack::library
