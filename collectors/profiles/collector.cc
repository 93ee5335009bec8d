#include "collectors/profiles/collector.h"

#include <fmt/format.h>

#include <algorithm>

#include "collectors/profiles/outcome.h"
#include "collectors/threads/crash_watch.h"
#include "collectors/threads/file_lock_holders.h"

namespace profpack {
namespace {

// A target that has ended still has the threads of its crash, or else of a descendant's.
std::vector<DumpedThread> read_threads(const Context& context) {
  if (context.request.crash) return context.request.crash->threads;
  ProcessTree& tree = context.tree();
  if (context.crashes && tree.root().has_ended()) {
    std::vector<Crash> crashes = context.crashes->finish();
    if (!crashes.empty() &&
        (crashes.front().process.pid == tree.root().pid() || tree.live_members().empty())) {
      return std::move(crashes.front().threads);
    }
  }
  const Request& request = context.request;
  auto threads = dump_threads(tree, *context.stopper, request.may_signal_threads);
  find_file_lock_holders(tree, threads, {request.may_see, !request.anonymizes});
  return threads;
}

}  // namespace

Subscription Context::subscribe(Subscription::Fold fold) const {
  return {session->feed(),
          [fold = std::move(fold), also = request.on_event](const Event& event) {
            fold(event);
            if (also) also(event);
          },
          window->end(), window->follows};
}

Wants Context::wall_times() const {
  const bool estimates = std::ranges::any_of(request.collectors, &ProfileKind::has_estimate);
  return profpack::wall_times(
      session, stopper,
      {.with_holders = estimates && !is_command(), .starts_at_exec = is_command()});
}

// A deferred future runs on the first thread that asks for it, and others wait for that one.
Snapshot::Snapshot(Context context, Threads earlier)
    : context_(std::move(context)), dump_(std::move(earlier)) {
  members_ = std::async(std::launch::deferred, [this] {
    context_.tree().refresh();
    return context_.tree().members();
  });
  threads_ = std::async(std::launch::deferred, [this] {
    if (Threads known = dump_.load()) return known;
    members_.get();
    dump_ = std::make_shared<const std::vector<DumpedThread>>(read_threads(context_));
    return dump_.load();
  });
}

const ProbeSnapshot& Snapshot::probe_of(const std::shared_ptr<Member>& member) {
  std::unique_lock lock{mutex_};
  auto& probe = probes_[member.get()];
  if (!probe.valid()) {
    probe = std::async(std::launch::deferred, [member] { return member->read_probe(); });
  }
  lock.unlock();
  return *probe.get();
}

std::unique_ptr<Collector> at_end(const Context& context,
                                  RawProfile (*collect)(const Context&, Snapshot&)) {
  struct AtEnd final : Collector {
    using Collector::Collector;
    RawProfile finish(Snapshot& after) override { return collect(this->context, after); }
    RawProfile (*collect)(const Context&, Snapshot&) = nullptr;
  };
  auto collector = std::make_unique<AtEnd>(context);
  collector->collect = collect;
  return collector;
}

void Window::close() {
  std::call_once(closing_, [this] { length_ = Clock::now() - start; });
  end_.request_stop();
}

Collector::Collector(Context given) : context(std::move(given)) {}

Request request_for(const ProfileKind& kind, Duration window) {
  Request request{.collectors = {&kind}, .names_collectors = true, .observes = false};
  const bool is_trace = kind.span == ProfileKind::Span::kTraceWindow;
  (is_trace ? request.trace_window : request.cpu_window) = window;
  return request;
}

Obstacle early_end(Duration length, bool has_target_ended) {
  const double seconds = std::chrono::duration<double>{length}.count();
  if (!has_target_ended) {
    return {fmt::format("cancelled after {:.1f}s", seconds),
            "let the capture finish for a whole window"};
  }
  return {fmt::format("the target exited after {:.1f}s", seconds),
          "profile its whole life with: profpack run -- COMMAND"};
}

RawProfile only_profile(std::vector<Outcome>& outcomes) {
  Outcome& outcome = outcomes.front();
  if (!outcome.profile) throw Unavailable{outcome.why_not};
  return std::move(*outcome.profile);
}

}  // namespace profpack
