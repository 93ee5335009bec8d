#include <dlfcn.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <string_view>

#include "agent/library/launch.h"

namespace profpack::library {
namespace {

constinit std::array<char, PATH_MAX> own_folder{};  // empty if it is not known

// As the library is loaded, since its path may be relative and the program may call chdir.
[[gnu::constructor]] void find_own_folder() {
  const int saved_errno = errno;
  Dl_info info{};
  std::array<char, PATH_MAX> given{};
  if (dladdr(reinterpret_cast<void*>(&find_own_folder), &info) != 0) {
    const std::string_view path{info.dli_fname};
    std::copy_n(path.begin(), std::min(path.rfind('/') + 1, given.size() - 1), given.begin());
    if (realpath(given[0] != '\0' ? given.data() : ".", own_folder.data()) == nullptr)
      own_folder[0] = '\0';
  }
  errno = saved_errno;
}

}  // namespace

Text program_path() {
  if (const char* chosen = secure_getenv("PROFPACK_SIDECAR"); is_set(chosen)) {
    return formatted("%s", chosen);
  }
  if (PROFPACK_BIN_DIR[0] == '/') return formatted("%s/profpack", PROFPACK_BIN_DIR);
  const std::string_view folder{own_folder.data()};
  if (folder.empty()) return nullptr;
  return formatted("%s/%s/profpack", own_folder.data(),
                   folder.ends_with("/agent/library") ? ".." : PROFPACK_BIN_DIR);  // as it is built
}

}  // namespace profpack::library
