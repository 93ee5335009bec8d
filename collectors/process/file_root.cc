#include "file_root.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

namespace profpack {

std::shared_ptr<const FileRoot> FileRoot::of(const Process* process) {
  UniqueFd root =
      process != nullptr ? process->open_file("root", O_PATH | O_DIRECTORY) : UniqueFd{};
  const auto working_directory = root ? read_link_at(process->folder(), process->path_of("cwd"))
                                      : read_link_at(AT_FDCWD, "/proc/self/cwd");
  return std::make_shared<const FileRoot>(std::move(root), working_directory.value_or(""));
}

UniqueFd FileRoot::open(const std::string& path, bool inside) const {
  if (path.empty() || (inside && !root_)) return {};
  const std::string absolute = path.starts_with('/') ? path : working_directory_ + "/" + path;
  if (!inside) return reopen_regular(open_at(AT_FDCWD, absolute, O_PATH), O_RDONLY);

  open_how how{.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT};
  UniqueFd file{
      static_cast<int>(syscall(SYS_openat2, root_.get(), absolute.c_str(), &how, sizeof how))};
  if (!file && (errno == ENOSYS || errno == EPERM))
    file = open_at(root_.get(), "." + absolute, O_PATH);
  return reopen_regular(file, O_RDONLY);
}

}  // namespace profpack
