// The probe's region. The input is its start, less the header's list of threads and all but the
// last few creators, which would leave the fuzzer 48 KiB of nothing to change.
#include <algorithm>
#include <cstring>

#include "collectors/link/crash_record.h"
#include "collectors/link/live_block_list.h"
#include "collectors/link/probe_ring.h"
#include "collectors/link/probe_snapshot.h"
#include "collectors/region/sections.h"
#include "fuzz_target.h"

namespace profpack::fuzz {
namespace {

using region::Header;

constexpr std::size_t kHeadBytes = offsetof(Header, control.timer);
constexpr std::size_t kLeftOut = sizeof(Header) + sizeof(region::Creators) - kHeadBytes - 64;
constexpr int kSigned = 64;

class Forgery {
 public:
  // Without slashes, and under a root that is no folder, no path in it leads to a file.
  explicit Forgery(std::string_view input) : bytes_(input) {
    std::ranges::replace(bytes_, '/', '_');
    bytes_.resize(std::max(bytes_.size(), kHeadBytes));
    bytes_.insert(kHeadBytes, kLeftOut, '\0');
  }

  [[nodiscard]] const std::string& bytes() const { return bytes_; }

  template <typename T>
  [[nodiscard]] T at(std::size_t offset) const {
    T value{};
    if (offset < bytes_.size()) bytes_.copy(reinterpret_cast<char*>(&value), sizeof value, offset);
    return value;
  }

  template <typename T>
  void put(std::size_t offset, const T& value) {
    if (offset + sizeof value <= bytes_.size()) std::memcpy(&bytes_[offset], &value, sizeof value);
  }

  // No fuzzer guesses a hash, but a target can compute one. A hash of 0 asks for the right one.
  void sign_sites() {
    std::size_t offset = at<Header>(0).newest_site;
    for (int count = 0; count < kSigned && offset != 0; ++count) {
      auto site = at<region::Site>(offset);
      const auto frames = at<std::array<region::Frame, region::kMaxDepth>>(offset + sizeof site);
      const auto depth = std::min<std::size_t>(site.key.depth, frames.size());
      if (site.hash == 0) site.hash = hash_of(site.key, std::span{frames}.first(depth));
      put(offset, site);
      offset = site.older;
    }
  }

  void sign_crash(const ProbeRegion& unsigned_region) {
    const auto section = region::read_section<region::CrashSection>(unsigned_region, at<Header>(0));
    std::size_t offset = section ? section->newest_thread : 0;
    for (int count = 0; count < kSigned && offset != 0; ++count) {
      const auto thread = at<region::HaltedThread>(offset);
      if (thread.hash == 0) put(offset, hash_of(thread));
      offset = thread.older;
    }
  }

  template <typename Entry>
  void sign_ring() {
    const auto ring = at<region::Ring>(region::ring_offset<Entry>());
    for (std::uint64_t number = ring.count - 3; number != ring.count; ++number) {
      const std::size_t offset = ring.slots + number % Entry::kSlots * sizeof(Entry);
      if (at<std::uint64_t>(offset) == 0) put(offset, hash_of(at<Entry>(offset), number));
    }
  }

 private:
  std::string bytes_;
};

// As if the last few entries had been written since the ring was opened.
template <typename Entry>
std::vector<Entry> latest_entries(const std::shared_ptr<const ProbeRegion>& region) {
  constexpr region::Offset kPlace = region::ring_offset<Entry>();
  std::uint64_t count = region->read<std::uint64_t>(kPlace).value_or(0);
  std::uint64_t earlier = count - (count % 64 == 63 ? count : 3);
  region->write(kPlace, bytes_of(earlier));
  ProbeRing<Entry> ring{region};
  region->write(kPlace, bytes_of(count));
  std::vector<Entry> entries = ring.drain();
  for (const Entry& entry : ring.drain()) entries.push_back(entry);  // those past a torn one
  return entries;
}

void check(const Stack& stack) {
  MUST_HOLD(stack.frames.size() <= region::kMaxDepth);
  for (const Frame& frame : stack.frames) MUST_HOLD(frame.module->build_id.size() <= 128);
}

}  // namespace

FUZZ_TARGET(region, input) {
  Forgery forgery{input};
  forgery.sign_sites();
  forgery.sign_crash({file_with(forgery.bytes()), nullptr, 1});
  forgery.sign_ring<region::CpuSample>();
  forgery.sign_ring<region::LockWait>();
  const auto region = std::make_shared<const ProbeRegion>(file_with(forgery.bytes()), nullptr, 1);
  static const auto root =
      std::make_shared<const FileRoot>(UniqueFd{}, "/dev/null", FileRoot::Owner{});
  ModuleCatalog catalog;
  const AddressSpace space{catalog, {nullptr, root}};
  try {
    const ProbeSnapshot snapshot = take_snapshot(region, space);
    for (const ProbeSite& site : snapshot.sites) check(site.stack);
    for (const auto& [tid, place] : snapshot.creators) MUST_HOLD(place < snapshot.sites.size());
    for (const region::LiveBlock& block : read_live_blocks(*region)) {
      MUST_HOLD(block.address + block.sample.size + block.sample.rounding >= block.address);
    }

    ProbeModules modules{region, space};
    modules.update(region->header());
    for (const auto& sample : latest_entries<region::CpuSample>(region)) {
      MUST_HOLD(sample.depth <= sample.frames.size());
      check(modules.stack_by_address(std::span{sample.frames}.first(sample.depth), sample.end));
    }
    for (const auto& thread : read_crash_record(*region).value_or(CrashRecord{}).threads) {
      MUST_HOLD(thread.depth <= thread.frames.size() && thread.tid > 0);
      check(modules.stack_of(std::span{thread.frames}.first(thread.depth), thread.end));
    }
    MUST_HOLD(latest_entries<region::LockWait>(region).size() <= region::LockWait::kSlots);
  } catch (const Unavailable& refusal) {
    MUST_HOLD(!refusal.obstacle().remedy.empty());
  }
}

}  // namespace profpack::fuzz
