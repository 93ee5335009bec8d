// Which bundles a folder keeps. A name proves nothing, so each bundle carries a mark in its gzip
// header that says whose it is and why it was taken.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "clock.h"

namespace profpack {

struct Retention {
  std::optional<std::uint64_t> keep;
  std::optional<Duration> max_age;
  std::optional<std::uint64_t> max_bytes;

  [[nodiscard]] bool has_limit() const { return keep || max_age || max_bytes; }
};

// `upload_key` stands for the place that it is to be sent to, if there is one.
std::string retention_mark(std::string_view target_key, std::string_view cause_kind,
                           std::string_view upload_key = "");

// If the bundle was waiting for its upload, a hidden receipt beside it now says that it is stored.
void note_as_sent(const std::filesystem::path& bundle);

struct UnsentBundle {
  std::filesystem::path path;
  std::string upload_key;
};

// That target's, newest first. Also clears the receipts of bundles that have gone.
std::vector<UnsentBundle> unsent_bundles(const std::filesystem::path& folder,
                                         std::string_view target_key);

struct Pruned {
  std::size_t removed = 0;
  std::string
      trouble;  // empty unless a limit could not be met, or cost a bundle that was not uploaded
};

// Removes that target's bundles beside `newest` until the limits hold, but never `newest` itself.
// Those of another process that runs under `process_name` are another instance's, and stay.
Pruned prune(const std::filesystem::path& newest, std::string_view target_key,
             std::string_view process_name, const Retention& limits);

}  // namespace profpack
