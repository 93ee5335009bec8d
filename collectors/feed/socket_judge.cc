#include "collectors/feed/socket_judge.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>

#include <algorithm>
#include <climits>

#include "collectors/linux/descriptors.h"

namespace profpack {
namespace {

using enum Sleep::Verdict;
using Role = Socket::Role;
using Traffic = Socket::Traffic;

constexpr int kRestPerWork = 60;
constexpr std::size_t kMostRemembered = 10'000;
// The kernel locks an epoll set while it prints it, for about 0.3 ms at this size.
constexpr std::uint64_t kMostDescriptors = 1024;

std::optional<ino_t> socket_behind(const UniqueFd& folder, std::uint64_t fd) {
  constexpr std::string_view kPrefix = "socket:[";
  const std::string link = read_link_at(folder.get(), std::to_string(fd)).value_or("");
  if (!link.starts_with(kPrefix)) return std::nullopt;
  return parse_number<ino_t>(link.substr(kPrefix.size(), link.size() - kPrefix.size() - 1));
}

std::vector<int> epoll_set(const Process& process, int epoll) {
  std::vector<int> watched;
  const std::uint64_t open = count_descriptors(process).value_or(0);
  if (open > kMostDescriptors) {
    // The loop of a process with one thread watches all its sockets, so a sample of them will do.
    if (process.thread_count() > 1) return {};
    const std::uint64_t step = 4 * open / kMostDescriptors | 1;
    for (std::uint64_t fd = 0; fd < open; fd += step) watched.push_back(static_cast<int>(fd));
    return watched;
  }
  const std::string text = process.read(fmt::format("{}/{}", process.path_of("fdinfo"), epoll));
  for (const std::string_view line : words_of(text, "\n")) {
    if (const auto fd = number_after(line, "tfd:")) watched.push_back(static_cast<int>(*fd));
  }
  return watched;
}

template <typename T>
std::vector<T> read_array(const Process& process, std::uint64_t address, std::uint64_t count) {
  std::vector<T> items(count);
  const auto memory = process.open_memory(ProcessView::Access::kRead);
  items.resize(memory ? memory->read(address, std::as_writable_bytes(std::span{items})) / sizeof(T)
                      : 0);
  return items;
}

// The descriptors that a thread polls for input.
std::vector<int> polled_by(const Process& process, const DumpedThread& thread) {
  const std::string& call = thread.wait.syscall;
  const auto arguments = thread.call().arguments;
  if (call.starts_with("epoll")) return epoll_set(process, static_cast<int>(arguments[0]));
  std::vector<int> polled;
  if (call.ends_with("poll") && arguments[1] <= kMostDescriptors) {
    for (const pollfd& each : read_array<pollfd>(process, arguments[0], arguments[1])) {
      if ((each.events & POLLIN) != 0) polled.push_back(each.fd);
    }
  }
  if (call.find("select") != std::string::npos && arguments[0] <= kMostDescriptors) {
    const auto bits = read_array<std::uint8_t>(process, arguments[1], arguments[0] / CHAR_BIT + 1);
    for (std::size_t fd = 0; fd < std::min(arguments[0], bits.size() * CHAR_BIT); ++fd) {
      if ((bits[fd / CHAR_BIT] >> fd % CHAR_BIT & 1) != 0) polled.push_back(static_cast<int>(fd));
    }
  }
  return polled;
}

}  // namespace

void SocketJudge::begin_poll() {
  now_ = Clock::now();
  if (cost_ > 0ns) next_reading_ = now_ + kRestPerWork * std::exchange(cost_, 0ns);
  is_due_ = now_ >= next_reading_;
  tables_.clear();
  updated_.clear();
  if (earlier_.size() > kMostRemembered) earlier_.clear();
  if (connections_.size() > kMostRemembered) connections_.clear();
}

auto SocketJudge::judge(const Process& process, const DumpedThread& thread) -> Ruling {
  const std::array<std::pair<Stack, pid_t>, 2> keys{
      {{thread.stack, thread.label.tid}, {thread.stack, 0}}};
  if (!is_due_) {
    for (const auto& key : keys) {
      if (const auto found = earlier_.find(key); found != earlier_.end()) return {found->second};
    }
    return {};
  }
  const Duration before = read_clock(CLOCK_THREAD_CPUTIME_ID);
  const Ruling ruling =
      thread.wait.kind == "poll" ? judge_poll(process, thread) : judge_read(process, thread);
  cost_ += read_clock(CLOCK_THREAD_CPUTIME_ID) - before;
  for (const auto& key : keys) earlier_[key] = ruling.verdict;
  return ruling;
}

auto SocketJudge::judge_read(const Process& process, const DumpedThread& thread) -> Ruling {
  const auto inode =
      socket_behind(process.open_file("fd", O_PATH | O_DIRECTORY), thread.call().arguments[0]);
  const Socket* socket = inode ? table_of(process).find(*inode) : nullptr;
  if (socket == nullptr || socket->role == Role::kOther) return {kUnknown, true};
  if (socket->role != Role::kOutgoing) return {kIdle, true};
  // After a receipt it may want the rest of a reply, or the next item of a subscription.
  if (socket->latest == Traffic::kReceived) return {kUnknown, true};
  return {socket->latest == Traffic::kSent ? kBlocked : kBlockedIfRepeated, true};
}

auto SocketJudge::judge_poll(const Process& process, const DumpedThread& thread) -> Ruling {
  bool serves = false;
  bool may_owe_reply = false;
  bool awaits_reply = false;
  bool may_await_reply = false;
  const UniqueFd folder = process.open_file("fd", O_PATH | O_DIRECTORY);
  for (const int fd : polled_by(process, thread)) {
    const auto inode = socket_behind(folder, fd);
    const Socket* socket = inode ? table_of(process).find(*inode) : nullptr;
    if (!inode || socket == nullptr) continue;
    serves |= socket->role == Role::kListening || socket->role == Role::kAccepted;
    may_owe_reply |= socket->role == Role::kAccepted && socket->latest != Traffic::kSent;
    if (socket->role != Role::kOutgoing) continue;
    may_await_reply |= socket->latest == Traffic::kUnknown;
    awaits_reply |=
        socket->is_unix ? is_for_one_request(process, *inode) : socket->latest == Traffic::kSent;
  }
  // A server that owes its clients nothing is idle, whatever it asks of others in the background.
  if (serves && !may_owe_reply) return {kIdle, true};
  if (awaits_reply) return {kBlocked};
  return {serves && !may_await_reply ? kIdle : kUnknown, !may_await_reply};
}

bool SocketJudge::is_for_one_request(const Process& process, ino_t connection) {
  Connections& known =
      connections_.try_emplace(process.pid(), Connections{.watched_since = now_}).first->second;
  if (updated_.insert(process.pid()).second) {
    SocketTable& table = table_of(process);
    std::erase_if(known.first_seen, [&](const auto& each) {
      const bool has_closed = table.find(each.first) == nullptr;
      if (has_closed) known.longest_life = std::max(known.longest_life, now_ - each.second);
      return has_closed;
    });
  }
  const Clock::time_point since = known.first_seen.try_emplace(connection, now_).first->second;
  return since > known.watched_since && now_ - since < 2 * known.longest_life;
}

SocketTable& SocketJudge::table_of(const Process& process) {
  const std::string space = read_link_at(process.folder(), "ns/net").value_or("");
  return tables_.try_emplace(space, process).first->second;
}

}  // namespace profpack
