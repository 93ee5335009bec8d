#include "collectors/linux/process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include "collectors/base/descriptor_shares.h"

namespace profpack {
namespace {

// Running out of descriptors must not pass for the process's end.
UniqueFd open_folder(pid_t pid) {
  const std::string path = fmt::format("/proc/{}", pid);
  UniqueFd folder = open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
  if (!folder && (errno == EMFILE || errno == ENFILE)) {
    throw_errno("raise ulimit -n; cannot read " + path);
  }
  return folder;
}

std::optional<std::uint64_t> start_ticks_in(const UniqueFd& folder, pid_t pid) {
  const auto stat =
      parse_stat(read_file_at(folder.get(), fmt::format("task/{}/stat", pid)).value_or(""));
  return stat ? std::optional{stat->start_ticks} : std::nullopt;
}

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

std::optional<TaskStat> Process::stat() const {
  return parse_stat(read_file_at(folder(), "stat").value_or(""));
}

std::optional<TaskStatus> Process::status() const { return thread_status(pid_); }

std::optional<Credentials> Process::credentials() const {
  const std::string path = path_of("status");
  const auto text = read_file_at(folder(), path);
  struct stat file{};
  if (!text || fstatat(folder(), path.c_str(), &file, 0) != 0) return std::nullopt;
  Credentials credentials = parse_status(*text).credentials;
  credentials.is_dumpable = file.st_uid == credentials.user;  // or else its files go to root
  return credentials;
}

bool Process::has_ended() const {
  // The main thread's own figures cost the same however many threads there are.
  const auto main_thread = thread_stat(pid_);
  return !main_thread || main_thread->process_has_ended();
}

std::vector<pid_t> Process::threads() const { return list_numbers_at(folder(), "task"); }

std::optional<std::string> Process::read_thread(pid_t tid, std::string_view file) const {
  return read_file_at(folder(), fmt::format("task/{}/{}", tid, file));
}

std::optional<TaskStat> Process::thread_stat(pid_t tid) const {
  return parse_stat(read_thread(tid, "stat").value_or(""));
}

std::optional<TaskStatus> Process::thread_status(pid_t tid) const {
  const auto text = read_thread(tid, "status");
  return text ? std::optional{parse_status(*text)} : std::nullopt;
}

std::string Process::path_of(std::string_view file) const {
  if (const auto main_thread = thread_stat(pid_); main_thread && main_thread->is_zombie()) {
    for (const pid_t tid : threads()) {
      if (tid != pid_) return fmt::format("task/{}/{}", tid, file);
    }
  }
  return std::string{file};
}

UniqueFd Process::open_file(std::string_view file, int flags) const {
  return open_at(folder(), path_of(file), flags);
}

std::vector<Mapping> Process::mappings() const {
  return parse_maps(read_file_at(folder(), path_of("maps")).value_or(""));
}

}  // namespace profpack
