#include "collectors/linux/process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstring>

namespace profpack {
namespace {

UniqueFd open_folder(pid_t pid) {
  return open_for_reading(AT_FDCWD, fmt::format("/proc/{}", pid), O_DIRECTORY);
}

std::optional<std::uint64_t> start_ticks_in(const UniqueFd& folder, pid_t pid) {
  const auto stat =
      parse_stat(read_file_at(folder.get(), fmt::format("task/{}/stat", pid)).value_or(""));
  return stat ? std::optional{stat->start_ticks} : std::nullopt;
}

// A main thread that has exited has let go of the memory that the others still use.
std::optional<TaskStat> with_memory(const Process& process, std::optional<TaskStat> stat) {
  if (!stat || !stat->is_zombie() || stat->process_has_ended()) return stat;
  for (const pid_t tid : process.threads()) {
    const auto other = parse_stat(process.read_thread(tid, "stat").value_or(""));
    if (!other || other->image_mark == 0) continue;
    stat->resident_bytes = other->resident_bytes;
    stat->image_mark = other->image_mark;
    break;
  }
  return stat;
}

class LiveMemory final : public Memory {
 public:
  explicit LiveMemory(UniqueFd file) : file_(std::move(file)) {}

  std::size_t read(std::uint64_t address, std::span<std::byte> out) const override {
    return read_at(file_.get(), address, out);
  }
  bool write(std::uint64_t address, std::span<const std::byte> bytes) const override {
    return write_at(file_.get(), address, bytes);
  }
  bool may_stay_open() const override { return share::may_keep(file_, share::kThreadFiles); }

 private:
  UniqueFd file_;
};

}  // namespace

std::shared_ptr<const Process> Process::open(pid_t pid) {
  UniqueFd folder = open_folder(pid);
  if (!folder) return nullptr;
  if (share::may_keep(folder, share::kFolders)) {
    return std::make_shared<const Process>(pid, std::move(folder));
  }
  const auto start_ticks = start_ticks_in(folder, pid);
  return start_ticks ? std::make_shared<const Process>(pid, *start_ticks) : nullptr;
}

std::shared_ptr<const Process> Process::gone(pid_t pid) {
  return std::make_shared<const Process>(pid, ~std::uint64_t{0});
}

Process::Folder Process::folder() const {
  if (folder_) return Folder{folder_.get()};
  UniqueFd folder = open_folder(pid_);
  const bool is_same = folder && start_ticks_in(folder, pid_) == start_ticks_;
  return is_same ? Folder{std::move(folder)} : Folder{-1};
}

std::string Process::read(const std::string& path) const {
  return read_file_at(folder(), path).value_or("");
}

std::optional<TaskStat> Process::stat() const {
  return with_memory(*this, parse_stat(read("stat")));
}

std::optional<TaskStatus> Process::status() const {
  const auto text = read_file_at(folder(), path_of("status"));
  return text ? std::optional{parse_status(*text)} : std::nullopt;
}

std::optional<Credentials> Process::credentials() const {
  const std::string path = path_of("status");
  const auto text = read_file_at(folder(), path);
  struct stat file{};
  if (!text || fstatat(folder(), path.c_str(), &file, 0) != 0) return std::nullopt;
  Credentials credentials = parse_status(*text).credentials;
  credentials.is_dumpable = file.st_uid == credentials.user;  // if not, root owns its /proc files
  return credentials;
}

bool Process::has_ended() const {
  // The process's stat sums over all threads, so the main thread's is cheaper to read.
  const auto stat = thread_stat(pid_);
  return !stat || stat->process_has_ended();
}

std::vector<pid_t> Process::threads() const { return list_numbers_at(folder(), "task"); }

std::optional<std::string> Process::read_thread(pid_t tid, std::string_view file) const {
  return read_file_at(folder(), fmt::format("task/{}/{}", tid, file));
}

std::optional<TaskStat> Process::thread_stat(pid_t tid) const {
  auto stat = parse_stat(read_thread(tid, "stat").value_or(""));
  return tid == pid_ ? with_memory(*this, std::move(stat)) : stat;
}

std::optional<TaskStatus> Process::thread_status(pid_t tid) const {
  const auto text = read_thread(tid, "status");
  return text ? std::optional{parse_status(*text)} : std::nullopt;
}

std::string Process::path_of(std::string_view file) const {
  if (main_thread().is_zombie()) {
    for (const pid_t tid : threads()) {
      if (tid != pid_) return fmt::format("task/{}/{}", tid, file);
    }
  }
  return std::string{file};
}

UniqueFd Process::open_file(std::string_view file, int flags) const {
  return open_at(folder(), path_of(file), flags);
}

std::vector<Mapping> Process::mappings() const { return parse_maps(read(path_of("maps"))); }

std::unique_ptr<const Memory> Process::open_memory(Access access) const {
  UniqueFd file = open_file("mem", access == Access::kRead ? O_RDONLY : O_RDWR);
  return file ? std::make_unique<LiveMemory>(std::move(file)) : nullptr;
}

// These links reach a file that was deleted or replaced. map_files needs privilege; exe does not.
UniqueFd Process::open_mapped(const Mapping& mapping) const {
  for (const std::string& link :
       {fmt::format("map_files/{:x}-{:x}", mapping.start, mapping.end), std::string{"exe"}}) {
    UniqueFd file = reopen_regular(open_file(link, O_PATH), O_RDONLY);
    if (is_mapped_file(file, mapping)) return file;
  }
  return {};
}

std::optional<std::string> Process::descriptor_link(int fd) const {
  return read_link_at(folder(), fmt::format("{}/{}", path_of("fd"), fd));
}

std::optional<ThreadState> Process::thread(pid_t tid) const {
  const auto stat = thread_stat(tid);
  if (!stat || stat->is_zombie()) return std::nullopt;
  ThreadState thread{stat->name, stat->state};
  if (thread.state == 'R') return thread;
  // schedstat counts the thread's runs. On a kernel without it, the system call is compared.
  const auto runs = read_thread(tid, "schedstat");
  const auto call = read_thread(tid, "syscall");
  thread.is_forbidden = !call && (errno == EPERM || errno == EACCES);
  thread.run_mark = runs.value_or(call.value_or(""));
  thread.blocked = parse_syscall(call.value_or(""));
  if (thread.blocked) thread.registers.emplace(thread.blocked->pc, thread.blocked->sp);
  return thread;
}

bool Process::has_run_since(pid_t tid, const ThreadState& earlier) const {
  const auto runs = read_thread(tid, "schedstat");
  return (runs ? runs : read_thread(tid, "syscall")) != earlier.run_mark;
}

std::optional<pid_t> Process::inner_id(pid_t tid) const {
  const auto status = thread_status(tid);
  return status ? std::optional{status->inner_id} : std::nullopt;
}

bool is_mapped_file(const UniqueFd& file, const Mapping& mapping) {
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) return false;
  if (status.st_dev == mapping.device && status.st_ino == mapping.inode) return true;

  // On overlayfs and btrfs, stat and maps disagree. So map the file, and compare maps with maps.
  void* view = mmap(nullptr, 1, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (view == MAP_FAILED) return false;
  const auto ours = parse_maps(read_file_at(AT_FDCWD, "/proc/self/maps").value_or(""));
  munmap(view, 1);
  return std::ranges::any_of(ours, [&](const Mapping& own) {
    return own.start == reinterpret_cast<std::uint64_t>(view) && own.device == mapping.device &&
           own.inode == mapping.inode;
  });
}

bool kernel_is_at_least(const char* version) {
  utsname kernel{};
  return uname(&kernel) == 0 && strverscmp(kernel.release, version) >= 0;
}

}  // namespace profpack
