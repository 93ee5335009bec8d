#include "probe_snapshot.h"

#include <algorithm>
#include <climits>

#include "memory_view.h"
#include "stack_walker.h"

namespace profpack {
namespace {

using region::Offset;
using region::StackEnd;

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
void drop_nested_allocators(std::vector<Frame>& frames) {
  const auto in_probe = [](const Frame& frame) {
    return frame.module->kind == Module::Kind::kProbe;
  };
  while (frames.size() > 2 && in_probe(frames[1])) {
    frames.erase(frames.begin(), std::find_if_not(frames.begin() + 1, frames.end(), in_probe));
  }
}

// Keeps one chunk at a time: sites are listed newest first, so each chunk is read about once.
class ChunkReader {
 public:
  ChunkReader(const ProbeRegion& region, Offset used) : region_(region), used_(used) {}

  const unwind::MemoryView& holding(Offset offset) {
    if (view_.holds(offset) || offset >= used_) return view_;
    const Offset start = offset / region::kChunkBytes * region::kChunkBytes;
    bytes_.resize(std::min(used_ - start, region::kChunkBytes));
    if (!region_.read(start, bytes_)) bytes_.clear();
    return view_ = {start, start + bytes_.size(), bytes_.data()};
  }

 private:
  const ProbeRegion& region_;
  Offset used_;
  std::vector<std::byte> bytes_;
  unwind::MemoryView view_;
};

}  // namespace

void ProbeModules::update(const region::Header& header) {
  Offset offset = header.newest_module;
  for (std::size_t left = region::kMaxModules; offset != 0 && offset != newest_read_ && left > 0;
       --left) {
    const auto record = region_->read<region::Module>(offset);
    if (!record) break;
    if (by_number_.size() < region::kMaxModules) {
      by_number_[record->number] = &resolve(*record, offset, header);
    }
    offset = record->older;
  }
  newest_read_ = header.newest_module;
}

const Module& ProbeModules::resolve(const region::Module& record, Offset offset,
                                    const region::Header& header) {
  std::string path(std::min<std::size_t>(record.path_bytes, PATH_MAX), '\0');
  if (!region_->read(offset + sizeof record, std::as_writable_bytes(std::span{path}))) path.clear();
  const std::string build_id = to_hex(std::span{record.build_id}.first(
      std::min<std::size_t>(record.build_id_bytes, record.build_id.size())));

  const std::chrono::system_clock::time_point start{Duration{header.start_unix_ns}};
  return space_.catalog().of_record(space_.origin(),
                                    {.path = path,
                                     .build_id = build_id,
                                     .start = record.code_start,
                                     .end = record.code_end,
                                     .file_offset = record.code_file_offset,
                                     .bias = record.bias},
                                    space_.find(record.code_start), start);
}

Stack ProbeModules::stack_of(std::span<const region::Frame> frames, StackEnd end) const {
  Stack stack{.root = root_of(end)};
  stack.frames.reserve(frames.size());
  for (const region::Frame frame : frames) {
    const auto module = by_number_.find(frame.module());
    stack.frames.push_back({module != by_number_.end()
                                ? module->second
                                : &space_.catalog().generated_code(space_.origin()),
                            frame.address()});
  }
  cut_at_false_caller(stack);
  return stack;
}

// The mappings that were last seen of a process that has ended may be an earlier image's.
const Module* ProbeModules::only_module_at(std::uint64_t address) const {
  const Module* found = is_alive_ ? space_.find(address) : nullptr;
  for (const auto& [number, module] : by_number_) {
    if (address < module->start || address >= module->end) continue;
    if (found != nullptr && found != module) return nullptr;
    found = module;
  }
  return found;
}

Stack ProbeModules::stack_by_address(std::span<const region::Frame> frames, StackEnd end) const {
  Stack stack{.root = root_of(end)};
  stack.frames.reserve(frames.size());
  for (const region::Frame frame : frames) {
    const Module* module = only_module_at(frame.address());
    stack.frames.push_back(
        {module != nullptr ? module : &space_.catalog().generated_code(space_.origin()),
         frame.address()});
  }
  return stack;
}

ProbeSnapshot take_snapshot(const std::shared_ptr<const ProbeRegion>& region, AddressSpace space) {
  const auto& process = space.origin().process;
  const auto main_thread = process ? process->thread_stat(process->pid()) : std::nullopt;
  // A header is not copied in one instant. A second copy covers all that the first one lists.
  const Offset newest_site = region->header().newest_site;
  const region::Header header = region->header();
  ProbeModules modules{region, std::move(space)};
  modules.update(header);
  ProbeSnapshot snapshot{header.flags, header.control.rates, header.control.lowest_rates,
                         header.untracked_blocks};
  if (main_thread) snapshot.thread_count = main_thread->thread_count;
  if (header.engine != 0) snapshot.engine = region->read<region::Engine>(header.engine);

  ChunkReader reader{*region, std::min(header.used, region::kChunkBytes * region::kMaxChunks)};
  std::map<Offset, std::size_t> visited;
  std::vector<region::Frame> frames;
  for (Offset offset = newest_site; offset != 0;) {
    unwind::Cursor in{reader.holding(offset), offset};
    const auto site = in.fixed<region::Site>();
    frames.resize(std::min<std::size_t>(site.key.depth, region::kMaxDepth));
    for (region::Frame& frame : frames) frame = in.fixed<region::Frame>();
    snapshot.is_damaged = !in.ok() || site.hash != region::hash_of(site.key, frames) ||
                          !visited.emplace(offset, snapshot.sites.size()).second;
    if (snapshot.is_damaged) break;

    const bool is_from_gperftools = site.key.kind >= region::SiteKind::kTcmalloc;
    Stack stack = is_from_gperftools ? modules.stack_by_address(frames, site.key.end)
                                     : modules.stack_of(frames, site.key.end);
    if (site.key.kind == region::SiteKind::kHeap) drop_nested_allocators(stack.frames);
    snapshot.sites.push_back({site.key, site.first_size, site.counters, std::move(stack)});
    offset = site.older;
  }
  for (const auto [tid, offset] :
       region->read<region::Creators>(sizeof header).value_or(region::Creators{})) {
    const auto site = visited.find(offset);
    if (site != visited.end() && site->second < snapshot.sites.size()) {
      snapshot.creators[tid] = site->second;
    }
  }
  return snapshot;
}

}  // namespace profpack
