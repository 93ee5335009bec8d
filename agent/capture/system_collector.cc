#include "agent/capture/system_collector.h"

#include <fmt/format.h>

#include "agent/privacy/masking.h"
#include "collectors/base/task.h"
#include "collectors/code/runtimes.h"
#include "collectors/system/awaited_descriptors.h"
#include "collectors/threads/crash_watch.h"

namespace profpack {
namespace {

// For all parts together; the second is after a cancel.
constexpr Duration kPatience = 5s;
constexpr Duration kLastPatience = 1500ms;
// Parts whose cost grows with the target settle for less after this long.
constexpr Duration kDetailBudget = 1s;
constexpr std::size_t kMostArgumentBytes = 32'768;

std::vector<std::string> shortened(std::vector<std::string> arguments) {
  std::size_t room = kMostArgumentBytes;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    if (arguments[index].size() < room) {
      room -= arguments[index].size() + 1;
      continue;
    }
    const std::size_t left_out = arguments.size() - index - 1;
    arguments.resize(index + 1);
    arguments.back().resize(room);
    arguments.back() += fmt::format("[cut here, with {} more]", left_out);
  }
  return arguments;
}

// Masked, and cut to a length that a manifest can bear.
std::map<pid_t, std::vector<std::string>> masked_arguments_of(const ProcessTree& tree) {
  std::map<pid_t, std::vector<std::string>> all;
  for (const auto& live : tree.live_members()) {
    const auto text = read_file_at(live.process->folder(), live.process->path_of("cmdline"));
    if (!text || !live.member->is_still_admitted()) continue;
    all[live.process->pid()] = shortened(masked_arguments(split_arguments(*text)));
  }
  return all;
}

std::set<std::string> runtime_advice_for(const ProcessTree& tree) {
  std::set<std::string> advice;
  std::set<std::string> programs;
  for (const auto& [member, process] : tree.live_members()) {
    if (!programs.insert(member->label().name).second) continue;
    if (const auto flags = missing_runtime_flags(*process))
      advice.insert(flags->reason + "; " + flags->remedy);
  }
  return advice;
}

// Paths and peers go no further than here, unless they were asked for.
void mask_or_drop_names(SystemFacts& seen, bool with_data) {
  const auto treat = [&](std::string& name) { name = with_data ? masked_value(name) : ""; };
  const auto treat_descriptor = [&](Descriptor& descriptor) {
    treat(descriptor.name);
    if (descriptor.kind == "socket") seen.identities.peers.insert(descriptor.name);
  };
  for (ProcessFacts& process : seen.processes) {
    std::ranges::for_each(process.descriptor_survey.examined, treat_descriptor);
  }
  for (auto& [tid, descriptor] : seen.awaited) treat_descriptor(descriptor);
  for (FileSystem& file_system : seen.file_systems) {
    if (file_system.mount_point != "/") treat(file_system.mount_point);
  }
}

}  // namespace

SystemCollector::SystemCollector(const Context& context) : context_(context) {
  const Request& request = context.request;
  // Over a command's whole life, everything grows from nothing.
  if (!request.observes || context.is_command()) return;
  if (request.cpu_window + request.trace_window == 0ns) return;
  changes_ = start_task<std::shared_ptr<ChangeTracker>>("read-system", [session = context.session] {
    return std::make_shared<ChangeTracker>(session);
  });
}

template <typename Field>
void SystemCollector::start(std::string_view what, Field SystemFacts::* field, const auto& read) {
  const auto task = [session = context_.session, field, read]() -> Update {
    return [field, value = read(session->tree())](SystemFacts& seen) mutable {
      seen.*field = std::move(value);
    };
  };
  parts_.emplace_back(what, start_task<Update>("read-system", task));
}

void SystemCollector::gather() {
  Supervisor supervisor{context_.stop, kPatience, kLastPatience};
  for (auto& [what, part] : std::exchange(parts_, {})) {
    const auto note = [&, name = what](std::string_view why) {
      seen_->notes.push_back(fmt::format("nothing is known about {}: {}", name, why));
    };
    try {
      supervisor.get(std::move(part))(*seen_);
    } catch (const Stuck&) {
      note("reading it is stuck in the kernel");
    } catch (const std::exception& error) {
      note(error.what());
    }
  }
}

std::shared_ptr<SystemFacts> SystemCollector::finish(const Snapshot::Threads& dump) {
  if (!context_.request.observes) return nullptr;
  seen_->threads = dump;
  using Tree = const ProcessTree&;
  if (changes_.valid()) {
    start("changes during the window", &SystemFacts::window,
          [changes = changes_](Tree) { return changes.get()->finish(); });
    gather();
  }
  const auto budget = Clock::now() + kDetailBudget;
  const auto root = context_.tree().root().process();
  const std::stop_token stop = context_.stop;
  start("threads stuck in the kernel", &SystemFacts::immobile,
        [stop, known = seen_->window.immobile](Tree tree) {
          return find_immobile(tree, known, stop);
        });
  if (dump) {
    start("deadlocks", &SystemFacts::stalls,
          [=](Tree tree) { return find_stalls(tree, *dump, stop); });
  }
  if (context_.request.crash) seen_->crashes = {*context_.request.crash};
  const std::shared_ptr<CrashLog> crashes = context_.crashes;
  if (crashes) start("crashes", &SystemFacts::crashes, [=](Tree) { return crashes->finish(); });
  start("the host", &SystemFacts::host, [](Tree) { return host_facts(); });
  start("the distribution", &SystemFacts::distribution,
        [=](Tree) { return distribution_of(root.get()); });
  if (root) start("the cgroup", &SystemFacts::cgroup, [=](Tree) { return cgroup_facts(*root); });
  start("status, limits and descriptors", &SystemFacts::processes,
        [=](Tree tree) { return process_facts(tree, budget); });
  start("the memory map", &SystemFacts::memory,
        [=](Tree tree) { return memory_maps(tree, budget); });
  start("its runtimes", &SystemFacts::runtime_advice, &runtime_advice_for);
  start("its packages", &SystemFacts::origins,
        [=](Tree tree) { return code_origins(tree, budget); });
  if (dump && context_.request.with_data) {
    start("the files and peers that threads wait for", &SystemFacts::awaited,
          [=](Tree tree) { return awaited_descriptors(tree, *dump); });
  }
  if (context_.request.with_args)
    start("the arguments", &SystemFacts::arguments, &masked_arguments_of);
  if (context_.request.anonymizes) {
    start("the target's own host and user names, which may remain", &SystemFacts::identities,
          &identities_of);
  }
  gather();
  start("its file systems", &SystemFacts::file_systems, [processes = seen_->processes](Tree tree) {
    return written_file_systems(tree, processes);
  });
  gather();
  mask_or_drop_names(*seen_, context_.request.with_data);
  if (const std::size_t more = crashes ? crashes->unlisted() : 0) {
    seen_->notes.push_back(fmt::format("{} more crashes, in other places, are not listed", more));
  }
  return seen_;
}

}  // namespace profpack
