#include "agent/capture/observer.h"

#include <fmt/format.h>
#include <sys/prctl.h>

#include <algorithm>
#include <thread>

namespace profpack {
namespace {

// For all parts together; the second is after a cancel.
constexpr Duration kPatience = 5s;
constexpr Duration kLastPatience = 1500ms;
// Parts whose cost grows with the target settle for less after this long.
constexpr Duration kDetailBudget = 1s;

// Runs `work` on the tree, on a thread that keeps the session alive.
template <typename Work>
auto start(const Collection& collection, Work work) {
  using Result = decltype(work(collection.tree()));
  std::packaged_task<Result()> task{[session = collection.session, work = std::move(work)] {
    prctl(PR_SET_NAME, "observe");
    return work(session->tree());
  }};
  std::future<Result> result = task.get_future();
  try {
    std::thread{std::move(task)}.detach();
  } catch (const std::system_error&) {
    std::promise<Result> failed;
    failed.set_exception(std::current_exception());
    return failed.get_future();
  }
  return result;
}

class Gatherer {
 public:
  Gatherer(std::stop_token stop, std::vector<std::string>& notes)
      : stop_(std::move(stop)), notes_(notes) {}

  template <typename Result>
  void take(std::string_view what, std::future<Result>& part, Result& into) {
    if (!part.valid()) return;
    try {
      while (part.wait_for(0s) != std::future_status::ready) {
        if (stop_.stop_requested()) deadline_ = std::min(deadline_, Clock::now() + kLastPatience);
        if (Clock::now() > deadline_) throw std::runtime_error{"reading it is stuck in the kernel"};
        part.wait_for(40ms);
      }
      into = part.get();
    } catch (const std::exception& error) {
      notes_.push_back(fmt::format("nothing is known about {}: {}", what, error.what()));
    }
  }

 private:
  std::stop_token stop_;
  std::vector<std::string>& notes_;
  Clock::time_point deadline_ = Clock::now() + kPatience;
};

}  // namespace

Observer::Observer(const Request& request, const Collection& collection)
    : request_(request), collection_(collection) {
  // A command's window is its whole life, over which everything grows from nothing.
  if (collection.release_command || request.cpu_window + request.trace_window == 0ns) return;
  window_ = start(collection, [close = close_window_.get_token()](ProcessTree& tree) {
    tree.refresh();
    return watch_window(tree, close);
  });
  if (std::ranges::count(request.collectors, find_collector("heap")) == 0) return;
  heap_before_ = start(collection, [collection](ProcessTree&) -> std::optional<RawProfile> {
    try {
      return collect_heap(collection);
    } catch (const Unavailable&) {
      return std::nullopt;  // the heap profile's own entry says why
    }
  });
}

Observation Observer::finish() {
  close_window_.request_stop();
  Observation seen{.threads = collection_.shared->threads.load()};
  const std::stop_token stop = collection_.stop;
  Gatherer{stop, seen.notes}.take("changes during the window", window_, seen.window);

  Gatherer gatherer{stop, seen.notes};
  const auto budget = Clock::now() + kDetailBudget;
  const auto root = collection_.tree().root().process();
  const auto start_if = [&](bool is_wanted, const auto& work) {
    return is_wanted ? start(collection_, work) : decltype(start(collection_, work)){};
  };

  auto immobile = start(collection_, [stop, known = seen.window.immobile](ProcessTree& tree) {
    return watch_immobile(tree, known, stop);
  });
  auto stalls = start_if(seen.threads != nullptr, [stop, dump = seen.threads](ProcessTree& tree) {
    return find_stalls(tree, *dump, stop);
  });
  auto host = start(collection_, [](ProcessTree&) { return host_facts(); });
  auto distribution = start(collection_, [=](ProcessTree&) { return distribution_of(root.get()); });
  auto cgroup = start_if(root != nullptr, [=](ProcessTree&) { return cgroup_facts(*root); });
  auto processes =
      start(collection_, [=](ProcessTree& tree) { return process_facts(tree, budget); });
  auto memory = start(collection_, [=](ProcessTree& tree) { return memory_maps(tree, budget); });
  auto arguments = start_if(request_.with_args, masked_arguments_of);
  auto identities = start_if(request_.anonymizes, identities_of);

  gatherer.take("the heap's growth", heap_before_, seen.heap_before);
  gatherer.take("threads stuck in the kernel", immobile, seen.immobile);
  gatherer.take("deadlocks", stalls, seen.stalls);
  gatherer.take("the host", host, seen.host);
  gatherer.take("the distribution", distribution, seen.distribution);
  gatherer.take("the cgroup", cgroup, seen.cgroup);
  gatherer.take("status, limits and descriptors", processes, seen.processes);
  gatherer.take("the memory map", memory, seen.memory);
  gatherer.take("the arguments", arguments, seen.arguments);
  gatherer.take("the target's own host and user names, which may remain", identities,
                seen.identities);
  return seen;
}

void forget(const std::set<pid_t>& pids, Observation& seen) {
  const auto by_key = [&](const auto& entry) { return pids.contains(entry.first); };
  const auto of_process = [&](const auto& entry) { return pids.contains(entry.label.pid); };
  const auto of_thread = [&](const auto& entry) { return pids.contains(entry.label.process.pid); };
  std::erase_if(seen.window.trends, by_key);
  std::erase_if(seen.arguments, by_key);
  std::erase_if(seen.processes, of_process);
  std::erase_if(seen.memory, of_process);
  std::erase_if(seen.window.runners, of_thread);
  std::erase_if(seen.immobile, of_thread);
  std::erase_if(seen.stalls, [&](const Stall& stall) {
    return std::ranges::any_of(stall.threads, of_thread) ||
           (stall.holder && of_thread(*stall.holder));
  });
}

}  // namespace profpack
