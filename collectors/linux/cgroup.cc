#include "collectors/linux/cgroup.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>

namespace profpack {
namespace {

bool lists(std::string_view list, std::string_view name) {
  return std::ranges::count(words_of(list, ","), name) > 0;
}

// Lines are "id:controllers:path". Version 2's line lists no controllers.
std::optional<std::string> path_in(std::string_view membership, std::string_view controller) {
  for (std::string_view line : words_of(membership, "\n")) {
    line.remove_prefix(line.find(':') + 1);
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos) continue;
    if (controller.empty() ? colon == 0 : lists(line.substr(0, colon), controller)) {
      return std::string{line.substr(colon + 1)};
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Cgroup> Cgroup::of(const Process& process, std::string_view controller) {
  const std::string membership = process.read(process.path_of("cgroup"));
  auto path = path_in(membership, controller);
  const bool is_unified = !path;
  if (is_unified) path = path_in(membership, "");
  if (!path || path->starts_with("/..")) return std::nullopt;
  if (*path == "/") path->clear();

  const std::string mounts = read_file_at(AT_FDCWD, "/proc/self/mountinfo").value_or("");
  for (std::string_view line : words_of(mounts, "\n")) {
    for (int skipped = 0; skipped < 3; ++skipped) take_word(line);
    std::string_view root = take_word(line);
    const std::string_view mount = take_word(line);
    while (!line.empty() && take_word(line) != "-") {
    }
    const std::string_view type = take_word(line);
    take_word(line);
    const bool is_wanted =
        is_unified ? type == "cgroup2" : type == "cgroup" && lists(take_word(line), controller);
    if (root == "/") root = {};
    if (is_wanted && (*path + "/").starts_with(fmt::format("{}/", root))) {
      return Cgroup{std::string{mount}, path->substr(root.size()), is_unified};
    }
  }
  return std::nullopt;
}

std::optional<Cgroup> Cgroup::parent() const {
  if (path_.empty()) return std::nullopt;
  return Cgroup{mount_, path_.substr(0, path_.rfind('/')), is_unified_};
}

std::optional<std::string> Cgroup::read(std::string_view file) const {
  return read_file_at(AT_FDCWD, fmt::format("{}{}/{}", mount_, path_, file));
}

std::optional<std::uint64_t> Cgroup::number(std::string_view file, std::string_view key) const {
  return number_after(read(file).value_or(""), key.empty() ? "" : fmt::format("{} ", key));
}

std::optional<std::uint64_t> Cgroup::memory_limit() const {
  std::uint64_t tightest = kNoLimit;
  for (std::optional<Cgroup> level = *this; level; level = level->parent()) {
    const auto limit = level->number(is_unified_ ? "memory.max" : "memory.limit_in_bytes");
    tightest = std::min(tightest, limit.value_or(kNoLimit));
  }
  return tightest < kNoLimit ? std::optional{tightest} : std::nullopt;
}

std::optional<std::uint64_t> Cgroup::oom_kills() const {
  return number(is_unified_ ? "memory.events" : "memory.oom_control", "oom_kill");
}

}  // namespace profpack
