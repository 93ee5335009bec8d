#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "collectors/code/address_space.h"
#include "collectors/link/probe_region.h"
#include "collectors/link/probe_snapshot.h"
#include "collectors/linux/process.h"

namespace profpack {

// One process of a target. While it lives, a member takes hold of its files and its probe's
// region, so that both can still be read after its death. Thread-safe.
class Member {
 public:
  Member(ModuleCatalog& catalog, const ProcessFilter& admits, ProcessLabel label,
         FileOrigin origin);

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] ProcessLabel label() const { return state().label; }
  [[nodiscard]] bool has_ended() const { return state().has_ended; }

  // Asks the tree's filter again. Call it after reading the process: an exec may have come between.
  // One that fails is expelled, which counts as ended and yields nothing more.
  bool is_still_admitted();
  [[nodiscard]] bool is_expelled() const { return state().is_expelled; }

  // Null for one that ended before it was seen, or has been retired.
  [[nodiscard]] std::shared_ptr<const Process> process() const { return state().origin.process(); }

  // Notices a new name, an exec, or the end. Cheap while none of them happens.
  void refresh();

  // As it is now or, after death, as it was last seen.
  AddressSpace address_space();

  // The region as last found. Throws Unavailable, with the reason why there is none.
  [[nodiscard]] std::shared_ptr<const ProbeRegion> region() const;
  [[nodiscard]] bool has_region() const { return state().region != nullptr; }
  // The same after looking again.
  std::shared_ptr<const ProbeRegion> current_region();
  void accept_region(std::shared_ptr<const ProbeRegion> region);

  // Whether an exec has replaced one region by another.
  [[nodiscard]] bool has_restarted_probe() const { return state().has_restarted_probe; }

  // The most anonymous memory that this image was seen to have, to a few MiB, and its threads then.
  // Nothing for a fork, whose memory may all be inherited.
  struct Peak {
    std::int64_t resident_bytes = 0;
    std::int64_t anonymous_bytes = 0;
    int thread_count = 0;
  };
  [[nodiscard]] Peak peak() const { return state().peak; }

  // Throws Unavailable.
  std::shared_ptr<const ProbeSnapshot> read_probe();

  // After death: keeps the probe's figures, and lets go of all descriptors.
  void retire();

  // Those that it still points to.
  [[nodiscard]] std::set<const Module*> modules() const;

 private:
  struct State {
    ProcessLabel label;
    FileOrigin origin;
    bool has_ended = false;
    bool is_expelled = false;
    std::uint64_t image_mark = 0;
    Clock::time_point image_seen_at;
    std::shared_ptr<const AddressSpace> last_space;
    std::shared_ptr<const ProbeRegion> region;
    bool has_restarted_probe = false;
    Obstacle why_no_region = no_probe();
    std::shared_ptr<const ProbeSnapshot> last_words;
    std::shared_ptr<const std::set<const Module*>> last_modules;  // of those
    Peak peak;
  };

  // The lock covers only these copies and updates, never a read of /proc, which may hang.
  [[nodiscard]] State state() const {
    const std::scoped_lock lock{mutex_};
    return state_;
  }
  void update(auto change) {
    const std::scoped_lock lock{mutex_};
    change(state_);
  }

  void note_peak(const Process& process, const TaskStat& stat);
  void look_for_region(const Process& process);

  ModuleCatalog& catalog_;
  const ProcessFilter& admits_;
  pid_t pid_;
  mutable std::mutex mutex_;
  State state_;
};

// Why a member was expelled.
Obstacle gained_privileges();

}  // namespace profpack
