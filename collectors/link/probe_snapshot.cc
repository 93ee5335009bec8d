#include "collectors/link/probe_snapshot.h"

#include <algorithm>
#include <climits>
#include <set>
#include <tuple>

#include "collectors/link/site_list.h"
#include "collectors/stacks/stack_walker.h"

namespace profpack {
namespace {

using region::Offset;
using region::StackEnd;

// Limits for one region. A stack takes several times more memory here than there.
constexpr std::size_t kMaxStacks = 125'000;
constexpr std::size_t kMaxFrames = 4'000'000;
constexpr std::size_t kMaxDistinctFrames = 150'000;
constexpr std::size_t kMaxLostSites = 8192;
constexpr std::size_t kMaxKnownSteps = 100'000;

StackRoot root_of(StackEnd end) {
  switch (end) {
    case StackEnd::kRooted: return StackRoot::kFirstFrame;
    case StackEnd::kLost: return StackRoot::kLost;
    case StackEnd::kHandoff: return StackRoot::kHandoff;
    case StackEnd::kSharedLock: return StackRoot::kSharedLock;
    default: return StackRoot::kTruncated;
  }
}

// Where one allocating function calls another, as `operator new` calls `malloc`, the stack starts
// with the outer one and its hook. Neither is the allocation's site.
std::span<const Frame> without_nested_allocators(std::span<const Frame> frames) {
  while (frames.size() > 2 && frames[1].is_in_probe()) {
    frames = {std::ranges::find_if_not(frames.subspan(1), &Frame::is_in_probe), frames.end()};
  }
  return frames;
}

// Adds sites to a snapshot. Beyond the limits, their counters are kept without their stacks.
class SiteCollector {
 public:
  SiteCollector(ProbeSnapshot& snapshot, ProbeModules& modules)
      : snapshot_(snapshot), modules_(modules) {}

  // Returns the site's index in the snapshot.
  std::optional<std::size_t> add(const region::Site& site, std::span<const region::Frame> frames) {
    frame_count_ += frames.size();
    if (snapshot_.sites.size() >= kMaxStacks || frame_count_ > kMaxFrames) return add_lost(site);
    Stack stack = modules_.stack_of(site.key, frames);
    if (stack.root == StackRoot::kLost) return add_lost(site);
    snapshot_.sites.push_back({site.key, site.first_size, site.counters, std::move(stack)});
    return snapshot_.sites.size() - 1;
  }

 private:
  std::optional<std::size_t> add_lost(const region::Site& site) {
    const region::SiteKey key{site.key.kind, StackEnd::kLost, 0, site.key.detail,
                              site.key.heap_rate};
    const std::tuple identity{key.kind, key.detail, key.heap_rate};
    if (!lost_.contains(identity)) {
      if (lost_.size() == kMaxLostSites) {
        snapshot_.is_damaged = true;
        return std::nullopt;
      }
      lost_[identity] = snapshot_.sites.size();
      snapshot_.sites.push_back({key, site.first_size, {}, {.root = StackRoot::kLost}});
    }
    const std::size_t place = lost_[identity];
    auto& sums = snapshot_.sites[place].counters;
    std::ranges::transform(sums, site.counters, sums.begin(), std::plus{});
    return place;
  }

  ProbeSnapshot& snapshot_;
  ProbeModules& modules_;
  std::size_t frame_count_ = 0;
  std::map<std::tuple<region::SiteKind, std::uint32_t, std::uint64_t>, std::size_t> lost_;
};

// A module's record has no hash, so check its addresses against the ELF file that it names.
bool is_consistent(const Module& module) {
  return !module.image || module.image->bias_of({.start = module.start,
                                                 .file_offset = module.file_offset}) == module.bias;
}

}  // namespace

// A probe uses each module number once. Enforcing that bounds the work, even in a forged region.
void ProbeModules::update(const region::Header& header) {
  const std::size_t known = by_number_.size();
  for (Offset offset = header.newest_module; offset != 0 && offset != newest_read_;) {
    const auto record = region_->read<region::Module>(offset);
    if (!record || record->number == 0 || record->number > region::kMaxModules ||
        by_number_.contains(record->number)) {
      is_damaged_ = true;
      break;
    }
    Recorded& entry = by_number_[record->number];
    if (const Module* module = resolve(*record, offset, header)) {
      entry = {module, {record->code_start, record->code_end}};
    } else {
      is_damaged_ = true;
    }
    offset = record->older;
  }
  newest_read_ = header.newest_module;
  if (by_number_.size() == known) return;
  index_by_address();
  steps_.clear();
  tail_calls_ = TailCalls{[modules = all_modules()] { return modules; }};
}

// The probe records only the modules that it has met in a stack.
std::set<const Module*> ProbeModules::all_modules() const {
  std::set<const Module*> modules = space_.modules();
  for (const auto& [number, entry] : by_number_) {
    if (entry.module != nullptr) modules.insert(entry.module);
  }
  return modules;
}

void ProbeModules::index_by_address() {
  std::multimap<std::uint64_t, const Module*> edges;
  std::set<const Module*> listed;
  for (const auto& [number, entry] : by_number_) {
    const Module* module = entry.module;
    if (module == nullptr || module->start >= module->end || !listed.insert(module).second)
      continue;
    edges.insert({{module->start, module}, {module->end, module}});
  }
  by_address_.clear();
  std::set<const Module*> open;
  for (const auto& [address, module] : edges) {
    if (open.erase(module) == 0) open.insert(module);
    by_address_[address] = {open.size(), open.size() == 1 ? *open.begin() : nullptr};
  }
}

const Module* ProbeModules::resolve(const region::Module& record, Offset offset,
                                    const region::Header& header) {
  std::string path(std::min<std::size_t>(record.path_bytes, PATH_MAX), '\0');
  if (!region_->read(offset + sizeof record, std::as_writable_bytes(std::span{path}))) path.clear();
  if (file_name_of(path).size() > NAME_MAX) return nullptr;
  const std::string build_id = to_hex(std::span{record.build_id}.first(
      std::min<std::size_t>(record.build_id_bytes, record.build_id.size())));

  const std::chrono::system_clock::time_point start{Duration{header.start_unix_ns}};
  const Module& module = space_.catalog().of_record(space_.origin(),
                                                    {.path = path,
                                                     .build_id = build_id,
                                                     .start = record.code_start,
                                                     .end = record.code_end,
                                                     .file_offset = record.code_file_offset,
                                                     .bias = record.bias},
                                                    space_.find(record.code_start), start);
  return is_consistent(module) ? &module : nullptr;
}

std::size_t ProbeModules::StepHash::operator()(const Step& step) const noexcept {
  return region::mix(std::hash<Frame>{}(step.first), std::hash<Frame>{}(step.second));
}

const ProbeModules::CheckedStep& ProbeModules::checked(const Frame& callee, const Frame& caller) {
  if (const auto known = steps_.find({callee, caller}); known != steps_.end()) return known->second;
  if (steps_.size() == kMaxKnownSteps) steps_.clear();
  CheckedStep step{is_false_call(callee, caller)};
  if (!step.is_false) step.tail_callers = tail_calls_.missing_between(&callee, caller);
  return steps_[{callee, caller}] = std::move(step);
}

template <typename Find>
Stack ProbeModules::assemble(std::span<const region::Frame> frames, StackEnd end, Find module_of) {
  StackRoot root = root_of(end);
  std::vector<Frame> found;
  found.reserve(frames.size());
  for (const region::Frame recorded : frames) {
    const Frame frame{module_of(recorded), recorded.address()};
    if (frame.module == nullptr) {
      root = StackRoot::kTruncated;
      break;
    }
    if (!distinct_frames_.contains(recorded.bits)) {
      if (distinct_frames_.size() == kMaxDistinctFrames) return {.root = StackRoot::kLost};
      distinct_frames_.insert(recorded.bits);
    }
    if (!found.empty()) {
      const CheckedStep& step = checked(found.back(), frame);
      if (step.is_false) {
        root = StackRoot::kTruncated;
        break;
      }
      found.insert(found.end(), step.tail_callers.begin(), step.tail_callers.end());
    }
    found.push_back(frame);
  }
  // The probe's frames are hidden, so this would show as a complete but empty stack.
  if (root == StackRoot::kFirstFrame && std::ranges::all_of(found, &Frame::is_in_probe)) {
    root = StackRoot::kTruncated;
  }
  return {std::move(found), root};
}

Stack ProbeModules::stack_of(std::span<const region::Frame> frames, StackEnd end) {
  return assemble(frames, end, [&](region::Frame frame) -> const Module* {
    if (frame.module() == 0) return &space_.catalog().generated_code(space_.origin());
    const auto found = by_number_.find(frame.module());
    const bool is_there = found != by_number_.end() && found->second.code.contains(frame.address());
    return is_there ? found->second.module : nullptr;
  });
}

Stack ProbeModules::stack_of(const region::SiteKey& site, std::span<const region::Frame> frames) {
  if (site.kind >= region::SiteKind::kTcmalloc) {
    const Stack stack = stack_by_address(frames, site.end);
    return {intern(stack.frames), stack.root};
  }
  const Stack stack = stack_of(frames, site.end);
  std::span<const Frame> own = stack.frames;
  if (site.kind == region::SiteKind::kHeap) own = without_nested_allocators(own);
  if (own.empty()) return {.root = stack.root};
  std::vector<Frame> whole = tail_calls_.missing_between(nullptr, own.front());
  whole.insert(whole.end(), own.begin(), own.end());
  return {intern(whole), stack.root};
}

// Once a process has ended, its last known mappings may date from before an exec.
const Module* ProbeModules::only_module_at(std::uint64_t address) const {
  const Module* mapped = is_alive_ ? space_.find(address) : nullptr;
  const auto after = by_address_.upper_bound(address);
  const ModulesInRange recorded =
      after != by_address_.begin() ? std::prev(after)->second : ModulesInRange{};
  if (recorded.count == 0) return mapped;
  return mapped == nullptr || mapped == recorded.only ? recorded.only : nullptr;
}

Stack ProbeModules::stack_by_address(std::span<const region::Frame> frames, StackEnd end) {
  return assemble(frames, end, [&](region::Frame frame) {
    const Module* module = only_module_at(frame.address());
    return module != nullptr ? module : &space_.catalog().generated_code(space_.origin());
  });
}

ProbeSnapshot take_snapshot(const std::shared_ptr<const ProbeRegion>& region, AddressSpace space) {
  const auto& process = space.origin().view;
  const int thread_count = process ? process->thread_count() : 0;
  // Copying the header is not atomic. A second copy's `used` and modules cover the first's sites.
  const Offset newest_site = region->header().newest_site;
  const region::Header header = region->header();
  ProbeModules modules{region, std::move(space)};
  modules.update(header);
  ProbeSnapshot snapshot{header.flags, header.control.rates, header.control.lowest_rates,
                         header.untracked_blocks};
  snapshot.thread_count = thread_count;
  snapshot.start_unix_ns = header.start_unix_ns;
  if (header.injection != 0) snapshot.injection = region->read<region::Injection>(header.injection);
  if (header.engine != 0) snapshot.engine = region->read<region::Engine>(header.engine);

  std::map<Offset, std::vector<pid_t>> created_at;
  for (const auto [tid, offset] :
       region->read<region::Creators>(sizeof header).value_or(region::Creators{})) {
    if (offset != 0) created_at[offset].push_back(tid);
  }
  const SiteList list{*region, newest_site, header.used};
  snapshot.is_damaged = list.is_damaged() || modules.is_damaged();
  SiteCollector collector{snapshot, modules};
  const std::vector<const SiteList::Entry*> entries = list.heaviest_first();
  snapshot.sites.reserve(std::min(entries.size(), kMaxStacks + kMaxLostSites));
  for (const SiteList::Entry* entry : entries) {
    const auto place = collector.add(entry->site, list.frames_of(*entry));
    const auto threads = created_at.find(entry->offset);
    if (!place || threads == created_at.end()) continue;
    for (const pid_t tid : threads->second) snapshot.creators[tid] = *place;
  }
  return snapshot;
}

ProbeModules::ProbeModules(std::shared_ptr<const ProbeRegion> region, AddressSpace space)
    : region_(std::move(region)), space_(std::move(space)) {}

}  // namespace profpack
