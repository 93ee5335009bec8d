#include "collectors/linux/core_locator.h"

#include <dirent.h>
#include <elf.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <fnmatch.h>
#include <sys/procfs.h>
#include <sys/stat.h>

#include <filesystem>
#include <thread>

#include "collectors/linux/path_walk.h"

namespace profpack {
namespace {

constexpr int kMostEntries = 100'000;
constexpr Duration kRefreshPause = 2s;
constexpr Duration kClockSlack = 1s;  // a file's times are coarse

std::string setting(const std::string& path) {
  return std::string{trimmed(read_file_at(AT_FDCWD, "/proc/sys/" + path).value_or(""))};
}

// To a program, or to a socket.
bool is_handed_over(std::string_view pattern) {
  return pattern.starts_with('|') || pattern.starts_with('@');
}

bool is_systemd(std::string_view pattern) {
  return pattern.find("systemd-coredump") != std::string_view::npos ||
         pattern.ends_with("/run/systemd/coredump");
}

// The names in a folder that match a shell pattern. Links cannot lead out of `root`.
std::vector<std::string> names_matching(int root, const std::string& folder,
                                        const std::string& pattern) {
  UniqueFd opened = open_at(open_in_root(root, folder).get(), ".", O_RDONLY | O_DIRECTORY);
  const std::unique_ptr<DIR, int (*)(DIR*)> listing{fdopendir(opened.get()), &closedir};
  if (!listing) return {};
  std::ignore = opened.release();
  std::vector<std::string> names;
  for (int count = 0; count < kMostEntries; ++count) {
    const dirent* entry = readdir(listing.get());  // NOLINT(concurrency-mt-unsafe): its own stream
    if (entry == nullptr) break;
    if (fnmatch(pattern.c_str(), entry->d_name, 0) == 0) names.emplace_back(entry->d_name);
  }
  return names;
}

// Processes that share a folder may share a core's name too. The kernel's notes come first, and
// its second is about the process.
std::optional<pid_t> pid_in_core(const UniqueFd& file) {
  struct Note {
    Elf64_Nhdr header;
    std::array<char, 8> name;
  };
  Elf64_Ehdr header{};
  Elf64_Phdr notes{};
  Note note{};
  elf_prpsinfo process{};
  read_at(file.get(), 0, bytes_of(header));
  read_at(file.get(), header.e_phoff, bytes_of(notes));
  const std::uint64_t second = notes.p_offset + sizeof note + sizeof(elf_prstatus);
  read_at(file.get(), second, bytes_of(note));
  read_at(file.get(), second + sizeof note, bytes_of(process));
  const bool is_known = header.e_type == ET_CORE && note.header.n_type == NT_PRPSINFO;
  return is_known ? std::optional{process.pr_pid} : std::nullopt;
}

}  // namespace

CoreLocator::Settings CoreLocator::Settings::current() {
  return {setting("kernel/core_pattern"), setting("kernel/core_uses_pid") == "1",
          setting("fs/suid_dumpable") != "0"};
}

CoreLocator::CoreLocator(std::shared_ptr<const Process> process, Settings settings)
    : process_(std::move(process)),
      settings_(std::move(settings)),
      files_(FileRoot::of(process_.get())),
      root_(process_->open_file("root", O_PATH | O_DIRECTORY)),
      folder_(read_link_at(process_->folder(), process_->path_of("cwd")).value_or("")),
      name_(process_->stat().value_or(TaskStat{}).name),
      real_user_(static_cast<uid_t>(number_after(process_->read("status"), "Uid:").value_or(0))),
      is_limit_zero_(number_after(process_->read("limits"), "Max core file size") == 0),
      seen_alive_(std::chrono::system_clock::now()) {}

void CoreLocator::refresh() {
  if (Clock::now() - read_at_ < kRefreshPause) return;
  read_at_ = Clock::now();
  CoreLocator fresh{process_};
  fresh.seen_alive_ = seen_alive_;
  // A process that is exiting loses its memory first.
  if (process_->image_mark() != 0) *this = std::move(fresh);
}

std::optional<std::string> CoreLocator::why_none() const {
  const std::string& pattern = settings_.pattern;
  if (pattern.empty() && !settings_.appends_pid) return "kernel.core_pattern is empty";
  const FileRoot::Owner& owner = files_->owner();
  if (owner.pid != 0 && !owner.credentials.is_dumpable && !settings_.dumps_setuid) {
    return "the process changed its user or made itself undumpable";
  }
  // The kernel ignores the limit for a pipe, but systemd-coredump does not.
  const bool heeds_limit = !is_handed_over(pattern) || is_systemd(pattern);
  if (is_limit_zero_ && heeds_limit) return "its limit (ulimit -c) is 0";
  return std::nullopt;
}

CoreLocator::Core CoreLocator::find(Duration patience) const {
  std::string_view pattern = settings_.pattern;
  const auto why = why_none();
  // It may have raised its limit since the last look, so a core is sought all the same.
  Core core;
  if (!is_handed_over(pattern)) {
    core = find_file();
  } else if (is_systemd(pattern)) {
    core = find_in_systemd(why ? 0s : patience);
  } else {
    core.account = fmt::format("the kernel gives its core to {}", take_word(pattern, "|@ "));
  }
  if (why && !core.file) core.account = "no core is written, since " + *why;
  return core;
}

// See core(5). What only the kernel knew at the time, such as a thread's name, becomes a wildcard.
std::string CoreLocator::expanded_pattern() const {
  const std::string& pattern = settings_.pattern;
  const std::size_t last_slash = pattern.rfind('/');
  std::string path = pattern.starts_with('/') ? "" : folder_ + (folder_ == "/" ? "" : "/");
  bool has_pid = false;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    if (pattern[at] != '%') {
      path += pattern[at];
      continue;
    }
    const bool is_in_folder = last_slash != std::string::npos && at < last_slash;
    const char letter = ++at < pattern.size() ? pattern[at] : '\0';
    has_pid = has_pid || letter == 'p';
    switch (letter) {
      case '%': path += '%'; break;
      case 'p': path += std::to_string(files_->owner().inner_pid); break;
      case 'u': path += std::to_string(real_user_); break;
      case 'e':
      case 'f': path += is_in_folder ? name_ : "*"; break;
      default: path += '*';
    }
  }
  return settings_.appends_pid && !has_pid ? fmt::format("{}.{}", path, files_->owner().inner_pid)
                                           : path;
}

// The kernel makes a new file, so neither an earlier core nor a link to another file passes.
bool CoreLocator::is_fresh(const UniqueFd& file, uid_t owner) const {
  struct stat status{};
  return fstat(file.get(), &status) == 0 && status.st_uid == owner && status.st_nlink == 1 &&
         duration_of(status.st_mtim) >= seen_alive_.time_since_epoch() - kClockSlack;
}

CoreLocator::Core CoreLocator::find_file() const {
  const std::filesystem::path wanted = expanded_pattern();
  if (!process_->has_ended()) {
    return {{}, fmt::format("the kernel was about to write its core to {}", wanted.string())};
  }
  const auto is_its_core = [&](const UniqueFd& file) {
    return is_fresh(file, files_->owner().credentials.user) &&
           pid_in_core(file) == files_->owner().inner_pid;
  };
  for (const std::string& name :
       names_matching(root_.get(), wanted.parent_path(), wanted.filename())) {
    const std::string path = wanted.parent_path() / name;
    if (UniqueFd file = files_->find(path, is_its_core)) {
      return {std::move(file), "its core is in " + path};
    }
  }
  return {{},
          fmt::format("no core of it is in {}, or none that profpack may read", wanted.string())};
}

// Its files are named core.COMM.UID.BOOT.PID.TIME.zst, and appear when they are whole.
CoreLocator::Core CoreLocator::find_in_systemd(Duration patience) const {
  const UniqueFd root = open_at(AT_FDCWD, "/", O_PATH | O_DIRECTORY);
  const std::string pattern = fmt::format("core.*.{}.*.{}.[0-9]*", real_user_, process_->pid());
  for (const auto deadline = Clock::now() + patience;; std::this_thread::sleep_for(50ms)) {
    for (const std::string& name : names_matching(root.get(), settings_.systemd_folder, pattern)) {
      const std::string path = settings_.systemd_folder + "/" + name;
      UniqueFd file = reopen_regular(open_at(AT_FDCWD, path, O_PATH | O_NOFOLLOW), O_RDONLY);
      if (is_fresh(file, 0)) return {std::move(file), "its core is in " + path};
    }
    if (Clock::now() >= deadline) break;
  }
  return {{},
          fmt::format("the kernel gives its core to systemd-coredump; see coredumpctl info {}",
                      process_->pid())};
}

}  // namespace profpack
