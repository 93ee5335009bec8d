#include "agent/analysis/sightings.h"

#include <algorithm>

#include "agent/formats/profile_totals.h"

namespace profpack {
namespace {

using namespace std::chrono_literals;

constexpr auto kStartTolerance = 2s;  // it is worked out from the time of boot, which drifts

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
  auto& samples = *profile.mutable_sample();
  const auto is_unwanted = [&](const pprof::Sample& sample) {
    if (is_of_window(profile, sample)) return !keeps_windows;
    const std::string_view pid = label_of(profile, sample, "pid");
    return !pids.contains(pid.empty() ? root : std::string{pid});
  };
  samples.erase(std::remove_if(samples.begin(), samples.end(), is_unwanted), samples.end());
}

}  // namespace

// A process that has ended has no start in its bundle. It is the one that had started by then.
Sightings::Life& Sightings::life_of(const manifest::Manifest& manifest,
                                    const manifest::Process& process) {
  const auto started = parse_stamp(process.started());
  const Moment end = parse_stamp(manifest.end()).value_or(Moment{});
  const bool is_death = manifest.has_death() && process.ended();
  std::vector<Life>& lives = lives_[{manifest.host(), process.pid(), process.name()}];
  const auto is_same = [&](const Life& life) {
    if (started && life.started)
      return std::chrono::abs(*started - *life.started) <= kStartTolerance;
    // Nothing of a life is later than its death.
    if (is_death) return life.died ? life.died == end : life.last_seen <= end;
    return !life.started || *life.started <= end;
  };
  const auto known = std::find_if(lives.rbegin(), lives.rend(), is_same);
  Life& life = known != lives.rend() ? *known : lives.emplace_back();
  if (started) life.started = started;
  if (is_death) life.died = end;
  life.last_seen = std::max(life.last_seen, end);
  return life;
}

bool Sightings::keep_news(std::size_t number, Contents& contents) {
  const manifest::Manifest& manifest = contents.manifest;
  // Neither a loose profile nor a merge says whose figures it has.
  if (manifest.format() == 0 || !manifest.sources().empty()) return true;

  std::map<std::string, Life*> lives;
  for (const manifest::Process& process : manifest.processes()) {
    const std::string pid = std::to_string(process.pid());
    if (!lives.contains(pid)) lives[pid] = &life_of(manifest, process);
  }
  const std::string root = std::to_string(manifest.processes(0).pid());
  bool is_in_order = true;
  remove_profiles_if(contents, [&](const manifest::Profile& entry) {
    pprof::Profile* message = message_of(contents, entry.name());
    if (message == nullptr || entry.covers() == "window") return false;
    const std::int64_t taken = message->time_nanos();
    std::set<std::string> news;
    for (const auto& [pid, life] : lives) {
      const bool is_total =
          entry.covers().starts_with("since_") && kind_named(entry.name()).merges_by_difference;
      const auto [known, is_new] =
          life->profiles.try_emplace(entry.name(), Span{taken, taken, number, is_total});
      Span& span = known->second;
      if (is_new) news.insert(pid);
      life->is_repeated |= !is_new;
      is_in_order &= taken <= span.newest_ns;
      if (taken < span.oldest_ns)
        span = {span.newest_ns, taken, number, span.is_running_total && is_total};
    }
    if (news.size() < lives.size()) keep_samples(*message, news, root, true);
    return news.empty() && message->sample().empty();
  });
  return is_in_order;
}

Sightings::Census Sightings::census(std::optional<Moment> since) const {
  std::map<std::pair<std::string, std::string>, Moment> latest_starts;  // by host and name
  for (const auto& [key, lives] : lives_) {
    Moment& latest = latest_starts[{std::get<0>(key), std::get<2>(key)}];
    for (const Life& life : lives) latest = std::max(latest, life.started.value_or(latest));
  }
  const auto is_total = [](const auto& profile) { return profile.second.is_running_total; };
  Census census;
  for (const auto& [key, lives] : lives_) {
    const Moment latest = latest_starts.at({std::get<0>(key), std::get<2>(key)});
    for (const Life& life : lives) {
      if (life.is_repeated) {
        ++census.repeated;
      } else if (!life.lies_after(since) && std::ranges::any_of(life.profiles, is_total)) {
        ++census.without_span;
      }
      if (life.last_seen < latest) ++census.replaced;
    }
  }
  return census;
}

std::map<std::size_t, Sightings::Parts> Sightings::baselines(std::optional<Moment> since) const {
  std::map<std::size_t, Parts> baselines;
  for (const auto& [key, lives] : lives_) {
    for (const Life& life : lives) {
      if (life.lies_after(since)) continue;
      for (const auto& [name, span] : life.profiles) {
        if (!span.is_running_total) continue;
        baselines[span.oldest_number][name].insert(std::to_string(std::get<int>(key)));
      }
    }
  }
  return baselines;
}

void Sightings::negate(Contents& contents, const Parts& parts) {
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
