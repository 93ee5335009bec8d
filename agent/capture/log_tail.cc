#include "agent/capture/log_tail.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/magic.h>
#include <poll.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <set>

#include "collectors/base/clock.h"
#include "collectors/base/io.h"
#include "collectors/base/obstacle.h"
#include "collectors/base/text.h"
#include "collectors/target/process_search.h"

namespace profpack {
namespace {

constexpr Duration kJournalPatience = 4s;

[[noreturn]] void refuse(int error) {
  throw Unavailable{error_text(error), "check the path and its permissions"};
}

bool is_in_proc(const UniqueFd& file) {
  struct statfs system{};
  return fstatfs(file.get(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

// Opens the path with O_PATH, one name at a time, to learn who made the links on the way.
UniqueFd follow(std::string path, std::set<uid_t>& link_owners) {
  constexpr int kMostLinks = 40;
  UniqueFd here = open_at(AT_FDCWD, ".", O_PATH);
  for (int links = 0; !path.empty();) {
    if (path.starts_with('/')) here = open_at(AT_FDCWD, "/", O_PATH);
    std::string_view rest = path;
    const std::string name{take_word(rest, "/")};
    path = std::string{rest.substr(std::min(rest.find_first_not_of('/'), rest.size()))};
    UniqueFd next = open_at(here.get(), name.empty() ? "." : name, O_PATH | O_NOFOLLOW);
    struct stat status{};
    if (!next || fstat(next.get(), &status) != 0) refuse(errno);
    if (S_ISLNK(status.st_mode)) {
      if (++links > kMostLinks) refuse(ELOOP);
      link_owners.insert(status.st_uid);
      // The text of a link such as /proc/PID/root does not say where it leads.
      if (!is_in_proc(next)) {
        path = read_link_at(next.get(), "").value_or(".").append("/").append(path);
        continue;
      }
      next = open_at(here.get(), name, O_PATH);
      if (!next) refuse(errno);
    }
    here = std::move(next);
  }
  return here;
}

pid_t start_journalctl(const std::string& unit, const UniqueFd& output) {
  std::vector<std::string> words{"journalctl", "--no-pager", "--quiet", "--lines=10000",
                                 "--output=short-iso-precise"};
  for (const std::string& name : names_of_unit(unit)) words.push_back("--unit=" + name);
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    throw Unavailable{"cannot run journalctl: " + error_text(error),
                      "check that it is on the PATH"};
  }
  return child;
}

// False if the time ran out before the pipe's end.
bool read_to_end(const UniqueFd& pipe, Tail& tail) {
  const auto deadline = Clock::now() + kJournalPatience;
  std::array<char, 65'536> piece;
  for (pollfd ready{pipe.get(), POLLIN}; Clock::now() < deadline;) {
    if (poll(&ready, 1, static_cast<int>((deadline - Clock::now()) / 1ms) + 1) <= 0) continue;
    const ssize_t size = read(pipe.get(), piece.data(), piece.size());
    if (size <= 0) return size == 0;
    tail.bytes.append(piece.data(), size);
    if (tail.bytes.size() <= Tail::kMostBytes) continue;
    tail.bytes.erase(0, tail.bytes.size() - Tail::kMostBytes);
    tail.is_cut = true;
  }
  return false;
}

}  // namespace

Tail tail_of_file(const std::string& path) {
  std::set<uid_t> link_owners;
  const UniqueFd place = follow(path, link_owners);
  struct stat status{};
  if (fstat(place.get(), &status) != 0) refuse(errno);
  if (!S_ISREG(status.st_mode)) {
    throw Unavailable{"it is no regular file", "name a log or a configuration file"};
  }
  // Or a service could turn its log into a link to /etc/shadow, and ask root's agent for a bundle.
  for (const uid_t owner : link_owners) {
    if (owner == 0 || owner == geteuid() || owner == status.st_uid) continue;
    throw Unavailable{fmt::format("a link of uid {} leads to another user's file", owner),
                      "name the file itself"};
  }
  const UniqueFd file = reopen_regular(place, O_RDONLY);
  if (!file) refuse(errno);
  const auto size = static_cast<std::uint64_t>(status.st_size);
  Tail tail{std::string(Tail::kMostBytes, '\0'), size > Tail::kMostBytes};
  tail.bytes.resize(read_at(file.get(), tail.is_cut ? size - Tail::kMostBytes : 0,
                            std::as_writable_bytes(std::span{tail.bytes})));
  return tail;
}

Tail tail_of_journal(const std::string& unit) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot make a pipe for journalctl");
  const UniqueFd pipe{ends[0]};
  const pid_t child = start_journalctl(unit, UniqueFd{ends[1]});
  Tail tail;
  const bool has_ended = read_to_end(pipe, tail);
  if (!has_ended) kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  if (!has_ended)
    throw Unavailable{"journalctl takes too long", "save its output, and --attach that"};
  if (tail.bytes.empty()) {
    throw Unavailable{"journalctl shows nothing of it",
                      "if there is more, run profpack as root or in the group systemd-journal"};
  }
  return tail;
}

}  // namespace profpack
