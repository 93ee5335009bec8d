#include "agent/analysis/module_match.h"

#include <fmt/format.h>

#include <algorithm>

#include "collectors/code/call_graph.h"
#include "collectors/code/frame_size.h"
#include "collectors/code/image.h"

namespace profpack {
namespace {

constexpr std::uint64_t kLongestCall = 8;
constexpr std::size_t kFewestCalls = 3;
// A few addresses may follow no call, as in a signal handler's stack.
constexpr std::size_t kCallsForEachDoubt = 20;

std::uint64_t page_start(std::uint64_t address) { return address & ~(unwind::page_bytes() - 1); }
std::uint64_t page_end(std::uint64_t address) {
  return page_start(address + unwind::page_bytes() - 1);
}

std::optional<std::uint64_t> bias_in(const Image& image, const Placement& placement) {
  return image.bias_of({.start = placement.start, .file_offset = placement.file_offset});
}

// objcopy does not keep a debug file's offsets, so the segment is known only by its size.
std::optional<std::uint64_t> bias_by_size(const ElfSummary& file, const Placement& placement) {
  std::optional<std::uint64_t> bias;
  for (const ElfSummary::Segment& code : file.code_segments) {
    const std::uint64_t size = page_end(code.address + code.size) - page_start(code.address);
    if (size != page_end(placement.limit) - placement.start) continue;
    if (bias) return std::nullopt;
    bias = placement.start - page_start(code.address);
  }
  return bias;
}

std::optional<std::uint64_t> bias_of(const std::vector<StoredElf>& files,
                                     const Placement& placement) {
  if (files.front().summary.is_fixed) return 0;
  for (const StoredElf& file : files) {
    if (file.summary.has_code) return bias_in(Image{open_regular(file.path), nullptr}, placement);
  }
  return bias_by_size(files.front().summary, placement);
}

bool ends_where_code_does(const ElfSummary& file, const Placement& placement) {
  const std::uint64_t end = page_end(placement.file_offset + placement.limit - placement.start);
  return std::ranges::any_of(file.code_segments, [&](const ElfSummary::Segment& code) {
    return page_end(code.file_offset + code.size) == end;
  });
}

}  // namespace

ModuleMatch::ModuleMatch(const WantedModule& module, DebugStore& store) {
  if (module.build_id.empty()) {
    match_by_code(module, store);
  } else {
    match_by_build_id(module, store);
  }
}

std::vector<SourceFrame> ModuleMatch::look_up(const Placement& placement, std::uint64_t address) {
  const auto bias = biases_.find(placement);
  if (!symbols_ || bias == biases_.end() || doubted_.contains(address - bias->second)) return {};
  if (address < placement.start || address >= placement.limit) return {};
  return symbols_->lookup(address - bias->second);
}

std::vector<SourceFrame> ModuleMatch::look_up_linked(std::uint64_t address) {
  return symbols_ ? symbols_->lookup(address) : std::vector<SourceFrame>{};
}

void ModuleMatch::match_by_build_id(const WantedModule& module, DebugStore& store) {
  const std::vector<StoredElf> files = store.files_of(module.build_id);
  if (!files.empty()) {
    for (const auto& [placement, calls] : module.calls) {
      if (const auto bias = bias_of(files, placement)) biases_[placement] = *bias;
    }
    if (biases_.empty()) {
      account_ = fmt::format("{} does not tell where the code was loaded; add the binary itself",
                             files.front().origin());
      return;
    }
    symbols_ = store.load(files.front());
    account_ = "from " + files.front().origin();
    if (symbols_->has_lines() || files.front().summary.has_symbol_table) return;
    account_ += ", which is stripped too";
  } else {
    account_ = fmt::format("no debug file has its build ID, {}", module.build_id);
  }
  for (const StoredElf& file : store.namesakes_of(module.path, module.build_id)) {
    const std::string& theirs = file.summary.build_id;
    if (theirs == module.build_id) continue;
    refuse(file, fmt::format("it is from another build ({}, not {})",
                             theirs.empty() ? "no build ID" : theirs, module.build_id));
  }
}

// Without a build ID the code itself must be the proof. In another build, few of the profile's
// return addresses would happen to follow a call.
void ModuleMatch::match_by_code(const WantedModule& module, DebugStore& store) {
  account_ = "it has no build ID, so only the binary itself, under that name, can name it";
  std::vector<StoredElf> files = store.namesakes_of(module.path, {});
  std::erase_if(files, [&](const StoredElf& file) { return !file.summary.has_code; });
  std::ranges::stable_partition(files,
                                [](const StoredElf& file) { return file.summary.has_dwarf; });
  for (const StoredElf& file : files) {
    if (!accept_code(module, file)) continue;
    const std::vector<StoredElf> same_build = store.files_of(file.summary.build_id);
    symbols_ = store.load(same_build.empty() ? file : same_build.front());
    has_refused_ = false;
    return;
  }
}

bool ModuleMatch::accept_code(const WantedModule& module, const StoredElf& file) {
  const Image image{open_regular(file.path), FileRoot::of(nullptr)};
  std::set<std::uint64_t> proved;
  biases_.clear();
  doubted_.clear();
  for (const auto& [placement, calls] : module.calls) {
    const auto bias = bias_in(image, placement);
    if (!bias || !ends_where_code_does(file.summary, placement)) {
      refuse(file, "it is from another build: its code has another size");
      return false;
    }
    biases_[placement] = *bias;
    for (const std::uint64_t address : calls) {
      const std::uint64_t end = address - *bias + 1;
      if (ends_with_call(image.read({end - kLongestCall, end}))) {
        proved.insert(end - 1);
      } else if (!image.calls().is_tail_call_frame(end - 1)) {
        doubted_.insert(end - 1);
      }
    }
  }
  if (doubted_.size() * kCallsForEachDoubt > proved.size()) {
    refuse(file, fmt::format("it is from another build: {} of {} return addresses follow no call",
                             doubted_.size(), doubted_.size() + proved.size()));
    return false;
  }
  if (proved.size() < kFewestCalls) {
    refuse(file, "there is no build ID, and too few frames to tell that it is the same build");
    return false;
  }
  account_ = fmt::format("from {}, known not by a build ID but by its size and {} call sites",
                         file.origin(), proved.size());
  return true;
}

void ModuleMatch::refuse(const StoredElf& file, std::string_view why) {
  has_refused_ = true;
  account_ = fmt::format("{} was refused: {}", file.origin(), why);
}

}  // namespace profpack
