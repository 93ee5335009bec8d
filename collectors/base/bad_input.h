#pragma once

#include <stdexcept>

namespace profpack {

// The user asked for something that makes no sense. The message names the cause and the cure.
class BadInput : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace profpack
