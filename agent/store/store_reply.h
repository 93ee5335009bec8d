// The XML that object stores answer with.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace profpack {

// Each is a short, plain word that is safe to quote, or else empty.
struct ErrorReply {
  explicit ErrorReply(std::string_view xml);

  std::string code;
  std::string region;
};

// One page of ListObjectsV2.
struct ListReply {
  // Throws std::runtime_error unless it is a whole one.
  explicit ListReply(std::string_view xml);

  std::vector<std::string> keys;
  bool is_truncated = false;
  std::string next_token;
};

}  // namespace profpack
