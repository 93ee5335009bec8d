#include "collectors/linux/cgroup.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>

#include "collectors/linux/path_walk.h"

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

struct Place {
  std::uint64_t mount_id;
  std::string mount_point;
  std::string below;
};

// The kernel writes a cgroup's path and a mount's root as seen from the reader's cgroup namespace,
// so they compare even where both start with "/..". An empty controller means version 2.
std::vector<Place> places_of(const std::string& path, std::string_view controller,
                             std::string_view mountinfo) {
  std::vector<Place> places;
  for (std::string_view line : words_of(mountinfo, "\n")) {
    const auto id = parse_number<std::uint64_t>(take_word(line));
    for (int skipped = 0; skipped < 2; ++skipped) take_word(line);
    std::string_view root = take_word(line);
    const std::string_view point = take_word(line);
    while (!line.empty() && take_word(line) != "-") {
    }
    const std::string_view type = take_word(line);
    take_word(line);
    const bool is_wanted = controller.empty()
                               ? type == "cgroup2"
                               : type == "cgroup" && lists(take_word(line), controller);
    if (root == "/") root = {};
    if (!id || !is_wanted || !(path + "/").starts_with(fmt::format("{}/", root))) continue;
    std::string below = path.substr(root.size());
    if ((below + "/").starts_with("/../")) continue;
    places.push_back({*id, std::string{point}, std::move(below)});
  }
  return places;
}

// A target arranges its own mounts, so a link or another mount may lie over any part of the path.
UniqueFd open_on_mount(const UniqueFd& start, const std::string& path, std::uint64_t mount_id) {
  UniqueFd file =
      walk_in_root(start.get(), path, [](const auto& step) { return !S_ISLNK(step.stx_mode); });
  const auto info = read_file_at(AT_FDCWD, fmt::format("/proc/self/fdinfo/{}", file.get()));
  return number_after(info.value_or(""), "mnt_id:") == mount_id ? std::move(file) : UniqueFd{};
}

}  // namespace

class Cgroup::Mount {
 public:
  // A mount of the target's is held by `top`, so that it outlives the target's container.
  explicit Mount(const Place& place, UniqueFd top = {})
      : id_(place.mount_id), point_(place.mount_point), top_(std::move(top)) {}

  [[nodiscard]] std::uint64_t id() const { return id_; }

  [[nodiscard]] std::optional<std::string> read(const std::string& path) const {
    if (!top_) return read_file_at(AT_FDCWD, point_ + path);
    const UniqueFd file = open_on_mount(top_, path, id_);
    if (!file) return std::nullopt;
    return read_file_at(AT_FDCWD, fmt::format("/proc/self/fd/{}", file.get()));
  }

 private:
  std::uint64_t id_;
  std::string point_;
  UniqueFd top_;
};

std::optional<Cgroup> Cgroup::of(const Process& process, std::string_view controller) {
  const std::string membership = process.read(process.path_of("cgroup"));
  if (!path_in(membership, controller)) controller = {};
  auto path = path_in(membership, controller);
  if (!path) return std::nullopt;
  if (*path == "/") path->clear();

  const std::string own_mounts = read_file_at(AT_FDCWD, "/proc/self/mountinfo").value_or("");
  if (const auto own = places_of(*path, controller, own_mounts); !own.empty()) {
    return Cgroup{std::make_shared<Mount>(own.front()), own.front().below, controller.empty()};
  }
  const UniqueFd root = process.open_file("root", O_PATH | O_DIRECTORY);
  for (const Place& place :
       places_of(*path, controller, process.read(process.path_of("mountinfo")))) {
    if (UniqueFd top = open_on_mount(root, place.mount_point, place.mount_id)) {
      return Cgroup{std::make_shared<Mount>(place, std::move(top)), place.below,
                    controller.empty()};
    }
  }
  return std::nullopt;
}

bool Cgroup::operator==(const Cgroup& other) const {
  return mount_->id() == other.mount_->id() && path_ == other.path_;
}

std::optional<Cgroup> Cgroup::parent() const {
  if (path_.empty()) return std::nullopt;
  return Cgroup{mount_, path_.substr(0, path_.rfind('/')), is_unified_};
}

std::optional<std::string> Cgroup::read(std::string_view file) const {
  return mount_->read(fmt::format("{}/{}", path_, file));
}

std::optional<std::uint64_t> Cgroup::number(std::string_view file, std::string_view key) const {
  return number_after(read(file).value_or(""), key.empty() ? "" : fmt::format("{} ", key));
}

std::optional<std::uint64_t> Cgroup::memory_limit() const {
  // Version 1 also tells of the ancestors that lie above the mount.
  std::uint64_t tightest =
      is_unified_ ? kNoLimit
                  : number("memory.stat", "hierarchical_memory_limit").value_or(kNoLimit);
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
