#pragma once

#include <memory>
#include <mutex>
#include <set>

#include "collectors/code/address_space.h"
#include "collectors/link/probe_region.h"
#include "collectors/link/probe_snapshot.h"
#include "collectors/linux/process.h"

namespace profpack {

// One process of a target. While the process lives, this opens its files and its probe's region, so
// that both can still be read after it ends. Thread-safe.
class Member {
 public:
  Member(ModuleCatalog& catalog, const ProcessFilter& admits, ProcessLabel label,
         FileOrigin origin);

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] ProcessLabel label() const { return state().label; }
  [[nodiscard]] bool has_ended() const { return state().has_ended; }

  // Applies the tree's filter again. Call it after reading the process, which may have called exec
  // meanwhile. A member that fails is expelled: it counts as ended, and its data is dropped.
  bool is_still_admitted();
  [[nodiscard]] bool is_expelled() const { return state().is_expelled; }

  // Null if the process ended before it was seen, or has been retired.
  [[nodiscard]] std::shared_ptr<const Process> process() const { return state().origin.process(); }

  // Notices a new name, an exec, or the end. Cheap while none of them happens.
  void refresh();

  // As it is now or, after death, as it was last seen.
  AddressSpace address_space();

  // The region as last found. Throws Unavailable, with the reason why there is none.
  [[nodiscard]] std::shared_ptr<const ProbeRegion> region() const;
  [[nodiscard]] bool has_region() const { return state().region != nullptr; }
  // The same, after searching the process again.
  std::shared_ptr<const ProbeRegion> current_region();
  void accept_region(std::shared_ptr<const ProbeRegion> region);

  // Whether an exec has replaced one region by another.
  [[nodiscard]] bool has_restarted_probe() const { return state().has_restarted_probe; }

  // The highest memory use seen since the last exec, to within a few MiB, and the threads at that
  // time. `anonymous_bytes` is 0 for a fork, whose memory may all be inherited.
  struct Peak {
    std::int64_t resident_bytes = 0;
    std::int64_t anonymous_bytes = 0;
    int thread_count = 0;
  };
  [[nodiscard]] Peak peak() const { return state().peak; }

  // Throws Unavailable.
  std::shared_ptr<const ProbeSnapshot> read_probe();

  // After the process has ended: takes a final snapshot of its probe, and closes all descriptors.
  void retire();

  // What a crash is read from. A retired member keeps it only for a crash that nobody has read.
  struct Remains {
    std::shared_ptr<const ProbeRegion> region;  // may be null
    FileOrigin origin;
  };
  [[nodiscard]] Remains remains() const;
  void note_crash_read();

  // The modules that it still refers to, which the catalog must keep.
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
    std::shared_ptr<const ProbeSnapshot> final_snapshot;
    std::shared_ptr<const std::set<const Module*>> final_modules;  // those in its stacks
    Peak peak;
    Remains crash;
    bool is_crash_read = false;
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
