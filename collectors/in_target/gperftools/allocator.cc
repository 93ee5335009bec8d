#include "collectors/in_target/gperftools/allocator.h"

#include <fcntl.h>
#include <gperftools/malloc_extension.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <string_view>
#include <utility>

#include "collectors/in_target/gperftools/foreign_stack.h"
#include "collectors/in_target/libc/libc.h"
#include "collectors/in_target/probe/heap_sampler.h"
#include "collectors/in_target/probe/loaded_modules.h"
#include "collectors/in_target/probe/sites.h"

namespace profpack::probe::engine {
namespace {

using region::AllocatorState;
using region::SiteKind;

// Until 2.17, which has a property for it, the rate could be set only here.
constexpr const char* kRateVariable =
    "_ZN61FLAG__namespace_do_not_use_directly_use_DECLARE_int64_instead"
    "31FLAGS_tcmalloc_sample_parameterE";

constexpr std::array kSlackProperties{
    "tcmalloc.pageheap_free_bytes", "tcmalloc.central_cache_free_bytes",
    "tcmalloc.transfer_cache_free_bytes", "tcmalloc.thread_cache_free_bytes"};

// Up to this size, tcmalloc samples a block by its size class, not by the size asked for.
constexpr std::uint64_t kLargestClassBytes = std::uint64_t{256} * 1024;

constinit std::uint64_t wanted_rate = 0;
constinit AllocatorState state = AllocatorState::kNotInUse;
using Instance = MallocExtension*();
using Release = void(void*);
constinit Instance* extension = nullptr;
constinit Release* delete_array = nullptr;

bool malloc_is_tcmalloc() {
  void* block = first_function<void*(std::size_t)>("malloc")(1);
  const bool is_owned =
      block != nullptr && extension()->GetOwnership(block) == MallocExtension::kOwned;
  first_function<Release>("free")(block);
  return is_owned;
}

// Each trace is: count, bytes, depth, addresses; a count of 0 ends the list. Sums build up in the
// kAllocated counters, and `publish` moves them to kLive, so a reader never sees a partial sum.
void add_traces(const RegionGuard& guard, const std::uint64_t* words, SiteKind kind,
                std::uint64_t rate) {
  for (; words[0] != 0; words += 3 + words[2]) {
    const std::uint64_t count = words[0];
    const std::uint64_t size = words[1] / count;
    FrameBuffer buffer;
    const region::Offset site =
        site_of(guard, {.kind = kind, .detail = size_class(size), .heap_rate = rate},
                adopt_stack({words + 3, words[2]}, Leaf::kReturnAddress, buffer));
    if (site == 0) continue;
    claim(arena::at<region::Site>(site).first_size, size);
    auto& counters = counters_of(site);
    counters[region::kAllocated] += count;
    counters[region::kAllocatedBytes] += words[1];
    if (rate != 0 && size <= kLargestClassBytes) {
      counters[region::kAllocatedRounding] +=
          count * (std::max(extension()->GetEstimatedAllocatedSize(size), size) - size);
    }
  }
}

void publish(const RegionGuard& guard, void** traces, SiteKind kind, std::uint64_t rate) {
  if (traces == nullptr) return;
  add_traces(guard, reinterpret_cast<const std::uint64_t*>(traces), kind, rate);
  delete_array(static_cast<void*>(traces));
  for (region::Offset offset = load(guard.header().newest_site); offset != 0;) {
    auto& site = arena::at<region::Site>(offset);
    offset = site.older;
    if (site.key.kind != kind) continue;
    for (const auto& [sum, result] : {std::pair{region::kAllocated, region::kLive},
                                      {region::kAllocatedBytes, region::kLiveBytes},
                                      {region::kAllocatedRounding, region::kLiveRounding}}) {
      store(site.counters[result], std::exchange(site.counters[sum], 0));
    }
  }
}

bool records_stacks() {
  return state == AllocatorState::kSampling || state == AllocatorState::kSamplingOff;
}

bool clashes() {
  // tcmalloc_minimal has no heap profiler, and does no harm behind the full library.
  return count_definitions("HeapProfilerStart") > 1 || has_sanitizer() ||
         (find_first_definition("mallocx") != nullptr && is_imported("mallocx"));
}

// Executes the original path, which gives the process its name. For a script it executes the
// interpreter, since the script's path is among the arguments already.
void execute_again(char** argv, char** environment) {
  const auto* executed = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  struct stat named{};
  struct stat running{};
  std::array<char, PATH_MAX> interpreter{};
  if (getauxval(AT_BASE) != 0 && direct_call(SYS_newfstatat, AT_FDCWD, executed, &named, 0) == 0 &&
      direct_call(SYS_newfstatat, AT_FDCWD, "/proc/self/exe", &running, 0) == 0 &&
      named.st_ino != running.st_ino) {
    direct_call(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", interpreter.data(), PATH_MAX - 1);
    executed = interpreter.data();
  }
  direct_call(SYS_execve, executed, argv, environment);
}

}  // namespace

void restart_if_tcmalloc_clashes(char* preloads, char** argv, char** environment) {
  if (preloads == nullptr) return;
  const std::string_view list = preloads;
  const std::string_view name = region::kTcmallocLibrary;
  const auto* entry = std::search(list.begin(), list.end(), name.begin(), name.end());
  // Only remove the entry that `run` added, which has no folder and is never first.
  if (entry == list.end() || entry == list.begin() || entry[-1] != ':' || !clashes()) return;
  std::fill_n(preloads + (entry - list.begin()), name.size(), ':');
  execute_again(argv, environment);
}

void turn_sampling_on(std::uint64_t rate) {
  wanted_rate = rate;
  auto* variable = static_cast<std::uint64_t*>(find_first_definition(kRateVariable));
  // The minimal build has the variable too, and aborts if it is told to sample.
  if (in_same_module(find_first_definition("HeapProfilerStart"), variable)) *variable = rate;
}

void learn_allocator_calls() {
  extension = first_function<Instance>("_ZN15MallocExtension8instanceEv");
  delete_array = first_function<Release>("_ZdaPv");
  if (extension == nullptr || !malloc_is_tcmalloc()) return;
  state = AllocatorState::kMinimal;
  if (!in_same_module(find_first_definition("HeapProfilerStart"),
                      find_first_definition("tc_malloc"))) {
    return;
  }
  // tcmalloc's constructor has reset the rate from its environment variable, which may be unset.
  if (!extension()->SetNumericProperty("tcmalloc.sample_parameter", wanted_rate)) {
    turn_sampling_on(wanted_rate);
  }
  state = wanted_rate != 0 ? AllocatorState::kSampling : AllocatorState::kSamplingOff;
}

AllocatorState allocator_state() { return state; }

void read_heap(const RegionGuard& guard, region::Engine& engine) {
  if (!records_stacks()) return;
  std::uint64_t slack = 0;
  for (const char* property : kSlackProperties) {
    std::size_t bytes = 0;
    if (extension()->GetNumericProperty(property, &bytes)) slack += bytes;
  }
  store(engine.slack_bytes, slack);
  region::AllocatorReport report{};
  extension()->GetStats(report.data(), static_cast<int>(report.size() - 1));
  *reinterpret_cast<region::AllocatorReport*>(&engine + 1) = report;

  int rate = 0;
  void** traces = extension()->ReadStackTraces(&rate);
  store(engine.heap_rate, std::max(rate, 0));
  store(engine.allocator, rate > 0 ? AllocatorState::kSampling : AllocatorState::kSamplingOff);
  publish(guard, traces, SiteKind::kTcmalloc, std::max(rate, 0));
}

void read_growth(const RegionGuard& guard) {
  if (records_stacks())
    publish(guard, extension()->ReadHeapGrowthStackTraces(), SiteKind::kGrowth, 0);
}

}  // namespace profpack::probe::engine
