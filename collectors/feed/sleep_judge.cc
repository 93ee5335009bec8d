#include "collectors/feed/sleep_judge.h"

#include <fmt/format.h>

#include <algorithm>

#include "collectors/model/wall.h"

namespace profpack {
namespace {

using enum Sleep::Verdict;

struct Cause {
  std::string_view kind;
  Sleep::Verdict verdict = kUnknown;
  bool depends_on_sockets = false;
};

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return text.starts_with(prefix); });
}

bool is_uninterruptible(const DumpedThread& thread) { return thread.state == "uninterruptible"; }

// Whether the kernel function that it sleeps in has one of these in its name.
bool sleeps_in(const Process& process, const DumpedThread& thread,
               std::initializer_list<std::string_view> words) {
  const std::string function = process.read_thread(thread.label.tid, "wchan").value_or("");
  return std::ranges::any_of(words,
                             [&](auto word) { return function.find(word) != std::string::npos; });
}

Cause cause_of_io(const Process& process, const DumpedThread& thread) {
  const std::string& call = thread.wait.syscall;
  const pid_t tid = thread.label.tid;
  if (call.starts_with("accept")) return {wall::kNetwork, kIdle};
  if (call == "connect") return {wall::kNetwork, kBlocked};
  const bool reads = starts_with_any(call, {"read", "recv"});
  const bool writes = starts_with_any(call, {"write", "send"});
  std::string link;
  if ((reads || writes) && !(call == "sendfile" && is_uninterruptible(thread))) {
    const auto fd = static_cast<int>(thread.call().arguments[0]);
    link = read_link_at(process.folder(), fmt::format("task/{}/fd/{}", tid, fd)).value_or("");
  }
  if (link.starts_with("socket:")) return {wall::kNetwork, kBlocked, reads};
  // An empty pipe may lack the next job, or the output of a helper.
  const Cause pipe{wall::kPipe, writes ? kBlocked : kUnknown};
  if (link.starts_with("pipe:")) return pipe;
  if (is_uninterruptible(thread) || call.ends_with("sync")) return {wall::kDisk, kBlocked};
  if (starts_with_any(link, {"/dev/pts/", "/dev/tty"})) return {"other", reads ? kIdle : kBlocked};
  // A FIFO's link looks like a file's, and stat would hang on a dead mount.
  return sleeps_in(process, thread, {"pipe"}) ? pipe : Cause{"other"};
}

Cause cause_of(const Process& process, const DumpedThread& thread) {
  const Wait& wait = thread.wait;
  if (thread.state == "stopped" || thread.state == "traced") return {wall::kStopped};
  if (thread.why_no_stack) return {"other"};
  if (wait.syscall.empty()) {
    // Outside a system call, only the freezing of its cgroup puts a thread to sleep as well.
    const bool is_frozen = sleeps_in(process, thread, {"get_signal", "freez", "refrigerator"});
    return is_frozen ? Cause{wall::kStopped} : Cause{wall::kPageFault, kBlocked};
  }
  if (starts_with_any(wait.syscall, {"wait", "vfork", "clone"})) {
    return {wall::kChild, kBlockedIfRepeated};
  }
  if (wait.kind == "io") return cause_of_io(process, thread);
  if (wait.kind == "poll") return {wait.kind, kUnknown, true};
  // Only forked workers queue for a file lock while they have no work.
  if (wait.is_file_lock && !process.is_fork()) return {wait.kind, kBlocked};
  if (wait.kind == "lock") return {wait.kind, kBlockedIfRepeated};
  if (starts_with_any(wait.syscall, {"pause", "rt_sig"})) return {wait.kind, kIdle};
  return {wait.kind, is_uninterruptible(thread) ? kBlocked : kUnknown};
}

}  // namespace

JudgedSleep judge_sleep(const Process& process, const DumpedThread& thread, SocketJudge& sockets) {
  const Cause cause = cause_of(process, thread);
  const SocketJudge::Ruling ruling = cause.depends_on_sockets
                                         ? sockets.judge(process, thread)
                                         : SocketJudge::Ruling{cause.verdict, true};
  const bool polls_for_reply = cause.kind == "poll" && ruling.verdict == kBlocked;
  return {std::make_shared<const Sleep>(Sleep{thread.stack, thread.wait.syscall, thread.wait.kind,
                                              polls_for_reply ? wall::kNetwork : cause.kind,
                                              ruling.verdict}),
          ruling.is_final};
}

}  // namespace profpack
