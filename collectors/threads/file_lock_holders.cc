#include "collectors/threads/file_lock_holders.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <map>

#include "collectors/linux/file_locks.h"

namespace profpack {
namespace {

using Type = FileLock::Type;
using Locks = std::vector<FileLock>;
using Devices = std::map<std::uint64_t, std::optional<dev_t>>;  // by mount

constexpr Duration kSearchBudget = 500ms;

// The lists of locks give the file system's own device, which on btrfs and overlayfs is not stat's.
// A process in a chroot does not list the mount that it is on, but the agent may.
std::optional<dev_t> device_of_mount(const Process& process, std::uint64_t mount) {
  const std::string mounts = process.read(process.path_of("mountinfo")) +
                             read_file_at(AT_FDCWD, "/proc/self/mountinfo").value_or("");
  std::string_view line = text_after(mounts, fmt::format("{} ", mount));
  take_word(line);
  const auto major = parse_number<unsigned>(take_word(line, " :"));
  const auto minor = parse_number<unsigned>(take_word(line, " :"));
  return major && minor ? std::optional{makedev(*major, *minor)} : std::nullopt;
}

// fdinfo has it since Linux 5.14. The flag keeps a network file system from being asked.
std::optional<ino_t> inode_of(const Process& process, int fd, std::string_view info) {
  if (const auto inode = number_after(info, "ino:")) return inode;
  struct statx file{};
  const std::string link = fmt::format("{}/{}", process.path_of("fd"), fd);
  if (statx(process.folder(), link.c_str(), AT_STATX_DONT_SYNC, STATX_INO, &file) != 0) return {};
  return file.stx_ino;
}

// False for a range that counts from the file's end, which may have moved since the call.
bool read_range(const Process& process, std::uint64_t address, std::string_view info,
                FileLock& lock) {
  const auto memory = process.open_memory(ProcessView::Access::kRead);
  struct flock asked{};
  if (!memory || memory->read(address, bytes_of(asked)) != sizeof asked) return false;
  const std::uint64_t position = number_after(info, "pos:").value_or(0);
  const std::uint64_t start = asked.l_start + (asked.l_whence == SEEK_CUR ? position : 0);
  lock.is_exclusive = asked.l_type == F_WRLCK;
  lock.first_byte = asked.l_len < 0 ? start + asked.l_len : start;
  if (asked.l_len != 0) lock.last_byte = start + std::max<off_t>(asked.l_len, 0) - 1;
  return asked.l_whence != SEEK_END;
}

// The lock that a thread asks for.
struct Request {
  FileLock wanted;
  Locks of_descriptor;  // that the descriptor has already

  static std::optional<Request> of(const Process& process, const BlockedAt& call,
                                   Devices& devices) {
    const auto fd = static_cast<int>(call.arguments[0]);
    const auto command = static_cast<int>(call.arguments[1]);
    const std::string info = process.read(fmt::format("{}/{}", process.path_of("fdinfo"), fd));
    const auto mount = number_after(info, "mnt_id:");
    if (!mount) return std::nullopt;
    if (!devices.contains(*mount)) devices[*mount] = device_of_mount(process, *mount);
    const auto device = devices[*mount];
    const auto inode = device ? inode_of(process, fd, info) : std::nullopt;
    if (!device || !inode) return std::nullopt;
    FileLock wanted{Type::kFlock, (command & LOCK_EX) != 0, process.pid(), *device, *inode};
    if (call.syscall == SYS_fcntl) {
      wanted.type = command == F_OFD_SETLKW ? Type::kOfd : Type::kPosix;
      if (!read_range(process, call.arguments[2], info, wanted)) return std::nullopt;
    }
    return Request{wanted, parse_file_locks(info)};
  }

  [[nodiscard]] std::optional<FileLock> blocker_among(const Locks& locks) const {
    const auto found = std::ranges::find_if(locks, [&](const FileLock& lock) {
      const bool is_own = lock.type == wanted.type &&
                          (lock.type == Type::kPosix ? lock.pid == wanted.pid
                                                     : std::ranges::count(of_descriptor, lock) > 0);
      return !is_own && lock.conflicts_with(wanted);
    });
    return found != locks.end() ? std::optional{*found} : std::nullopt;
  }
};

// It looks in the cheapest place first: the target's descriptors, then the host's list of locks,
// and last the descriptors of all other processes.
class HolderSearch {
 public:
  HolderSearch(const ProcessTree& tree, const Disclosure& disclosure) : disclosure_(disclosure) {
    for (const auto& live : tree.live_members()) members_[live.process->pid()] = live.process;
  }

  LockHolder holder_for(const DumpedThread& waiter) {
    const auto member = members_.find(waiter.label.process.pid);
    if (member == members_.end() || !waiter.seen.blocked) return {};
    const Process& process = *member->second;
    const auto has_moved = [&] { return process.has_run_since(waiter.label.tid, waiter.seen); };
    const auto request = Request::of(process, *waiter.seen.blocked, devices_);
    if (!request || has_moved()) return {};
    if (const auto holder = holder_by_members(*request)) return *holder;
    if (has_moved()) return {};
    if (!of_host_) of_host_ = first_file_locks_of_host();
    const auto blocker = request->blocker_among(*of_host_);
    if (blocker && is_with_taker(*blocker, *request)) return describe(blocker->pid, true);
    if (has_moved() || Clock::now() >= deadline_) return {};
    for (const pid_t pid : list_numbers_at(AT_FDCWD, "/proc")) {
      if (blocker_in(pid, *request)) return describe(pid, false);
    }
    return {};
  }

 private:
  // Several processes may share the descriptor. The one that took the lock is the one to name.
  std::optional<LockHolder> holder_by_members(const Request& request) {
    std::vector<pid_t> sharers;
    for (const auto& [pid, process] : members_) {
      const auto blocker = blocker_in(pid, request);
      if (!blocker) continue;
      if (is_with_taker(*blocker, request)) return describe(blocker->pid, true);
      sharers.push_back(pid);
    }
    if (sharers.empty()) return std::nullopt;
    const pid_t holder = sharers.front() != request.wanted.pid ? sharers.front() : sharers.back();
    return describe(holder, sharers.size() == 1 && request.wanted.type != Type::kFlock);
  }

  // Where its descriptors may not be read, the kernel's word for a live process must do.
  bool is_with_taker(const FileLock& lock, const Request& request) {
    const auto taker = lock.pid > 0 ? Process::open(lock.pid) : nullptr;
    if (!taker || taker->has_ended()) return false;
    return lock.type == Type::kPosix || !locks_of(lock.pid) || blocker_in(lock.pid, request);
  }

  std::optional<FileLock> blocker_in(pid_t pid, const Request& request) {
    const std::optional<Locks>& locks = locks_of(pid);
    return locks ? request.blocker_among(*locks) : std::nullopt;
  }

  // Empty if they may not be read, or time is up.
  const std::optional<Locks>& locks_of(pid_t pid) {
    const auto [entry, is_new] = of_process_.try_emplace(pid);
    const auto process = is_new && Clock::now() < deadline_ ? Process::open(pid) : nullptr;
    const UniqueFd links = process ? process->open_file("fd", O_RDONLY | O_DIRECTORY) : UniqueFd{};
    if (!links) return entry->second;
    Locks locks;
    for (const int fd : list_numbers_at(links.get(), ".")) {
      const auto link = read_link_at(links.get(), std::to_string(fd));
      if (Clock::now() >= deadline_ || (!link && errno == EACCES)) return entry->second;
      if (!link || !link->starts_with('/')) continue;
      const auto info = read_file_at(links.get(), fmt::format("../fdinfo/{}", fd));
      std::ranges::copy(parse_file_locks(info.value_or("")), std::back_inserter(locks));
    }
    return entry->second = std::move(locks);
  }

  [[nodiscard]] LockHolder describe(pid_t pid, bool is_sole) const {
    const bool is_member = members_.contains(pid);
    const auto process = Process::open(pid);
    const auto stat = process ? process->thread_stat(pid) : std::nullopt;
    if (!stat) return {};
    if (is_member) return {LockHolder::Kind::kProcess, pid, stat->name, is_sole};
    if (disclosure_.may_see && !disclosure_.may_see(*process)) return {LockHolder::Kind::kOutsider};
    return {LockHolder::Kind::kOutsider, pid, disclosure_.with_name ? stat->name : ""};
  }

  const Disclosure& disclosure_;
  Clock::time_point deadline_ = Clock::now() + kSearchBudget;
  std::map<pid_t, std::shared_ptr<const Process>> members_;
  std::map<pid_t, std::optional<Locks>> of_process_;
  std::optional<Locks> of_host_;
  Devices devices_;
};

}  // namespace

void find_file_lock_holders(const ProcessTree& tree, std::span<DumpedThread> threads,
                            const Disclosure& disclosure) {
  std::optional<HolderSearch> search;
  for (DumpedThread& thread : threads) {
    if (!thread.wait.is_file_lock) continue;
    if (!search) search.emplace(tree, disclosure);
    thread.holder = search->holder_for(thread);
  }
}

}  // namespace profpack
