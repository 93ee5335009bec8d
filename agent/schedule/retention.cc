#include "retention.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <map>
#include <set>

#include "bundle.h"
#include "facts.h"
#include "process.h"
#include "stored_bundle.h"

namespace profpack {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kNoLimit = "none";

enum class Worth : std::uint8_t { kFailed, kRoutine, kAlarm, kDeath };

Worth worth_of(const Mark& mark) {
  if (mark.has_failed) return Worth::kFailed;
  if (mark.cause_kind == "death") return Worth::kDeath;
  const bool is_alarm = mark.cause_kind == "trigger" || mark.cause_kind == "signal";
  return is_alarm ? Worth::kAlarm : Worth::kRoutine;
}

std::string name_of(pid_t pid) {
  const auto process = Process::open(pid);
  const auto stat = process ? process->thread_stat(pid) : std::nullopt;
  return stat && !stat->process_has_ended() ? stat->name : "";
}

// A mark that does not record limits could be any job's. It goes to the job that reaches back
// farthest, so that a newcomer with a tighter limit cannot take it. `bundles` are oldest first.
bool inherits_unassigned(const Mark& job, const std::vector<StoredBundle>& bundles) {
  const auto oldest = std::ranges::find_if(bundles, [](const StoredBundle& bundle) {
    return !bundle.mark.limits.empty() && bundle.mark.limits != kNoLimit;
  });
  return oldest != bundles.end() && oldest->mark.limits == job.limits;
}

// Those that `newest` may push out.
std::vector<StoredBundle> rivals_of(const StoredBundle& newest, std::vector<StoredBundle> bundles,
                                    std::string_view own_name) {
  const bool inherits = inherits_unassigned(newest.mark, bundles);
  const Duration now = std::chrono::system_clock::now().time_since_epoch();
  std::erase_if(bundles, [&](const StoredBundle& bundle) {
    const bool is_own =
        bundle.mark.limits.empty() ? inherits : bundle.mark.limits == newest.mark.limits;
    // A later one's writer prunes for it. One from the future dates from before the clock was set.
    const bool is_later = bundle.modified > newest.modified && bundle.modified <= now;
    if (!is_own || is_later || bundle.path == newest.path) return true;
    if (newest.mark.has_failed && !bundle.mark.has_failed) return true;
    // An ended namesake is this target before a restart, but a living one is another instance.
    return bundle.pid != newest.pid && !own_name.empty() && name_of(bundle.pid) == own_name;
  });
  return bundles;
}

std::string unclaimed_text(const std::vector<const StoredBundle*>& group) {
  const StoredBundle& oldest = *group.front();
  const bool has_limits = oldest.mark.limits != kNoLimit;
  return fmt::format(
      "{} has {} of this target that this job will never remove, taken with {}: {}{}; {}",
      oldest.path.parent_path().string(), counted(group.size(), "bundle"),
      has_limits ? "other limits (" + oldest.mark.limits + ")" : "no limit",
      oldest.path.filename().string(), group.size() > 1 ? " and later" : "",
      has_limits ? "unless a job still has those limits, only you can remove them"
                 : "only you can remove them");
}

// Nothing shows whether the job that took them still runs, so each job tells of each other kind of
// bundle once. A hidden note remembers that, for as long as both have bundles in the folder.
std::vector<std::string> news_of_unclaimed(const StoredBundle& newest,
                                           const std::vector<StoredBundle>& bundles) {
  std::map<std::string, std::vector<const StoredBundle*>> by_limits;
  for (const StoredBundle& bundle : bundles) {
    if (!bundle.mark.limits.empty()) by_limits[bundle.mark.limits].push_back(&bundle);
  }
  const fs::path folder = newest.path.parent_path();
  const std::string prefix = fmt::format(".noted-{}-", newest.mark.target_key);
  std::set<std::string> current;
  std::vector<std::string> news;
  for (const auto& teller : by_limits) {
    for (const auto& [limits, group] : by_limits) {
      const std::string note = prefix + short_hash(fmt::format("{} {}", teller.first, limits));
      current.insert(note);
      if (teller.first != newest.mark.limits || limits == teller.first) continue;
      if (UniqueFd{open((folder / note).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)}) {
        news.push_back(unclaimed_text(group));
      }
    }
  }
  for (const fs::directory_entry& entry : fs::directory_iterator{folder}) {
    const std::string name = entry.path().filename();
    if (name.starts_with(prefix) && !current.contains(name)) unlink(entry.path().c_str());
  }
  return news;
}

}  // namespace

std::string Retention::text() const {
  if (!has_limit()) return std::string{kNoLimit};
  return joined({keep ? fmt::format("keep={}", *keep) : "",
                 max_age ? fmt::format("max-age={}s", *max_age / 1s) : "",
                 max_bytes ? fmt::format("max-size={}", *max_bytes) : ""},
                ",");
}

Pruned prune(const fs::path& newest, std::string_view target_key, std::string_view process_name,
             const Retention& limits, Unsent unsent) {
  std::vector<StoredBundle> all = stored_bundles(newest.parent_path(), target_key);
  std::ranges::sort(all, {}, [](const StoredBundle& bundle) {
    return std::tie(bundle.taken, bundle.modified, bundle.path);
  });
  const auto written = std::ranges::find(all, newest, &StoredBundle::path);
  if (written == all.end()) return {};  // it has been collected already
  Pruned pruned{.troubles = news_of_unclaimed(*written, all)};

  const auto is_expired = [&, now = std::time(nullptr)](const StoredBundle& bundle) {
    return limits.max_age && now - bundle.taken > *limits.max_age / 1s;
  };
  std::vector<StoredBundle> bundles = rivals_of(*written, all, process_name);
  std::ranges::stable_sort(bundles, {}, [&](const StoredBundle& bundle) {
    return std::tuple{!is_expired(bundle), bundle.is_unsent, worth_of(bundle.mark)};
  });
  std::uint64_t count = bundles.size() + 1;
  std::uint64_t bytes = written->bytes;
  for (const StoredBundle& bundle : bundles) bytes += bundle.bytes;
  std::vector<std::string> lost;
  std::string stuck;
  for (const StoredBundle& bundle : bundles) {
    const bool is_over =
        count > limits.keep.value_or(count) || bytes > limits.max_bytes.value_or(bytes);
    if (!is_over && !is_expired(bundle)) break;
    // One that will not go counts as gone, or newer ones would pay for it.
    --count;
    bytes -= bundle.bytes;
    pruned.met_unsent |= bundle.is_unsent;
    if (bundle.is_unsent && unsent == Unsent::kSpared) continue;
    if (remove_bundle(bundle.path)) {
      ++pruned.removed;
      if (bundle.is_unsent) lost.push_back(bundle.path);
    } else if (errno != ENOENT) {
      stuck = fmt::format("cannot remove {}: {}; check the folder's permissions",
                          bundle.path.string(), error_text(errno));
    }
  }
  if (!stuck.empty()) pruned.troubles.push_back(stuck);
  if (!lost.empty()) {
    pruned.troubles.push_back(fmt::format(
        "removed {}, which had not been uploaded; mend the upload, or raise the folder's limits",
        fmt::join(lost, ", ")));
  }
  return pruned;
}

}  // namespace profpack
