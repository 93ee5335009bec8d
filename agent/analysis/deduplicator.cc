#include "agent/analysis/deduplicator.h"

#include <algorithm>

#include "agent/formats/profile_totals.h"

namespace profpack {
namespace {

constexpr std::chrono::seconds kStartTolerance{
    2};  // a start time derives from the boot time, which drifts

std::string_view label_of(const pprof::Profile& profile, const pprof::Sample& sample,
                          std::string_view key) {
  for (const pprof::Label& label : sample.label()) {
    if (text_at(profile, label.key()) == key) return text_at(profile, label.str());
  }
  return {};
}

// Waits that were estimated from outside cover only the window, even in a mixed profile.
bool is_of_window(const pprof::Profile& profile, const pprof::Sample& sample) {
  return profile.sample_type_size() > 1 && label_of(profile, sample, "source") == "sampled";
}

// A sample without a pid is the first process's.
void keep_samples(pprof::Profile& profile, const std::set<std::string>& pids,
                  const std::string& root, bool keeps_windows) {
  erase_where(profile.mutable_sample(), [&](const pprof::Sample& sample) {
    if (is_of_window(profile, sample)) return !keeps_windows;
    const std::string_view pid = label_of(profile, sample, "pid");
    return !pids.contains(pid.empty() ? root : std::string{pid});
  });
}

}  // namespace

// An ended process has no start time in its bundle, so it matches the latest that started earlier.
Deduplicator::Lifetime& Deduplicator::lifetime_of(const manifest::Manifest& manifest,
                                                  const manifest::Process& process) {
  const auto started = parse_stamp(process.started());
  const Moment end = parse_stamp(manifest.end()).value_or(Moment{});
  const bool is_death = manifest.has_death() && process.ended();
  std::vector<Lifetime>& lives = lives_[{manifest.host(), process.pid(), process.name()}];
  const auto is_same = [&](const Lifetime& life) {
    if (started && life.started)
      return std::chrono::abs(*started - *life.started) <= kStartTolerance;
    // A process cannot have been seen after its death.
    if (is_death) return life.died ? life.died == end : life.last_seen <= end;
    return !life.started || *life.started <= end;
  };
  const auto known = std::find_if(lives.rbegin(), lives.rend(), is_same);
  Lifetime& life = known != lives.rend() ? *known : lives.emplace_back();
  if (started) life.started = started;
  if (is_death) life.died = end;
  life.last_seen = std::max(life.last_seen, end);
  return life;
}

bool Deduplicator::remove_superseded(std::size_t number, Contents& contents) {
  const manifest::Manifest& manifest = contents.manifest;
  // Loose profiles and earlier merges do not say which process each figure belongs to.
  if (manifest.format() == 0 || !manifest.sources().empty()) return true;

  std::map<std::string, Lifetime*> lives;
  for (const manifest::Process& process : manifest.processes()) {
    const std::string pid = std::to_string(process.pid());
    if (!lives.contains(pid)) lives[pid] = &lifetime_of(manifest, process);
  }
  const std::string root = std::to_string(manifest.processes(0).pid());
  bool is_in_order = true;
  remove_profiles_if(contents, [&](const manifest::Profile& entry) {
    pprof::Profile* message = message_of(contents, entry.name());
    if (message == nullptr || entry.covers() == "window") return false;
    const std::int64_t taken = message->time_nanos();
    std::set<std::string> new_pids;
    for (const auto& [pid, life] : lives) {
      const bool is_total =
          entry.covers().starts_with("since_") && kind_named(entry.name()).merges_by_difference;
      const auto [known, is_new] =
          life->profiles.try_emplace(entry.name(), Span{taken, taken, number, is_total});
      Span& span = known->second;
      if (is_new) new_pids.insert(pid);
      life->is_repeated |= !is_new;
      is_in_order &= taken <= span.newest_ns;
      if (taken < span.oldest_ns)
        span = {span.newest_ns, taken, number, span.is_running_total && is_total};
    }
    if (new_pids.size() < lives.size()) keep_samples(*message, new_pids, root, true);
    return new_pids.empty() && message->sample().empty();
  });
  return is_in_order;
}

Deduplicator::ProcessCounts Deduplicator::counts(std::optional<Moment> since) const {
  std::map<std::pair<std::string, std::string>, Moment> latest_starts;  // by host and name
  for (const auto& [key, lives] : lives_) {
    Moment& latest = latest_starts[{std::get<0>(key), std::get<2>(key)}];
    for (const Lifetime& life : lives) latest = std::max(latest, life.started.value_or(latest));
  }
  const auto is_total = [](const auto& profile) { return profile.second.is_running_total; };
  ProcessCounts counts;
  for (const auto& [key, lives] : lives_) {
    const Moment latest = latest_starts.at({std::get<0>(key), std::get<2>(key)});
    for (const Lifetime& life : lives) {
      if (life.is_repeated) {
        ++counts.repeated;
      } else if (!life.lies_after(since) && std::ranges::any_of(life.profiles, is_total)) {
        ++counts.without_span;
      }
      if (life.last_seen < latest) ++counts.replaced;
    }
  }
  return counts;
}

std::map<std::size_t, Deduplicator::Parts> Deduplicator::baselines(
    std::optional<Moment> since) const {
  std::map<std::size_t, Parts> baselines;
  for (const auto& [key, lives] : lives_) {
    for (const Lifetime& life : lives) {
      if (life.lies_after(since)) continue;
      for (const auto& [name, span] : life.profiles) {
        if (!span.is_running_total) continue;
        baselines[span.oldest_number][name].insert(std::to_string(std::get<int>(key)));
      }
    }
  }
  return baselines;
}

void Deduplicator::negate(Contents& contents, const Parts& parts) {
  const std::string root = std::to_string(contents.manifest.processes(0).pid());
  remove_profiles_if(contents, [&](const manifest::Profile& entry) {
    pprof::Profile* message = message_of(contents, entry.name());
    if (message == nullptr || !parts.contains(entry.name())) return true;
    keep_samples(*message, parts.at(entry.name()), root, false);
    const bool is_level = kind_named(entry.name()).shows_live_memory;
    for (int column = 0; column < message->sample_type_size(); ++column) {
      // Memory in use is a level and no running total, whichever profile it is in.
      const std::string& type = text_at(*message, message->sample_type(column).type());
      const bool is_total = is_level ? type.starts_with("alloc_") : !type.starts_with("inuse");
      for (pprof::Sample& sample : *message->mutable_sample()) {
        sample.set_value(column, is_total ? -std::max(sample.value(column), -INT64_MAX) : 0);
      }
    }
    return false;
  });
}

}  // namespace profpack
