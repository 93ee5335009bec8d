#pragma once

#include <string>
#include <string_view>

#include "agent/formats/read_limits.h"

namespace profpack {

// The comment goes into the header, where it can be read without unpacking anything.
std::string gzip(std::string_view bytes, std::string comment = {});

bool is_gzip(std::string_view bytes);

struct Gunzipped {
  std::string bytes;  // all that came before any damage
  bool is_whole = false;
};

// Throws TooLarge before it allocates the result.
Gunzipped gunzip(std::string_view packed, Quota& bytes);

}  // namespace profpack
