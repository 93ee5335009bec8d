// Expands files, folders and s3:// prefixes into a list of bundles.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/analysis/input.h"
#include "agent/bundle/times.h"

namespace profpack {

inline constexpr std::size_t kMostBundles = 25'000;

struct Selector {
  std::optional<Moment> since;
  std::optional<Moment> until;
  std::map<std::string, std::string> tags;

  // Whether a bundle that started then is in the range.
  [[nodiscard]] bool spans(Moment start) const {
    return start >= since.value_or(start) && (!until || start < *until);
  }
  [[nodiscard]] bool admits(const manifest::Manifest& manifest) const;
};

struct ListedBundle {
  std::string name;
  std::optional<Moment> time;  // as far as it is known without reading
  bool is_found = false;       // in a folder or under a prefix, and not named itself
  std::function<Input()> read;
  bool is_stream = false;
};

// Each place is a file, a folder or an s3:// prefix. Throws std::runtime_error.
std::vector<ListedBundle> list_bundles(const std::vector<std::string>& places,
                                       const Selector& selector);

}  // namespace profpack
