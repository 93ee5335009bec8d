#include "collectors/linux/file_root.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "collectors/linux/path_walk.h"

namespace profpack {
namespace {

// Makes this thread, and no other, open files as that user would.
class ActingAs {
 public:
  explicit ActingAs(const Credentials& user) : is_needed_(geteuid() == 0 && user.user != 0) {
    if (!is_needed_) return;
    own_groups_.resize(std::max(getgroups(0, nullptr), 0));
    own_groups_.resize(
        std::max(getgroups(static_cast<int>(own_groups_.size()), own_groups_.data()), 0));
    // glibc's setgroups would change every thread.
    const bool has_groups = syscall(SYS_setgroups, user.groups.size(), user.groups.data()) == 0;
    setfsgid(user.group);
    setfsuid(user.user);
    has_failed_ = !has_groups || static_cast<uid_t>(setfsuid(user.user)) != user.user;
  }
  ActingAs(const ActingAs&) = delete;
  ActingAs& operator=(const ActingAs&) = delete;
  ~ActingAs() {
    if (!is_needed_) return;
    setfsuid(0);
    setfsgid(getegid());
    syscall(SYS_setgroups, own_groups_.size(), own_groups_.data());
  }

  [[nodiscard]] bool has_failed() const { return has_failed_; }

 private:
  bool is_needed_;
  bool has_failed_ = false;
  std::vector<gid_t> own_groups_;
};

// Whether the mode alone lets that user enter a folder or read a file. With an access control list
// the group's bits are only an upper bound, so they grant nothing here.
bool mode_admits(const Credentials& user, const struct statx& file) {
  const unsigned others = S_ISDIR(file.stx_mode) ? S_IXOTH : S_IROTH;
  const bool is_in_group =
      file.stx_gid == user.group || std::ranges::count(user.groups, file.stx_gid) > 0;
  const unsigned needed =
      file.stx_uid == user.user ? others << 6 : others | (is_in_group ? others << 3 : 0);
  return (file.stx_mode & needed) == needed;
}

// /proc has checks of its own, and an access control list may shut out a user whom the mode admits.
bool is_judged_by_mode(const UniqueFd& file) {
  struct statfs system{};
  return fstatfs(file.get(), &system) == 0 && system.f_type != PROC_SUPER_MAGIC &&
         fgetxattr(file.get(), "system.posix_acl_access", nullptr, 0) < 0;
}

// Shares one descriptor per root. The key includes the mount, since mounts differ by namespace.
std::shared_ptr<const UniqueFd> shared_root(UniqueFd root) {
  struct Roots {
    std::mutex mutex;
    std::map<std::array<std::uint64_t, 4>, std::weak_ptr<const UniqueFd>> by_identity;
  };
  static auto* const roots = new Roots;  // leaked: a stuck collector's thread may outlive `main`

  struct statx identity{};
  const bool is_identified = statx(root.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
                                   STATX_INO | STATX_MNT_ID, &identity) == 0 &&
                             (identity.stx_mask & STATX_MNT_ID) != 0;
  std::shared_ptr<const UniqueFd> own;
  if (share::may_keep(root, share::kRemains)) {
    own = std::make_shared<const UniqueFd>(std::move(root));
  }
  if (!is_identified) return own;
  const std::scoped_lock lock{roots->mutex};
  std::erase_if(roots->by_identity, [](const auto& entry) { return entry.second.expired(); });
  auto& slot = roots->by_identity[{identity.stx_mnt_id, identity.stx_dev_major,
                                   identity.stx_dev_minor, identity.stx_ino}];
  if (auto known = slot.lock()) return known;
  slot = own;
  return own;
}

UniqueFd open_root(const Process& process) {
  return process.open_file("root", O_PATH | O_DIRECTORY);
}

}  // namespace

FileRoot::FileRoot(UniqueFd root, std::string working_directory, Owner owner)
    : has_root_(root),
      root_(has_root_ ? shared_root(std::move(root)) : nullptr),
      working_directory_(std::move(working_directory)),
      owner_(std::move(owner)) {}

std::shared_ptr<const FileRoot> FileRoot::of(const Process* process) {
  constexpr uid_t kNobody = 65'534;
  const auto credentials = process != nullptr ? process->credentials() : std::nullopt;
  if (!credentials) {
    return std::make_shared<const FileRoot>(UniqueFd{}, "", Owner{{kNobody, kNobody}});
  }
  return std::make_shared<const FileRoot>(
      open_root(*process), read_link_at(process->folder(), process->path_of("cwd")).value_or(""),
      Owner{*credentials, process->pid(), process->inner_id(process->pid()).value_or(0),
            process->thread_stat(process->pid()).value_or(TaskStat{}).start_ticks});
}

std::string FileRoot::read_perf_map() const {
  constexpr off_t kMaxBytes = off_t{256} << 20;
  const UniqueFd file = open("/tmp/perf-" + std::to_string(owner_.inner_pid) + ".map", true);
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) return {};
  const time_t started =
      std::chrono::system_clock::to_time_t(process_start_time(owner_.start_ticks));
  if ((status.st_uid != 0 && status.st_uid != owner_.credentials.user) ||
      status.st_mtime < started - 2) {
    return {};
  }
  return read_start(file, std::min(status.st_size, kMaxBytes));
}

std::string FileRoot::read_small_file(const std::string& path) const {
  return read_start(open(path, true), 1 << 20);
}

UniqueFd FileRoot::open(const std::string& path, bool inside) const {
  if (path.empty() || (inside && !has_root_)) return {};
  UniqueFd opened;
  if (!inside) opened = open_at(AT_FDCWD, "/", O_PATH);
  if (inside && !root_) opened = open_root(Process{owner_.pid, owner_.start_ticks});
  const int root = inside && root_ ? root_->get() : opened.get();
  const std::string absolute = path.starts_with('/') ? path : working_directory_ + "/" + path;

  const ActingAs acting{owner_.credentials};
  if (!acting.has_failed()) return reopen_regular(open_in_root(root, absolute), O_RDONLY);
  // A container's root may lack CAP_SETUID and CAP_SETGID.
  const auto may_pass = [&](const auto& file) { return mode_admits(owner_.credentials, file); };
  UniqueFd file = reopen_regular(walk_in_root(root, absolute, may_pass), O_RDONLY);
  return is_judged_by_mode(file) ? std::move(file) : UniqueFd{};
}

}  // namespace profpack
