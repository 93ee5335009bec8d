#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "collectors/feed/sources.h"
#include "collectors/inject/lease.h"
#include "collectors/linux/process.h"
#include "collectors/profiles/kinds.h"

namespace profpack {

struct Crash;
struct RawProfile;
class ProcessTree;

inline constexpr Duration kUntilExit = Duration::max();

// How long a collector may take to begin, and to finish.
inline constexpr Duration kSnapshotLimit = 60s;

// The profiles that a history keeps.
enum class Past : bool { kRecent, kResident };

// A file, or a unit's journal, that goes into the bundle.
struct Attachment {
  std::string name;    // in the bundle
  std::string source;  // the file's path, or the unit
  bool is_journal = false;
};

// One capture, checked and ready for the pipeline.
struct Request {
  std::vector<const ProfileKind*> collectors;  // in the table's order
  Duration cpu_window{};
  Duration trace_window{};
  CpuSettings cpu;
  bool may_signal_threads = false;
  std::optional<Duration> timeout;
  bool allows_stops = false;
  bool forbids_stops = false;  // even those that an agent was started to make
  bool with_children = true;
  bool with_args = false;
  bool with_data = false;  // adds what the program's own data may show in
  bool anonymizes = false;
  ProcessFilter may_see;          // the processes outside the target that the caller may be told of
  bool reads_heap_first = false;  // for a target that may not outlive the CPU window
  std::set<pid_t> just_died;      // descendants whose heap is wanted as it stood
  std::shared_ptr<const Crash> crash;  // that the bundle is about; its threads are the dump
  // Null unless the agent keeps a history. Gives that tree's, or throws Unavailable.
  std::function<RawProfile(const ProcessTree&, Past)> read_history;
  bool names_collectors = false;
  bool observes = true;  // collects the facts for findings and system/; only for a bundle
  std::map<std::string, std::string> tags;
  std::vector<Attachment> attachments;
  std::optional<InjectSettings> injection;
  std::function<void(const Obstacle&)> on_not_injected;  // for the root, before any window
  std::function<void(const Event&)> on_event;            // sees what the collectors are fed

  // Whether --strict fails if that profile is not whole.
  [[nodiscard]] bool insists_on(std::string_view profile) const {
    const ProfileKind* kind = find_profile_kind(profile);
    return names_collectors || kind == nullptr || kind->counts_for_strict;
  }
};

// For one profile with no bundle around it. `window` is the one that its kind uses.
Request request_for(const ProfileKind& kind, Duration window = {});

}  // namespace profpack
