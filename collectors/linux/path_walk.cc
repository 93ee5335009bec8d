#include "collectors/linux/path_walk.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include <vector>

#include "collectors/base/text.h"

namespace profpack {

UniqueFd open_in_root(int root, const std::string& path) {
  open_how how{.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
  UniqueFd file{static_cast<int>(syscall(SYS_openat2, root, path.c_str(), &how, sizeof how))};
  // The call is from Linux 5.6. A filter may refuse it, and so does a rename during a "..".
  if (file || (errno != ENOSYS && errno != EPERM && errno != EAGAIN)) return file;
  return walk_in_root(root, path, [](const struct statx&) { return true; });
}

UniqueFd walk_in_root(int root, std::string path,
                      const std::function<bool(const struct statx&)>& may_pass) {
  constexpr int kMostLinks = 40;
  constexpr std::size_t kMostDepth = 64;
  std::vector<UniqueFd> trail;  // below the root; ".." goes back along it
  const auto here = [&] { return trail.empty() ? root : trail.back().get(); };
  int links = 0;
  for (std::string_view rest = path; !rest.empty();) {
    const std::string name{take_word(rest, "/")};
    if (name == ".." && !trail.empty()) trail.pop_back();
    if (name.empty() || name == "." || name == "..") continue;

    UniqueFd next = open_at(here(), name, O_PATH | O_NOFOLLOW);
    struct statx status{};
    if (!next || trail.size() == kMostDepth ||
        statx(next.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_BASIC_STATS, &status) !=
            0 ||
        !may_pass(status)) {
      return {};
    }
    if (!S_ISLNK(status.stx_mode)) {
      trail.push_back(std::move(next));
      continue;
    }
    const auto link = read_link_at(next.get(), "");
    if (!link || ++links > kMostLinks) return {};
    if (link->starts_with('/')) trail.clear();
    rest = path = *link + "/" + std::string{rest};
  }
  return trail.empty() ? open_at(root, ".", O_PATH) : std::move(trail.back());
}

}  // namespace profpack
