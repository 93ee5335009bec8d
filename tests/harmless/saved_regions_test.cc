// A probe stays in its process through upgrades of profpack, so released layouts never change.
#include <fcntl.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "collectors/region/engine_layout.h"
#include "collectors/region/heap_layout.h"
#include "collectors/region/region_layout.h"
#include "collectors/region/sections.h"
#include "comparison.h"

namespace profpack::region {
namespace {

static_assert(kVersion == 1, "pin the new version too, and save one of its regions");
static_assert(kMagic == 0x6b636170666f7270 && kSignal == 33);
static_assert(kChunkBytes == 1 << 20 && kMaxChunks == 256 && kMaxDepth == 128);
static_assert(Frame::kAddressBits == 48 && kOneWait == 256 && sizeof(Creators) == 32'768);
static_assert(CpuSample::kSlots == 960 && LockWait::kSlots == 20'000);

template <auto... kOffsets>
constexpr bool are(auto... expected) {
  return ((static_cast<std::size_t>(kOffsets) == static_cast<std::size_t>(expected)) && ...);
}

#define AT(member) offsetof(T, member)

template <typename T = Header>
constexpr bool kHeader =
    are<AT(version), AT(pid), AT(name), AT(start_unix_ns), AT(flags), AT(used), AT(newest_site),
        AT(newest_module), AT(engine), AT(cpu_samples), AT(lock_waits), AT(untracked_blocks),
        AT(control), sizeof(T)>(8, 12, 16, 32, 40, 44, 48, 52, 56, 64, 80, 96, 104, 16'592);
template <typename T = Control>
constexpr bool kControl =
    are<AT(rates.block_ns), AT(rates.mutex_fraction), AT(rates_when_on), AT(lowest_rates),
        AT(timer.deadline_ns), AT(timer.period_ns), AT(timer.armed),
        AT(timer.counts_user_time_only), AT(timer.stacks_deadline_ns), AT(trace_deadline_ns)>(
        8, 16, 24, 48, 72, 80, 88, 92, 96, 16'480);
template <typename T = Module>
constexpr bool kModule =
    are<AT(number), AT(fingerprint), AT(bias), AT(code_start), AT(code_end), AT(code_file_offset),
        AT(path_bytes), AT(build_id_bytes), AT(build_id), sizeof(T)>(4, 8, 16, 24, 32, 40, 48, 52,
                                                                     56, 120);
template <typename T = Site>
constexpr bool kSite =
    are<AT(next_in_bucket), AT(hash), AT(key.kind), AT(key.end), AT(key.depth), AT(key.detail),
        AT(key.heap_rate), AT(first_size), AT(counters), sizeof(T)>(4, 8, 16, 17, 18, 20, 24, 32,
                                                                    40, 88);
template <typename T = CpuSample>
constexpr bool kCpuSample =
    are<AT(cpu_ns), AT(tid), AT(depth), AT(end), AT(thread_name), AT(frames), sizeof(T)>(
        8, 16, 20, 22, 24, 40, 1064);
template <typename T = LockWait>
constexpr bool kLockWait =
    are<AT(lock), AT(start_ns), AT(end_ns), AT(released_ns), AT(tid), AT(releaser), sizeof(T)>(
        8, 16, 24, 32, 40, 44, 48);
template <typename T = Engine>
constexpr bool kEngine =
    are<AT(tid), AT(state), AT(allocator), AT(profiler), AT(flush.asked), AT(flush.done), AT(heap),
        AT(growth), AT(heap_rate), AT(cpu_deadline_ns), AT(busy_since_ns), AT(slack_bytes)>(
        4, 8, 9, 10, 12, 16, 20, 28, 36, 40, 48, 56);

static_assert(LiveBlocksSection::kKind == 8 && offsetof(LiveBlocksSection, newest) == 0);
static_assert(offsetof(LiveBlock, sample.size) == 8 && offsetof(LiveBlock, sample.rounding) == 16 &&
              offsetof(LiveBlock, older) == 28);

static_assert(kHeader<> && kControl<> && kModule<> && kSite<>);
static_assert(kCpuSample<> && kLockWait<> && kEngine<>);
static_assert(offsetof(Ring, slots) == 8 && offsetof(Creator, site) == 4);
static_assert(offsetof(Header, cpu_samples.section_table) == 76 && sizeof(SectionTable) == 384);
static_assert(offsetof(SectionEntry, offset) == 4 && offsetof(SectionEntry, bytes) == 8);
static_assert(SeccompSection::kKind == 1 && offsetof(SeccompSection, known_filters) == 0);

static_assert(are<kAllocatorBypassed, kSignalTaken, kSandboxed, kEngineWanted, kCoarseClock>(1, 2,
                                                                                             4, 8,
                                                                                             16));
static_assert(are<kHasTimers, kNoFile, kUnwiped, kDroppedEvents, kNoGrowth>(128, 256, 512, 1024,
                                                                            2048));
static_assert(are<kAllocated, kAllocatedBytes, kAllocatedRounding, kLive, kLiveBytes, kLiveRounding,
                  kWaits, kDelayNs, kLiveThreads, kEndedThreads>(0, 1, 2, 3, 4, 5, 0, 1, 0, 1));

constexpr bool count_from_zero(auto... values) {
  int next = 0;
  return ((static_cast<int>(values) == next++) && ...);
}
static_assert(count_from_zero(StackEnd::kRooted, StackEnd::kTruncated, StackEnd::kLost,
                              StackEnd::kHandoff, StackEnd::kSharedLock));
static_assert(count_from_zero(SiteKind::kHeap, SiteKind::kBlock, SiteKind::kMutex,
                              SiteKind::kThread, SiteKind::kTcmalloc, SiteKind::kGrowth));
static_assert(count_from_zero(WaitKind::kLock, WaitKind::kCondition, WaitKind::kSemaphore,
                              WaitKind::kBarrier, WaitKind::kJoin, WaitKind::kOnce,
                              WaitKind::kFutex));
static_assert(count_from_zero(EngineState::kRunning, EngineState::kNoThread,
                              EngineState::kSandboxed, EngineState::kExited));
static_assert(count_from_zero(AllocatorState::kSampling, AllocatorState::kSamplingOff,
                              AllocatorState::kMinimal, AllocatorState::kNotInUse));
static_assert(count_from_zero(ProfilerState::kIdle, ProfilerState::kRunning, ProfilerState::kInUse,
                              ProfilerState::kMissing, ProfilerState::kSignalTaken,
                              ProfilerState::kUnknownBuild));

}  // namespace
}  // namespace profpack::region

namespace profpack::test {
namespace {

// A region as a released probe left it, to which a test adds what a later probe might.
struct SavedRegion {
  explicit SavedRegion(const std::string& name = "region-1.gz")
      : bytes(gunzip(
            read_file_at(AT_FDCWD, source_file("tests/harmless/saved/" + name)).value_or(""))) {
    REQUIRE(read(0, bytes_of(header)));
  }

  bool read(std::uint64_t offset, std::span<std::byte> out) const {
    if (offset + out.size() > bytes.size()) return false;
    std::memcpy(out.data(), bytes.data() + offset, out.size());
    return true;
  }

  template <typename T>
  region::Offset append(const T& record) {
    const auto offset = static_cast<region::Offset>(bytes.size());
    bytes.append(reinterpret_cast<const char*>(&record), sizeof record);
    header.used = static_cast<region::Offset>(bytes.size());
    return offset;
  }

  void add_table(const region::SectionTable& table) {
    header.cpu_samples.section_table = append(table);
    std::memcpy(bytes.data(), &header, sizeof header);
  }

  // -1 if it has no such section.
  [[nodiscard]] std::int64_t known_filters() const {
    const auto section = region::read_section<region::SeccompSection>(*this, header);
    return section ? std::int64_t{section->known_filters} : -1;
  }

  std::string bytes;
  region::Header header{};
};

constexpr std::uint32_t kSeccomp = region::SeccompSection::kKind;
constexpr std::uint32_t kUnknown = 999;

}  // namespace

TEST_SUITE_BEGIN("harmless-observed");

TEST_CASE("entries of the rings hash as released probes hash them") {
  const region::CpuSample sample{.cpu_ns = 1,
                                 .tid = 2,
                                 .depth = 2,
                                 .end = region::StackEnd::kTruncated,
                                 .frames = {{{3}, {4}}}};
  CHECK(region::hash_of(sample, 5) == 0x36adf9b017cf2f09U);
  CHECK(region::hash_of(region::LockWait{0, 1, 2, 3, 4, 5, 6}, 7) == 0xe6961860170eed01U);
}

TEST_CASE("a section is found among unknown ones, whether it is longer or shorter than expected") {
  SavedRegion saved;
  const region::Offset unknown = saved.append(std::array{7U, 7U});
  const region::Offset known = saved.append(std::array{3U, 7U});
  saved.add_table({{{kUnknown, unknown, 8}}});
  CHECK(saved.known_filters() == -1);
  for (const std::uint32_t bytes : {0, 4, 8}) {
    saved.add_table({{{kUnknown, unknown, 8}, {kUnknown + 1, ~0U, ~0U}, {kSeccomp, known, bytes}}});
    CHECK(saved.known_filters() == (bytes == 0 ? 0 : 3));
  }
}

TEST_CASE("a damaged table of sections yields no section") {
  SavedRegion saved;
  const region::Offset known = saved.append(3U);
  for (const region::SectionEntry entry : {region::SectionEntry{kSeccomp, 0, 4},
                                           {kSeccomp, 8, 4},
                                           {kSeccomp, ~0U, 4},
                                           {kSeccomp, known, ~0U}}) {
    saved.add_table({entry});
    CHECK(saved.known_filters() == -1);
  }
  saved.add_table({{{kSeccomp, known, 4}}});
  REQUIRE(saved.known_filters() == 3);
  for (const region::Offset table : {8U, saved.header.used - 4, ~0U}) {
    saved.header.cpu_samples.section_table = table;
    CHECK(saved.known_filters() == -1);
  }
}

TEST_CASE("a saved region of each released probe gives its profiles") {
  const std::string name = each_of({"region-1.gz", "region-1-with-engine.gz", "with sections"});
  SavedRegion saved{name.ends_with(".gz") ? name : "region-1.gz"};
  CHECK(saved.header.cpu_samples.section_table == 0);
  CHECK(saved.known_filters() == -1);
  if (name == "with sections") {
    saved.add_table({{{kUnknown, saved.append(7U), 4}, {kSeccomp, ~0U, ~0U}}});
  }
  std::ofstream{"region"} << saved.bytes;
  const Target program{plain({"replays_a_region", "region"})};
  const OpenedBundle bundle = capture(program, {"--only", "heap,block,mutex,threadcreate"});
  for (const auto& [profile, entry] : bundle.entries) {
    CHECK_MESSAGE(entry.source == "probe", entry.reason);
  }

  const OpenedProfile heap = bundle.profile("heap");
  CHECK(heap.where("bytes", "70001").total() == 3 * 70'001);
  CHECK(heap.where("bytes", "90001").total("alloc_space") == 90'001);
  CHECK(heap.where("bytes", "90001").total("inuse_space") == 0);
  CHECK(std::ranges::count(heap.mappings, "/tmp/known/known") == 1);
  CHECK(bundle["heap"].rooted > 0.9);
  const double waited = bundle.profile("block").where("kind", "lock").total("delay");
  CHECK(waited >= 100e6);
  CHECK_NEAR(bundle.profile("mutex").total("delay"), waited, 1000);
  CHECK(bundle.profile("threadcreate").total() > 0);
}

TEST_SUITE_END();

}  // namespace profpack::test
