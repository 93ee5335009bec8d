#include "agent/schedule/retention.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <map>
#include <set>

#include "agent/bundle/bundle.h"
#include "agent/report/facts.h"
#include "agent/schedule/stored_bundle.h"
#include "collectors/linux/process.h"

namespace profpack {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kNoLimit = "none";

enum class Worth : std::uint8_t { kRoutine, kAlarm, kDeath };

Worth worth_of(const Mark& mark) {
  if (mark.cause_kind == "death") return Worth::kDeath;
  const bool is_alarm = mark.cause_kind == "trigger" || mark.cause_kind == "signal";
  return is_alarm ? Worth::kAlarm : Worth::kRoutine;
}

std::string name_of(pid_t pid) {
  const auto process = Process::open(pid);
  const auto stat = process ? process->thread_stat(pid) : std::nullopt;
  return stat && !stat->process_has_ended() ? stat->name : "";
}

// What tells the jobs of one target apart.
std::string job_of(const Mark& mark) {
  if (!mark.user || mark.limits == kNoLimit) return mark.limits;
  return fmt::format("{} {}", mark.limits, *mark.user);
}

// A mark that records no user or limits could be any job's. It goes to the job that reaches back
// farthest, so that a newcomer with a tighter limit cannot take it. `bundles` are oldest first.
void assign_heirs(std::vector<StoredBundle>& bundles) {
  for (StoredBundle& bundle : bundles) {
    Mark& mark = bundle.mark;
    if (mark.user || mark.limits == kNoLimit) continue;
    const auto heir = std::ranges::find_if(bundles, [&](const StoredBundle& other) {
      return other.mark.user && other.mark.limits != kNoLimit &&
             (mark.limits.empty() || mark.limits == other.mark.limits);
    });
    if (heir == bundles.end()) continue;
    bundle.is_inherited = mark.limits.empty();
    mark.limits = heir->mark.limits;
    mark.user = heir->mark.user;
  }
}

// The bundles that may be pruned to make room for `newest`.
std::vector<StoredBundle> rivals_of(const StoredBundle& newest, std::vector<StoredBundle> bundles,
                                    std::string_view own_name) {
  const Duration now = std::chrono::system_clock::now().time_since_epoch();
  std::erase_if(bundles, [&](const StoredBundle& bundle) {
    const bool is_own = job_of(bundle.mark) == job_of(newest.mark);
    // A newer bundle's own writer prunes for it. One dated in the future predates a clock change.
    const bool is_later = bundle.modified > newest.modified && bundle.modified <= now;
    if (!is_own || is_later || bundle.path == newest.path) return true;
    if (newest.mark.has_failed && !bundle.mark.has_failed) return true;
    // An ended process of this name is the target before a restart; a live one is another instance.
    return bundle.pid != newest.pid && !own_name.empty() && name_of(bundle.pid) == own_name;
  });
  return bundles;
}

std::string unclaimed_text(const std::vector<const StoredBundle*>& group, const Mark& own) {
  const StoredBundle& oldest = *group.front();
  std::string kind = "taken with no limit";
  std::string cure = "only you can remove them";
  if (oldest.mark.limits == own.limits) {
    kind = fmt::format("taken of another user (uid {})", oldest.mark.user.value_or(0));
    cure = "unless a job still watches that user's, " + cure;
  } else if (oldest.mark.limits != kNoLimit) {
    kind = fmt::format("taken with other limits ({})", oldest.mark.limits);
    cure = "unless a job still has those limits, " + cure;
  }
  const std::size_t inherited = std::ranges::count_if(group, &StoredBundle::is_inherited);
  if (inherited > 0) {
    cure += fmt::format(
        ". That counts {} of an earlier version, which the next job in line will "
        "prune once the rest are gone",
        counted(inherited, "bundle"));
  }
  return fmt::format("{} has {} of this target that this job {}, {}: {}{}; {}",
                     oldest.path.parent_path().string(), counted(group.size(), "bundle"),
                     inherited > 0 ? "does not remove" : "will never remove", kind,
                     oldest.path.filename().string(), group.size() > 1 ? " and later" : "", cure);
}

// Warns of other jobs' bundles, which nobody prunes if that job has stopped. Each job warns of each
// other job once; a hidden file records that, for as long as both have bundles in the folder.
std::vector<std::string> news_of_unclaimed(const StoredBundle& newest,
                                           const std::vector<StoredBundle>& bundles) {
  std::map<std::string, std::vector<const StoredBundle*>> by_job;
  for (const StoredBundle& bundle : bundles) by_job[job_of(bundle.mark)].push_back(&bundle);
  const fs::path folder = newest.path.parent_path();
  const std::string prefix = fmt::format(".noted-{}-", newest.mark.target_key);
  std::set<std::string> current;
  std::vector<std::string> news;
  for (const auto& teller : by_job) {
    for (const auto& [job, group] : by_job) {
      const std::string note = prefix + short_hash(fmt::format("{} {}", teller.first, job));
      current.insert(note);
      if (teller.first != job_of(newest.mark) || job == teller.first) continue;
      if (UniqueFd{open((folder / note).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)}) {
        news.push_back(unclaimed_text(group, newest.mark));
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
  if (written == all.end()) return {};  // someone has moved it away already
  assign_heirs(all);
  Pruned pruned{.troubles = news_of_unclaimed(*written, all)};

  const auto is_expired = [&, now = std::time(nullptr)](const StoredBundle& bundle) {
    return limits.max_age && now - bundle.taken > *limits.max_age / 1s;
  };
  std::vector<StoredBundle> bundles = rivals_of(*written, all, process_name);
  std::ranges::stable_sort(bundles, {}, [&](const StoredBundle& bundle) {
    // Failed bundles go first even if unsent, or good ones would be pruned in their place.
    return std::tuple{!is_expired(bundle), !bundle.mark.has_failed, bundle.is_unsent,
                      worth_of(bundle.mark)};
  });
  std::uint64_t count = bundles.size() + 1;
  std::uint64_t bytes = written->bytes;
  for (const StoredBundle& bundle : bundles) bytes += bundle.bytes;
  std::vector<std::string> lost;
  std::string stuck;
  std::size_t inherited = 0;
  for (const StoredBundle& bundle : bundles) {
    const bool is_over =
        count > limits.keep.value_or(count) || bytes > limits.max_bytes.value_or(bytes);
    if (!is_over && !is_expired(bundle)) break;
    // Count it as gone even if it is spared or stuck, or newer bundles would go in its place.
    --count;
    bytes -= bundle.bytes;
    pruned.met_unsent |= bundle.is_unsent;
    if (bundle.is_unsent && unsent == Unsent::kSpared) continue;
    if (remove_bundle(bundle.path)) {
      ++pruned.removed;
      if (bundle.is_inherited) ++inherited;
      if (bundle.is_unsent) lost.push_back(bundle.path);
    } else if (errno != ENOENT) {
      stuck = fmt::format("cannot remove {}: {}; check the folder's permissions",
                          bundle.path.string(), error_text(errno));
    }
  }
  if (inherited > 1) {
    pruned.events.push_back(fmt::format(
        "removed {} of an earlier version's bundles from {}, as they were past this job's limits",
        inherited, newest.parent_path().string()));
  }
  if (!stuck.empty()) pruned.troubles.push_back(stuck);
  if (!lost.empty()) {
    pruned.troubles.push_back(fmt::format(
        "removed {}, which had not been uploaded; mend the upload, or raise the folder's limits",
        join(lost, ", ")));
  }
  return pruned;
}

}  // namespace profpack
