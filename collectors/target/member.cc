#include "collectors/target/member.h"

#include <cstring>

#include "collectors/link/crash_record.h"

namespace profpack {
namespace {

// Just after a fork or an exec, the probe may not have made its region yet.
constexpr Duration kProbeStartUp = 1s;
constexpr std::int64_t kPeakStepBytes = 8 << 20;

// Returns false if the state already had this region.
bool adopt(auto& state, std::shared_ptr<const ProbeRegion> region) {
  const bool is_new = !state.region || state.region->identity() != region->identity();
  if (is_new && state.region) state.has_restarted_probe = true;
  state.region = std::move(region);
  return is_new;
}

std::shared_ptr<const std::set<const Module*>> modules_in(const ProbeSnapshot& snapshot) {
  auto modules = std::make_shared<std::set<const Module*>>();
  for (const ProbeSite& site : snapshot.sites) {
    for (const Frame& frame : site.stack.frames) modules->insert(frame.module);
  }
  return modules;
}

}  // namespace

Obstacle gained_privileges() {
  return {"the process has gained privileges or changed user", "run profpack capture as root"};
}

Member::Member(ModuleCatalog& catalog, const ProcessFilter& admits, ProcessLabel label,
               FileOrigin origin)
    : catalog_(catalog),
      admits_(admits),
      pid_(label.pid),
      state_{std::move(label), std::move(origin)} {
  state_.has_ended = !state_.origin.view;
}

void Member::refresh() {
  const State before = state();
  if (before.has_ended) return;
  const Process& process = *before.origin.process();
  const auto stat = process.thread_stat(pid_);
  if (stat) update([&](State& state) { state.label.name = stat->name; });
  if (stat ? stat->process_has_ended() : process.has_ended()) {
    update([](State& state) { state.has_ended = true; });
    return;
  }

  // A daemon drops root without an exec, and its paths must then be opened with its new rights.
  const bool has_dropped_root = before.origin.root->owner().credentials.user == 0 &&
                                process.status().value_or(TaskStatus{}).credentials.user != 0;
  const bool is_new_image =
      stat && (!before.last_space || has_dropped_root ||
               (stat->image_mark != 0 && stat->image_mark != before.image_mark));
  if (is_new_image) {
    if (!is_still_admitted()) return;
    FileOrigin origin = FileOrigin::of(before.origin.process());
    update([&](State& state) {
      state.origin = std::move(origin);
      if (state.image_mark != stat->image_mark) state.peak = {};
      state.image_mark = stat->image_mark;
      state.image_seen_at = Clock::now();
    });
    address_space();
  }
  if (is_new_image || (!before.region && Clock::now() - before.image_seen_at < kProbeStartUp)) {
    look_for_region(process);
  }
  if (stat) note_peak(process, *stat);
  is_still_admitted();
}

void Member::note_peak(const Process& process, const TaskStat& stat) {
  if (stat.resident_bytes < peak().resident_bytes + kPeakStepBytes) return;
  const auto kib = number_after(process.read(process.path_of("status")), "RssAnon:");
  if (!kib) return;
  const auto anonymous_bytes = stat.is_fork ? 0 : static_cast<std::int64_t>(*kib) * 1024;
  update([&](State& state) {
    state.peak = {stat.resident_bytes, anonymous_bytes, stat.thread_count};
  });
}

bool Member::is_still_admitted() {
  const auto process = this->process();
  // A process that is exiting has no memory, which makes it look as if it were not dumpable.
  if (admits_ && process && !admits_(*process) && !process->mappings().empty()) {
    update([](State& state) {
      state = {.label = {state.label.pid},
               .has_ended = true,
               .is_expelled = true,
               .why_no_region = gained_privileges()};
    });
  }
  return !is_expelled();
}

AddressSpace Member::address_space() {
  const State now = state();
  const auto mappings = now.origin.view ? now.origin.view->mappings() : std::vector<Mapping>{};
  if (mappings.empty() && now.last_space) return *now.last_space;
  auto space = std::make_shared<const AddressSpace>(catalog_, now.origin, mappings);
  update([&](State& state) { state.last_space = space; });
  return *space;
}

std::shared_ptr<const ProbeRegion> Member::region() const {
  const State now = state();
  if (!now.region || now.is_expelled) throw Unavailable{now.why_no_region};
  return now.region;
}

std::shared_ptr<const ProbeRegion> Member::current_region() {
  if (const auto process = this->process(); process && !process->has_ended()) {
    look_for_region(*process);
  }
  is_still_admitted();
  return region();
}

void Member::accept_region(std::shared_ptr<const ProbeRegion> region) {
  // The process may have ended already, and then only the region knows its name after an exec.
  const auto name =
      region->read<region::TaskName>(offsetof(region::Header, name)).value_or(region::TaskName{});
  const auto process = this->process();
  region = ProbeRegion::within_share(std::move(region), process ? *process : *Process::gone(pid_));
  update([&](State& state) {
    if (!adopt(state, std::move(region))) return;
    state.label.name.assign(name.data(), strnlen(name.data(), name.size()));
  });
}

void Member::look_for_region(const Process& process) {
  const auto known = state().region;
  try {
    auto found = ProbeRegion::find(process);
    // Replace one that is not held open: its descriptor may have moved, or one may be spare now.
    if (known && known->identity() == found->identity() && known->descriptor() >= 0) return;
    update([&](State& state) {
      // A region that the probe sent meanwhile may be newer than the one found.
      if (state.region == known) adopt(state, std::move(found));
    });
  } catch (const Unavailable& missing) {
    // An exiting process has no mappings, so the failed search proves nothing. Keep the known
    // region, or the earlier reason for having none.
    if ((known || state().why_no_region != no_probe()) && process.mappings().empty()) return;
    update([&](State& state) {
      if (state.region != known) return;
      state.region = nullptr;
      state.why_no_region = missing.obstacle();
    });
  }
}

std::shared_ptr<const ProbeSnapshot> Member::read_probe() try {
  if (auto final_snapshot = state().final_snapshot) return final_snapshot;
  AddressSpace space = address_space();
  return std::make_shared<const ProbeSnapshot>(take_snapshot(current_region(), std::move(space)));
} catch (const Unavailable&) {
  if (auto final_snapshot = state().final_snapshot) return final_snapshot;  // retired meanwhile
  throw;
}

void Member::retire() {
  if (is_expelled()) return;
  std::shared_ptr<const ProbeSnapshot> final_snapshot;
  Obstacle why_none;
  try {
    final_snapshot = read_probe();
  } catch (const Unavailable& missing) {
    why_none = missing.obstacle();
  }
  const auto final_modules = final_snapshot ? modules_in(*final_snapshot) : nullptr;
  const Remains last = remains();
  const bool has_crashed = last.region && read_crash_record(*last.region);
  update([&](State& state) {
    const bool keeps_crash = has_crashed && !state.is_crash_read;
    state = {.label = state.label,
             .has_ended = true,
             .why_no_region = why_none,
             .final_snapshot = final_snapshot,
             .final_modules = final_modules,
             .peak = state.peak,
             .crash = keeps_crash ? Remains{last.region, {nullptr, last.origin.root}} : Remains{}};
  });
}

Member::Remains Member::remains() const {
  const State now = state();
  return now.region ? Remains{now.region, now.origin} : now.crash;
}

void Member::note_crash_read() {
  update([](State& state) {
    state.is_crash_read = true;
    state.crash = {};
  });
}

std::set<const Module*> Member::modules() const {
  const State now = state();
  if (now.final_modules) return *now.final_modules;
  return now.last_space ? now.last_space->modules() : std::set<const Module*>{};
}

}  // namespace profpack
