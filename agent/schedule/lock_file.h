#pragma once

#include <filesystem>
#include <string_view>

#include "collectors/base/clock.h"
#include "collectors/base/io.h"

namespace profpack {

// A hidden file that one owner holds at a time, and removes when it lets go.
class LockFile {
 public:
  // Is false if another owner keeps it for longer than `patience`. Throws if it cannot be made.
  LockFile(const std::filesystem::path& folder, std::string_view name, Duration patience);
  LockFile(const LockFile&) = delete;
  LockFile& operator=(const LockFile&) = delete;
  ~LockFile();

  explicit operator bool() const { return static_cast<bool>(file_); }

  // For how long its owner has had it; 0 if it has none.
  [[nodiscard]] Duration age() const;

 private:
  std::filesystem::path path_;
  UniqueFd file_;
};

// Removes the lock files and unfinished bundles that nobody holds, which killed runs leave.
void clear_leftovers(const std::filesystem::path& folder);

}  // namespace profpack
