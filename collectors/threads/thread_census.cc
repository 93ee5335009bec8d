#include "collectors/threads/thread_census.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace profpack {

void ThreadCensus::take(const std::function<bool(Member&)>& wanted, const Visitor& visit) {
  pace_.measure([&] {
    std::map<const Member*, Watched> current;
    for (const auto& live : tree_.live_members()) {
      if (wanted && !wanted(*live.member)) continue;
      current.insert(processes_.extract(live.member.get()));
      Watched& watched = current.try_emplace(live.member.get(), live, walker_).first->second;
      update_threads(watched);
      visit(watched.reader, watched.threads);
      watched.reader.rest();
    }
    processes_ = std::move(current);
  });
  is_first_ = false;
}

Duration ThreadCensus::rest() const { return pace_.rest() * count_.load(); }

void ThreadCensus::update_threads(Watched& watched) const {
  const Process& process = watched.reader.process();
  const ProcessLabel label = watched.reader.member().label();
  Threads current;
  for (const pid_t tid : process.threads()) {
    current.insert(watched.threads.extract(tid));
    const auto [entry, is_new] = current.try_emplace(tid);
    Thread& thread = entry->second;
    const bool is_new_descriptor = !thread.schedstat;
    if (is_new_descriptor) {
      thread.schedstat = open_at(process.folder(), fmt::format("task/{}/schedstat", tid), O_RDONLY);
    }
    thread.seen.label.process = label;
    thread.seen.label.tid = tid;

    std::array<char, 96> buffer;
    const ssize_t size = pread(thread.schedstat.get(), buffer.data(), buffer.size(), 0);
    const std::string_view counts{buffer.data(),
                                  static_cast<std::size_t>(std::max<ssize_t>(size, 0))};
    thread.has_run = counts.empty() || counts != thread.last_counts;
    thread.last_counts = counts;
    if (is_new_descriptor && is_past_share_of_limit(thread.schedstat, share::kThreadFiles)) {
      thread.schedstat = {};
    }
    if (!counts.empty()) thread.cpu = parse_schedstat(counts).running;
    if (is_new && is_first_) thread.cpu_seen = thread.cpu;
  }
  watched.threads = std::move(current);
}

}  // namespace profpack
