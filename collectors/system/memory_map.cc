#include "collectors/system/memory_map.h"

#include <algorithm>
#include <set>

#include "collectors/code/allocators.h"
#include "collectors/link/live_block_list.h"
#include "collectors/linux/distinct_memory.h"
#include "collectors/profiles/probe_profile.h"
#include "collectors/unwind/architecture.h"

namespace profpack {
namespace {

// A data file may be mapped as code too, and its name must stay out of the bundle.
void list_modules(Member& member, const std::vector<Mapping>& mappings, MemoryMap& map) {
  const AddressSpace space = member.address_space();
  std::set<std::string> listed;
  for (const Mapping& mapping : mappings) {
    const Module* module = mapping.is_executable ? space.find(mapping.start) : nullptr;
    if (module == nullptr || module->kind == Module::Kind::kGenerated) continue;
    const std::string_view name = file_name_of(module->path);
    if (!module->image && name.find(".so") == std::string_view::npos) continue;
    if (!listed.insert(module->path + module->build_id).second) continue;
    map.modules.push_back({module->start, module->path, module->build_id});
  }
  map.other_allocator = allocator_library_among(space.modules());
}

// A block that was never touched, or is swapped out, is live and yet takes no memory.
double resident_share_of_live_heap(const Member& member, const Process& process,
                                   Clock::time_point deadline) try {
  const auto region = member.region();
  const std::uint64_t rate = region->header().control.rates_when_on.heap_bytes;
  const std::uint64_t mask = unwind::page_bytes() - 1;
  PageTable pages{process};
  double live = 0;
  double resident = 0;
  for (const region::LiveBlock& block : read_live_blocks(*region)) {
    const std::uint64_t size = block.sample.size + block.sample.rounding;
    if (!pages || Clock::now() > deadline) break;
    if (size == 0) continue;
    const unwind::AddressRange range{block.address & ~mask, (block.address + size + mask) & ~mask};
    const double bytes =
        static_cast<double>(size) * sampling_scale(1, static_cast<double>(block.sample.size), rate);
    live += bytes;
    resident += bytes * (static_cast<double>(pages.resident_bytes(range)) /
                         static_cast<double>(range.size()));
  }
  return live > 0 ? resident / live : 1;
} catch (const Unavailable&) {
  return 1;
}

// An allocator's memory has no mark, but its sampled blocks lie in it. The kernel merges it with
// its neighbours, so only what is near a block counts.
std::uint64_t bytes_around_live_heap(const Member& member, const Process& process,
                                     const std::vector<Mapping>& mappings) try {
  constexpr std::uint64_t kNear = 8 << 20;
  auto blocks = read_live_blocks(*member.region());
  std::ranges::sort(blocks, {}, &region::LiveBlock::address);
  PageTable pages{process};
  std::uint64_t bytes = 0;
  std::uint64_t counted_to = 0;
  for (const region::LiveBlock& block : blocks) {
    const auto after = std::ranges::upper_bound(mappings, block.address, {}, &Mapping::start);
    if (after == mappings.begin() || block.address >= after[-1].end) continue;
    const std::uint64_t page = block.address / unwind::page_bytes() * unwind::page_bytes();
    const std::uint64_t size = block.sample.size / kNear * kNear;
    const std::uint64_t start =
        std::max({counted_to, after[-1].start, page - std::min(page, kNear)});
    counted_to = std::max(start, std::min(after[-1].end, page + size + kNear));
    bytes += pages.resident_bytes({start, counted_to});
  }
  return bytes;
} catch (const Unavailable&) {
  return 0;
}

void look_for_slack(const Member& member, const Process& process,
                    const std::vector<Mapping>& mappings, Clock::time_point deadline,
                    MemoryMap& map) {
  if (map.counts.resident.anonymous < MemoryMap::kLeastSlack || !map.survey) return;
  if (!map.other_allocator.empty()) {
    map.bytes_around_live_heap = bytes_around_live_heap(member, process, mappings);
  } else if (map.survey->resident(MappingKind::kArena) >= MemoryMap::kLeastSlack) {
    map.free_chunks = FreeChunks::of(process, mappings, deadline - (deadline - Clock::now()) / 2);
  }
}

}  // namespace

std::vector<MemoryMap> memory_maps(const ProcessTree& tree, Clock::time_point deadline) {
  const auto members = tree.live_members();
  std::vector<std::shared_ptr<const Process>> processes(members.size());
  std::ranges::transform(members, processes.begin(), &ProcessTree::LiveMember::process);
  std::vector<MemoryMap> maps;
  const auto halfway = deadline - (deadline - Clock::now()) / 2;
  for (const DistinctMemory& memory : distinct_memory(processes, halfway)) {
    const Process& process = *memory.process;
    Member& member =
        *std::ranges::find(members, memory.process, &ProcessTree::LiveMember::process)->member;
    MemoryMap map{member.label(), process.is_fork(), memory.counts, memory.added, memory.is_guess};
    if (Clock::now() < deadline) {
      using enum PageTable::Pages;
      const std::vector<Mapping> mappings = process.mappings();
      list_modules(member, mappings, map);
      map.survey = MappingSurvey::of(process, mappings,
                                     map.is_fork && !maps.empty() ? kOwn : kPresent, deadline);
      map.resident_share_of_live_heap = resident_share_of_live_heap(member, process, deadline);
      look_for_slack(member, process, mappings, deadline, map);
    }
    if (member.is_still_admitted()) maps.push_back(std::move(map));
  }
  return maps;
}

}  // namespace profpack
