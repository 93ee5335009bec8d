#pragma once

#include "collectors/base/obstacle.h"

namespace profpack {

// A search found only a process that may be the service, but that it must not take for it.
class PassedOver : public Unavailable {
 public:
  using Unavailable::Unavailable;
};

}  // namespace profpack
