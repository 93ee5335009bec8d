#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "collectors/linux/process.h"

namespace profpack {

// A process's cgroup for one controller, in version 1 or 2. It can still be read after the
// process has ended, for as long as the cgroup itself is there.
class Cgroup {
 public:
  // Version 1 writes "no limit" as a number just under 2^63.
  static constexpr std::uint64_t kNoLimit = std::uint64_t{1} << 62;

  // It is read through a mount of the agent's or, from another cgroup namespace, of the process's
  // own. Empty where neither has one that holds it.
  static std::optional<Cgroup> of(const Process& process, std::string_view controller);

  bool operator==(const Cgroup& other) const;

  [[nodiscard]] bool is_unified() const { return is_unified_; }

  // Empty at the top of the mount. A parent's limits apply to its children too.
  [[nodiscard]] std::optional<Cgroup> parent() const;

  [[nodiscard]] std::optional<std::string> read(std::string_view file) const;

  // The file's first word or, with a key, the word after it. Empty for "max".
  [[nodiscard]] std::optional<std::uint64_t> number(std::string_view file,
                                                    std::string_view key = {}) const;

  // For the memory controller: the lowest limit known for it or an ancestor, and its OOM kills.
  [[nodiscard]] std::optional<std::uint64_t> memory_limit() const;
  [[nodiscard]] std::optional<std::uint64_t> oom_kills() const;

 private:
  class Mount;

  Cgroup(std::shared_ptr<const Mount> mount, std::string path, bool is_unified)
      : mount_(std::move(mount)), path_(std::move(path)), is_unified_(is_unified) {}

  std::shared_ptr<const Mount> mount_;
  std::string path_;  // below the mount; empty at the top
  bool is_unified_;
};

}  // namespace profpack
