// The tcmalloc and growth profiles, which the gperftools engine copies into the region when asked.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <thread>

#include "collectors/link/engine_link.h"
#include "collectors/profiles/probe_profile.h"

namespace profpack {
namespace {

using region::Engine;

constexpr Duration kPatienceAfterCancel = 500ms;

struct Answer {
  EngineLink link;
  bool has_come = false;
};
using Answers = std::map<const Member*, Answer>;

// Requests the job from every process's engine at once, and waits for the answers.
Answers ask_engines(const Context& context, EngineLink::Job job) {
  context.tree().refresh();
  const auto members = context.tree().live_members();
  Answers answers;
  for (const auto& live : members) {
    try {
      answers.emplace(live.member.get(), Answer{EngineLink{live.member->current_region(),
                                                           ForeignClock::of(live.process.get())}});
    } catch (const Unavailable&) {
      continue;  // the reason is reported when the process is read
    }
  }
  for (auto deadline = Clock::now() + EngineLink::kLongestCall; Clock::now() < deadline;) {
    bool is_waiting = false;
    for (const auto& [member, process] : members) {
      const auto found = answers.find(member.get());
      if (found == answers.end() || found->second.has_come) continue;
      found->second.has_come = found->second.link.poll(job);
      if (process->has_ended()) member->refresh();
      is_waiting |= !found->second.has_come && !member->has_ended();
    }
    if (!is_waiting) break;
    std::this_thread::sleep_for(1ms);
    if (context.stop.stop_requested()) {
      deadline = std::min(deadline, Clock::now() + kPatienceAfterCancel);
    }
  }
  return answers;
}

// Throws Unavailable unless the snapshot has the figures of this moment, or of the process's exit.
const Engine& checked_engine(const Member& member, const ProbeSnapshot& snapshot,
                             const Answers& answers, bool needs_sampling) {
  if ((snapshot.flags & region::kEngineWanted) == 0) throw Unavailable{engine_is_off()};
  if (!snapshot.engine) {
    throw Unavailable{"the program has not reached its main function, where the engine starts",
                      "look for what holds up its libraries' constructors"};
  }
  check_allocator(*snapshot.engine, needs_sampling);
  if (snapshot.engine->state == region::EngineState::kExited) return *snapshot.engine;
  const auto answer = answers.find(&member);
  if (answer != answers.end() && answer->second.has_come) return *snapshot.engine;
  if (member.has_ended()) {
    throw Unavailable{"the process ended without calling exit, so tcmalloc's figures went with it",
                      "capture it while it runs; the heap profile outlives it"};
  }
  if (answer == answers.end())
    throw Unavailable{"the process has only just started", "capture again"};
  throw Unavailable{engine_hangs()};
}

// The engine's thread has the probe where another has its start routine, above libc's two frames.
bool is_engines_own(const Stack& stack) {
  return stack.root == StackRoot::kFirstFrame && stack.frames.size() > 2 &&
         stack.frames.end()[-3].is_in_probe();
}

Stack without_allocator(Stack stack) {
  const auto caller = std::ranges::find_if(stack.frames, [](const Frame& frame) {
    return !frame.is_in_probe() && !file_name_of(frame.module->path).starts_with("libtcmalloc");
  });
  if (caller != stack.frames.end()) stack.frames.erase(stack.frames.begin(), caller);
  return stack;
}

void add_site(const Member& member, const ProbeSite& site, RawProfile& profile) {
  const auto count = static_cast<double>(site.counters[region::kLive]);
  const auto bytes = static_cast<double>(site.counters[region::kLiveBytes]);
  const auto rounding = static_cast<double>(site.counters[region::kLiveRounding]);
  const double scale = sampling_scale(count, bytes + rounding, site.key.heap_rate);
  const auto scaled = [&](double value) {
    return static_cast<std::int64_t>(std::min(value * scale, 1e18));
  };
  profile.samples.push_back({{member.label()},
                             without_allocator(site.stack),
                             {scaled(count), scaled(bytes)},
                             {{"bytes", static_cast<std::int64_t>(site.first_size)}}});
  if (site.stack.root == StackRoot::kLost) profile.lost += site.counters[region::kLive];
}

RawProfile collect(const Context& context, ProfileShape shape, const ProbeReader& read) {
  try {
    Snapshot answered{context};
    RawProfile profile = collect_from_probes(context, answered, std::move(shape), read);
    profile.source = "gperftools";
    return profile;
  } catch (const Unavailable& error) {
    if (error.obstacle() == engine_hangs()) throw std::runtime_error{error.obstacle().reason};
    throw;
  }
}

RawProfile collect_tcmalloc(const Context& context) {
  const Answers answers = ask_engines(context, &Engine::heap);
  const auto read = [&](Member& member, const ProbeSnapshot& snapshot, RawProfile& profile) {
    // A child that has ended holds no memory. What the target itself left is worth seeing.
    if (member.has_ended() && &member != &context.tree().root()) return;
    const Engine& engine = checked_engine(member, snapshot, answers, true);
    for (const ProbeSite& site : snapshot.sites) {
      if (site.key.kind != region::SiteKind::kTcmalloc || is_engines_own(site.stack)) continue;
      add_site(member, site, profile);
    }
    if (profile.shape.period == 0) profile.shape.period = engine.heap_rate;
    profile.attachments["system/tcmalloc.txt"] += fmt::format(
        "pid {}\n{}\n", member.pid(),
        EngineLink{member.region(), ForeignClock::of(member.process().get())}.allocator_report());
    if (!member.has_ended()) {
      profile.allocator_slack = profile.allocator_slack.value_or(0) + engine.slack_bytes;
    }
  };
  RawProfile profile =
      collect(context,
              {.sample_types = {{"inuse_objects", "count"}, {"inuse_space", "bytes"}},
               .period_type = {"space", "bytes"},
               .period = 0},
              read);
  // If the target failed and only ended children were read, report the target's reason.
  if (profile.attachments.empty() && !profile.gaps.empty()) throw Unavailable{profile.gaps.front()};
  return profile;
}

RawProfile collect_growth(const Context& context) {
  const Answers answers = ask_engines(context, &Engine::growth);
  const auto read = [&](Member& member, const ProbeSnapshot& snapshot, RawProfile& profile) {
    checked_engine(member, snapshot, answers, false);
    for (const ProbeSite& site : snapshot.sites) {
      if (site.key.kind == region::SiteKind::kGrowth) add_site(member, site, profile);
    }
  };
  return collect(context,
                 {.sample_types = {{"objects", "count"}, {"space", "bytes"}},
                  .period_type = {"space", "bytes"},
                  .period = 1},
                 read);
}

class EngineCollector final : public Collector {
 public:
  using Collect = RawProfile(const Context&);

  EngineCollector(const Context& given, Collect* collect) : Collector(given), collect_(collect) {}

  [[nodiscard]] bool applies() const override {
    return std::ranges::any_of(context.tree().members(), [](const auto& member) {
      try {
        return member->has_region() && has_engine(*member->region());
      } catch (const Unavailable&) {
        return false;
      }
    });
  }

  // The engine writes its figures only when asked, so a shared snapshot would be too old.
  RawProfile finish(Snapshot& /*after*/) override { return collect_(context); }

 private:
  Collect* collect_;
};

}  // namespace

std::unique_ptr<Collector> begin_tcmalloc(const Context& context) {
  return std::make_unique<EngineCollector>(context, collect_tcmalloc);
}

std::unique_ptr<Collector> begin_growth(const Context& context) {
  return std::make_unique<EngineCollector>(context, collect_growth);
}

}  // namespace profpack
