// The bundles in a folder. A name proves nothing, so each carries a mark in its gzip header that
// says whose it is and why it was taken. A hidden receipt beside it says that the store has it.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <ctime>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "collectors/base/clock.h"

namespace profpack {

// profpack <target> <cause> [limits <limits>] [user <uid>] [by-name] [failed] [upload <key>]
struct Mark {
  static Mark parse(std::string_view text);  // empty if it is not one
  [[nodiscard]] std::string text() const;

  std::string target_key;
  std::string cause_kind;
  std::string limits;         // of the job that took it; empty in an earlier version's
  std::optional<uid_t> user;  // of the target; none outside a folder, and in an earlier version's
  bool is_by_name = false;    // the job knew only the target's name
  bool has_failed = false;    // it has no profile
  std::string upload_key;     // stands for the place that it is to be sent to, if there is one
};

struct StoredBundle {
  std::filesystem::path path;
  std::time_t taken = 0;  // from its name, which survives a copy as the file's own time does not
  pid_t pid = 0;
  Mark mark;
  std::uint64_t bytes = 0;
  Duration modified{};  // since the epoch
  bool is_unsent = false;
  bool is_inherited = false;  // an earlier version's, which pruning has given to a job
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
