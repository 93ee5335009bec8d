// The bundles in a folder. A name proves nothing, so each carries a mark in its gzip header that
// says whose it is and why it was taken. A hidden receipt beside it says that the store has it.
#pragma once

#include <cstdint>
#include <ctime>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "clock.h"

namespace profpack {

// profpack <target> <cause> [limits <limits>] [failed] [upload <key>]
struct Mark {
  static Mark parse(std::string_view text);  // empty if it is not one
  [[nodiscard]] std::string text() const;

  std::string target_key;
  std::string cause_kind;
  std::string limits;       // of the job that took it; empty in an earlier version's
  bool has_failed = false;  // it has no profile
  std::string upload_key;   // stands for the place that it is to be sent to, if there is one
};

struct StoredBundle {
  std::filesystem::path path;
  std::time_t taken = 0;  // from its name, which survives a copy as the file's own time does not
  pid_t pid = 0;
  Mark mark;
  std::uint64_t bytes = 0;
  Duration modified{};  // since the epoch
  bool is_unsent = false;
};

// That target's, in no order. Also clears the receipts of bundles that have gone.
// Throws if the folder cannot be listed.
std::vector<StoredBundle> stored_bundles(const std::filesystem::path& folder,
                                         std::string_view target_key);

// Leaves a receipt, if the bundle was waiting for its upload.
void note_as_sent(const std::filesystem::path& bundle);

// With its receipt. False, with `errno` set, on failure.
bool remove_bundle(const std::filesystem::path& bundle);

}  // namespace profpack
