#pragma once

#include "collectors/region/region_layout.h"

namespace profpack {

struct InjectSettings {
  bool despite_seccomp = false;
  bool stays = false;
  region::Rates rates;  // for a probe that is not sampling yet
};

}  // namespace profpack
