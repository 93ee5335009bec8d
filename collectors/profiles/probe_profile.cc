#include "collectors/profiles/probe_profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "collectors/link/probe_obstacles.h"

namespace profpack {
namespace {

constexpr std::size_t kPidsShown = 8;

struct Missing {
  Obstacle obstacle;
  std::vector<pid_t> pids;
};

void mark_estimates(RawProfile& profile, const std::set<pid_t>& pids, bool is_mixed,
                    const std::string& covers) {
  profile.is_estimate = true;
  profile.source = is_mixed ? "probe+sampled" : "sampled";
  if (!is_mixed) {
    profile.covers = covers;
    return;
  }
  for (RawSample& sample : profile.samples) {
    const bool is_estimate = pids.contains(sample.pid());
    sample.labels.push_back({"source", is_estimate ? "sampled" : "probe"});
  }
}

Obstacle gap_for(const Missing& missing) {
  const std::span shown = std::span{missing.pids}.first(std::min(missing.pids.size(), kPidsShown));
  const std::size_t more = missing.pids.size() - shown.size();
  return {fmt::format("pid {}{}: {}", fmt::join(shown, ", "),
                      more > 0 ? fmt::format(" and {} more", more) : "", missing.obstacle.reason),
          missing.obstacle.remedy};
}

bool was_told_to_preload(const Member& member) {
  const auto process = member.process();
  const std::string variables = process ? process->read(process->path_of("environ")) : "";
  return std::ranges::any_of(words_of(variables, {"\0", 1}), [](std::string_view variable) {
    return variable.starts_with("LD_PRELOAD=") &&
           variable.find(region::kProbeLibrary) != std::string_view::npos;
  });
}

Obstacle why_no_probe(const Context& context, const Member& member, Obstacle obstacle) {
  const auto refusal = context.not_injected.find(member.pid());
  if (refusal != context.not_injected.end()) return refusal->second;
  // Under `run`, a probe hands its region over, whatever the permissions.
  if (context.is_command() && (obstacle == no_probe() || obstacle == not_inspectable())) {
    const auto& unfit = context.session->why_command_is_unfit;
    if (unfit && member.pid() == context.tree().root().pid()) return *unfit;
    return {
        "no probe ran in this process: it is static, setuid or 32-bit, uses musl or a glibc before "
        "2.35, lost LD_PRELOAD, has a sanitizer, or ended under a seccomp filter before it was "
        "seen",
        "link it dynamically against a newer glibc, and run it without those"};
  }
  if (obstacle != no_probe() || !was_told_to_preload(context.tree().root())) return obstacle;
  return {
      "the probe was to be preloaded, but this process is setuid, lost LD_PRELOAD or may not read "
      "the probe",
      "pass LD_PRELOAD on to it, or use --inject"};
}

void note_doubts(const ProbeSnapshot& snapshot, RawProfile& profile) {
  if (snapshot.is_damaged) {
    add_gap(profile, {"something has overwritten part of the probe's region",
                      "look for a wild write in the program, and restart it"});
  }
  if ((snapshot.flags & region::kUnwiped) != 0) {
    add_gap(profile, {"a seccomp filter forbids madvise, so events of children that were made "
                      "without fork count as their parent's",
                      "allow it madvise"});
  }
  if ((snapshot.flags & region::kDroppedEvents) != 0) {
    add_gap(profile, {"the probe could map no more stacks of its own, so it dropped some events",
                      "allow it mmap, and more address space"});
  }
  if (const auto cost = cost_of_filter(snapshot.flags)) {
    profile.note = cost->reason + ": " + cost->remedy;
  }
  if (snapshot.injection) profile.covers = "since_attach";
  if ((snapshot.flags & region::kPartlyRedirected) != 0) {
    add_gap(profile, {"some calls could not be redirected to the injected probe, so events are "
                      "missed, and freed blocks may seem live",
                      kRestartRemedy});
  }
}

}  // namespace

RawProfile collect_from_probes(const Context& context, Snapshot& moment, ProfileShape shape,
                               const ProbeReader& read, const Fallback& fallback) {
  RawProfile profile{.shape = std::move(shape), .source = "probe", .covers = "since_start"};
  std::vector<Missing> missing;
  bool has_any = false;
  std::set<pid_t> estimated;
  for (const auto& member : moment.members()) {
    try {
      const ProbeSnapshot& snapshot = moment.probe_of(member);
      read(*member, snapshot, profile);
      has_any = true;
      note_doubts(snapshot, profile);
    } catch (const Unavailable& error) {
      const Obstacle obstacle = why_no_probe(context, *member, error.obstacle());
      if (fallback.estimate && !member->has_region() &&
          fallback.estimate(*member, obstacle, profile)) {
        estimated.insert(member->pid());
        continue;
      }
      auto same = std::ranges::find(missing, obstacle, &Missing::obstacle);
      if (same == missing.end()) same = missing.insert(same, {obstacle});
      same->pids.push_back(member->pid());
    }
  }
  if (!has_any && estimated.empty()) throw Unavailable{missing.front().obstacle};
  if (!estimated.empty()) mark_estimates(profile, estimated, has_any, fallback.covers);

  for (const Missing& group : missing) add_gap(profile, gap_for(group));
  if (context.tree().has_overflowed()) {
    add_gap(profile,
            {fmt::format("only the first {} processes were followed", ProcessTree::kMaxMembers),
             "profile a smaller part of the tree"});
  }
  if (context.tree().may_have_missed_children()) {
    add_gap(profile,
            {"profpack fell behind the command's new processes, so short-lived ones may be missing",
             "leave profpack more CPU time, or start fewer processes at once"});
  }
  if (profile.lost > 0) {
    add_gap(profile, {"there are more stacks than can be kept, so some events have none",
                      "restart the process with higher rates, which sample less"});
  }
  return profile;
}

double sampling_scale(double count, double bytes, std::uint64_t rate) {
  if (rate <= 1 || count == 0 || bytes == 0) return 1;
  return -1 / std::expm1(-bytes / count / static_cast<double>(rate));
}

void check_sampling_was_on(const ProbeSnapshot& snapshot, region::SiteKind kind,
                           std::uint64_t region::Rates::* rate, std::string_view name,
                           RawProfile& profile) {
  if (snapshot.lowest_rates.*rate != 0) return;
  const std::string remedy = "see and set the rates with: profpack rates TARGET";
  const bool has_samples = std::ranges::any_of(
      snapshot.sites, [&](const ProbeSite& site) { return site.key.kind == kind; });
  if (snapshot.rates.*rate == 0 && !has_samples) {
    throw Unavailable{fmt::format("{} sampling is off", name), remedy};
  }
  add_gap(profile,
          {fmt::format("{} sampling was off for part of the process's life", name), remedy});
}

}  // namespace profpack
