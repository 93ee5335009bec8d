#include "agent/capture/pipeline.h"

#include <sys/prctl.h>

#include <algorithm>
#include <future>
#include <thread>

#include "agent/capture/observer.h"
#include "collectors/base/units.h"
#include "collectors/inject/injection.h"

namespace profpack {
namespace {

constexpr Duration kWatchInterval = 40ms;

// Cancels the collection when the caller does, or when the request's time is up.
class Cancellation {
 public:
  Cancellation(std::stop_token outside, std::optional<Duration> timeout)
      : link_(std::move(outside), [this] { source_.request_stop(); }) {
    if (!timeout) return;
    timer_ = std::jthread{[this, timeout](const std::stop_token& done) {
      if (sleep_for(done, *timeout)) source_.request_stop();
    }};
  }

  [[nodiscard]] std::stop_token token() const { return source_.get_token(); }

 private:
  std::stop_source source_;
  std::stop_callback<std::function<void()>> link_;
  std::jthread timer_;
};

// A read of /proc can hang for as long as the target does, and nothing interrupts it. So each
// step has a thread of its own, which can be left behind.
template <typename Step>
auto start_detached(std::string name, Step step) {
  std::packaged_task<decltype(step())()> task{[name = std::move(name), step = std::move(step)] {
    prctl(PR_SET_NAME, name.c_str());
    return step();
  }};
  auto result = task.get_future();
  std::thread{std::move(task)}.detach();
  return result;
}

// A step may take its own window, which the target's exit ends, and then the limit.
struct Deadline {
  Duration limit;
  Duration window{};
};

template <typename Result>
Result supervise(std::future<Result> result, const Collection& collection, Deadline deadline) {
  const auto start = Clock::now();
  auto last_uncancelled = start;
  while (result.wait_for(kWatchInterval) != std::future_status::ready) {
    const auto now = Clock::now();
    if (!collection.stop.stop_requested()) last_uncancelled = now;
    if (now - last_uncancelled > kGrace) {
      throw std::runtime_error{"still stuck " + exact_duration(kGrace) + " after the cancel"};
    }
    if (collection.tree().root().has_ended()) {
      deadline.window = std::min<Duration>(deadline.window, now - start);
    }
    if (now - start - deadline.limit > deadline.window) {
      throw std::runtime_error{"stuck for " + exact_duration(deadline.limit)};
    }
  }
  return result.get();
}

std::string cure_for(const std::exception& error, const Collector& collector) {
  // Leaving one profile out would not help the others.
  const auto* failure = dynamic_cast<const std::system_error*>(&error);
  if (failure != nullptr && failure->code() == std::errc::too_many_files_open) {
    return "capture again with a higher hard limit, which under systemd is LimitNOFILE";
  }
  return "capture again; if it recurs, leave it out with --skip " + std::string{collector.name};
}

Outcome run_collector(const Collector& collector, const Collection& collection, Deadline deadline) {
  Outcome outcome{.name = collector.name};
  const auto start = Clock::now();
  try {
    outcome.profile =
        supervise(start_detached("collect-" + std::string{collector.name},
                                 [collector, collection] { return collector.collect(collection); }),
                  collection, deadline);
  } catch (const Unavailable& error) {
    outcome.why_not = error.obstacle();
  } catch (const std::exception& error) {
    outcome.why_not = {error.what(), cure_for(error, collector)};
    outcome.has_failed = true;
  }
  outcome.elapsed = Clock::now() - start;
  outcome.end = std::chrono::system_clock::now();
  return outcome;
}

// The probes that a capture injects, or wakes, sample for as long as this lives.
class InjectedProbes {
 public:
  InjectedProbes(const InjectSettings& settings, Collection& collection) {
    const std::shared_ptr<ProcessTree> tree{collection.session, &collection.tree()};
    const auto injection = std::make_shared<Injection>(tree, settings);
    keeper_ = start_detached(
        "keep-leases", [injection, done = done_.get_token()] { injection->keep_until(done); });
    const auto reach = [tree, injection, stopper = collection.stopper, stop = collection.stop] {
      tree->refresh();
      return injection->reach(tree->live_members(), *stopper, stop);
    };
    try {
      collection.not_injected =
          supervise(start_detached("inject", reach), collection, {kSnapshotLimit});
    } catch (const std::exception& error) {
      collection.not_injected[tree->root().pid()] = {std::string{"not injected: "} + error.what(),
                                                     "capture again"};
    }
  }
  InjectedProbes(const InjectedProbes&) = delete;
  InjectedProbes& operator=(const InjectedProbes&) = delete;
  ~InjectedProbes() {
    done_.request_stop();
    keeper_.wait_for(kGrace);
  }

 private:
  std::stop_source done_;
  std::future<void> keeper_;
};

std::unique_ptr<InjectedProbes> inject_if_asked(const Request& request, Collection& collection) {
  if (!request.injection) return nullptr;
  auto probes = std::make_unique<InjectedProbes>(*request.injection, collection);
  const auto refusal = collection.not_injected.find(collection.tree().root().pid());
  if (refusal != collection.not_injected.end() && request.on_not_injected) {
    request.on_not_injected(refusal->second);
  }
  return probes;
}

// A process may have gained privileges while it was being read.
void drop_refused_processes(Capture& capture) {
  ProcessTree& tree = capture.session->tree();
  for (const auto& live : tree.live_members()) live.member->is_still_admitted();
  if (tree.root().is_expelled()) throw Forbidden{gained_privileges()};
  std::set<std::string> refused;
  for (const pid_t pid : tree.refused()) refused.insert(std::to_string(pid));
  for (Outcome& outcome : capture.outcomes) {
    if (refused.empty() || !outcome.profile) continue;
    std::erase_if(outcome.profile->samples,
                  [&](const RawSample& sample) { return refused.contains(sample.pid()); });
    if (const auto& trace = outcome.profile->trace) {
      std::erase_if(trace->processes, [&](const auto& entry) {
        return refused.contains(std::to_string(entry.first));
      });
    }
    outcome.profile->gaps.push_back(
        {"descendants that have privileges or another user, or may have had, are left out",
         "run profpack capture as root"});
  }
}

bool needs_waits(const Collector* collector) {
  return collector->name == "block" || collector->name == "mutex";
}

// Block and mutex of a process without the probe are estimated beside the CPU window.
void start_estimating_waits(const Request& request, const Collection& collection) {
  if (request.cpu_window == 0ns || collection.release_command ||
      std::ranges::none_of(request.collectors, needs_waits)) {
    return;
  }
  collection.shared->waits = start_detached(
      "estimate-waits",
      [session = collection.session, stopper = collection.stopper, window = request.cpu_window,
       stop = collection.stop] { return estimate_waits(session->tree(), *stopper, window, stop); });
}

// `elapsed` is how long the estimate of waits has run.
Duration window_of(const Collector& collector, const Collection& collection, Duration elapsed) {
  if (collector.name == "cpu") return collection.cpu_window;
  if (collector.name == "trace") return collection.trace_window;
  if (collector.name == "exit") return kUntilExit;
  if (!needs_waits(&collector) || !collection.shared->waits.valid()) return 0ns;
  return std::max(collection.cpu_window - elapsed, 0ns);
}

// Each step holds this, also one that is left behind, and so the modules of its frames stay.
std::shared_ptr<Session> with_pinned_modules(const std::shared_ptr<Session>& session) {
  session->tree().catalog().pin();
  return {session.get(), [session](Session* /*same*/) { session->tree().catalog().unpin(); }};
}

RawProfile wait_for_exit(const Collection& collection) {
  collection.release_command();
  for (int round = 0; !collection.tree().root().has_ended(); ++round) {
    if (!sleep_for(collection.stop, kWatchInterval)) break;
    if (round % 8 == 0) collection.tree().refresh();
    collection.tree().root().refresh();
  }
  return {};
}

bool is_wanted(const Collector& collector, const Request& request, const Collection& collection) {
  return collector.applies == nullptr || request.names_collectors || collector.applies(collection);
}

std::vector<Outcome> read_heap_early(const Request& request, const Collection& collection,
                                     Duration limit) {
  std::vector<Outcome> outcomes;
  for (const Collector* collector : request.collectors) {
    if (collector->name != "heap" && collector->name != "allocs") continue;
    outcomes.push_back(run_collector(*collector, collection, {limit}));
  }
  return outcomes;
}

// A process that is on its way out may have freed its heap, or have taken its figures with it.
void fall_back_on(std::vector<Outcome> early, Capture& capture) {
  Member& root = capture.session->tree().root();
  for (Outcome& reading : early) {
    const auto late = std::ranges::find(capture.outcomes, reading.name, &Outcome::name);
    if (!reading.profile || late == capture.outcomes.end()) continue;
    if (late->profile && !root.has_ended()) continue;
    reading.profile->note = std::string{reading.name} + " was read before the CPU window";
    *late = std::move(reading);
  }
}

}  // namespace

std::string_view Outcome::status() const {
  if (profile) return profile->gaps.empty() ? "ok" : "partial";
  return has_failed ? "failed" : "unavailable";
}

const RawProfile* Capture::profile(std::string_view name) const {
  const auto found = std::ranges::find(outcomes, name, &Outcome::name);
  if (found == outcomes.end()) return nullptr;
  const std::optional<RawProfile>& collected = found->profile;
  return collected ? &*collected : nullptr;
}

Capture run_pipeline(std::shared_ptr<Session> session, const Request& request, std::stop_token stop,
                     std::function<void()> release_command, Duration snapshot_limit) {
  session = with_pinned_modules(session);
  Capture capture{.session = session,
                  .start = std::chrono::system_clock::now(),
                  .tags = request.tags,
                  .anonymizes = request.anonymizes};
  const Cancellation cancellation{std::move(stop), request.timeout};
  Collection collection{.session = std::move(session),
                        .stopper = std::make_shared<ThreadStopper>(request.allows_stops),
                        .stop = cancellation.token(),
                        .cpu_window = request.cpu_window,
                        .trace_window = request.trace_window,
                        .cpu = request.cpu,
                        .may_signal_threads = request.may_signal_threads,
                        .just_died = request.just_died};
  if (release_command) {
    collection.cpu.starts_at_exec = true;
    collection.release_command = [release = std::move(release_command),
                                  shared = collection.shared] {
      release();
      shared->is_released = true;
    };
  }

  const auto injected = inject_if_asked(request, collection);
  std::vector<Outcome> early_heap;
  if (request.reads_heap_first && request.cpu_window > 0ns) {
    early_heap = read_heap_early(request, collection, snapshot_limit);
  }
  std::optional<Observer> observer;
  if (request.observes) observer.emplace(request, collection);
  start_estimating_waits(request, collection);
  const auto run = [&, start = Clock::now()](const Collector& collector) {
    return run_collector(collector, collection,
                         {snapshot_limit, window_of(collector, collection, Clock::now() - start)});
  };

  // The later collectors wait for a command's end, which is too late for its trace.
  const Collector* trace = find_collector("trace");
  std::future<Outcome> early_trace;
  if (collection.release_command && std::ranges::count(request.collectors, trace) > 0) {
    early_trace = std::async(std::launch::async, run, *trace);
  }
  std::span collectors{request.collectors};
  if (!collectors.empty() && collectors.front()->name == "cpu") {
    capture.outcomes.push_back(run(*collectors.front()));
    collectors = collectors.subspan(1);
  } else if (injected) {
    sleep_for(collection.stop, request.cpu_window);  // or the probe would have seen nothing yet
  }
  if (collection.release_command) run({"exit", wait_for_exit});
  for (const Collector* collector : collectors) {
    if (!is_wanted(*collector, request, collection)) continue;
    capture.outcomes.push_back(collector == trace && early_trace.valid() ? early_trace.get()
                                                                         : run(*collector));
  }
  fall_back_on(std::move(early_heap), capture);
  capture.was_cancelled = collection.stop.stop_requested();
  Observation seen = observer ? observer->finish() : Observation{};
  drop_refused_processes(capture);
  forget(capture.session->tree().refused(), seen);
  if (observer) capture.observation = std::make_shared<const Observation>(std::move(seen));
  capture.end = std::chrono::system_clock::now();
  capture.stops = collection.stopper->tally();
  return capture;
}

}  // namespace profpack
