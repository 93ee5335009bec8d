#include "collectors/link/engine_link.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cstring>
#include <thread>

namespace profpack {
namespace {

using region::Engine;
using region::EngineState;

constexpr Duration kAnswerTimeout = 500ms;

template <typename Field>
std::size_t offset_of(Field Engine::* field) {
  Engine engine{};
  return bytes_of(engine.*field).data() - bytes_of(engine).data();
}

bool hangs(const Engine& engine) {
  const Clock::time_point since{Duration{engine.busy_since_ns}};
  return engine.busy_since_ns != 0 && since < Clock::now() - EngineLink::kLongestCall;
}

void check_thread(const Engine& engine) {
  if (engine.state == EngineState::kNoThread) {
    throw Unavailable{"the gperftools engine could not start its thread",
                      "raise the process's limits on tasks and address space"};
  }
  if (engine.state == EngineState::kSandboxed) {
    throw Unavailable{"the program added a seccomp filter, so the gperftools engine has left",
                      "use the default engine, or turn the program's sandbox off"};
  }
  if (hangs(engine)) throw Unavailable{engine_hangs()};
}

}  // namespace

EngineLink::EngineLink(std::shared_ptr<const ProbeRegion> region, ForeignClock clock)
    : region_(std::move(region)), clock_(clock) {
  if ((region_->header().flags & region::kEngineWanted) == 0) throw Unavailable{engine_is_off()};
}

region::Offset EngineLink::offset() const {
  return region_->read<region::Offset>(offsetof(region::Header, engine)).value_or(0);
}

std::optional<Engine> EngineLink::state() const {
  const region::Offset at = offset();
  auto engine = at != 0 ? region_->read<Engine>(at) : std::nullopt;
  if (engine && engine->busy_since_ns != 0) {
    engine->busy_since_ns = clock_.time_of(engine->busy_since_ns).time_since_epoch().count();
  }
  return engine;
}

std::string EngineLink::allocator_report() const {
  const auto text = region_->read<region::AllocatorReport>(offset() + sizeof(Engine));
  return text ? std::string{text->data(), strnlen(text->data(), text->size())} : "";
}

bool EngineLink::poll(Job job) {
  const auto engine = state();
  if (!engine) return false;
  if (engine->state != EngineState::kRunning || hangs(*engine)) return true;
  const region::EngineJob counts = (*engine).*job;
  if (ticket_) return static_cast<std::int32_t>(counts.done - *ticket_) >= 0;
  // Two agents that ask at once write the same number, and share the answer.
  region_->write(offset() + offset_of(job), bytes_of(ticket_.emplace(counts.asked + 1)));
  wake();
  return false;
}

void EngineLink::renew_cpu_lease(Clock::time_point deadline) const {
  std::uint64_t deadline_ns = clock_.reading_at(deadline);
  if (const region::Offset at = offset()) {
    region_->write(at + offsetof(Engine, cpu_deadline_ns), bytes_of(deadline_ns));
  }
  // kInUse is stale if the program has since stopped its own profile, so have it checked again.
  if (state().value_or(Engine{}).profiler != region::ProfilerState::kInUse) return;
  EngineLink asking{*this};
  const auto timeout = Clock::now() + kAnswerTimeout;
  while (!asking.poll(&Engine::flush) && Clock::now() < timeout) std::this_thread::sleep_for(1ms);
}

// A futex wake needs a mapping. Without one, the engine's own polling notices a little later.
void EngineLink::wake() const {
  const region::Offset at = offset();
  auto doorbell = region_->read<std::uint32_t>(at);
  if (at == 0 || !doorbell || !region_->write(at, bytes_of(++*doorbell))) return;
  const std::size_t size = at + sizeof(Engine);
  void* view = mmap(nullptr, size, PROT_READ, MAP_SHARED, region_->descriptor(), 0);
  if (view == MAP_FAILED) return;
  syscall(SYS_futex, static_cast<std::byte*>(view) + at, FUTEX_WAKE, 1);
  munmap(view, size);
}

bool has_engine(const ProbeRegion& region) {
  const auto flags = region.read<std::uint32_t>(offsetof(region::Header, flags));
  return (flags.value_or(0) & region::kEngineWanted) != 0;
}

Obstacle engine_is_off() {
  return {"the gperftools engine is off in this process",
          "start it with: profpack run --gperftools --exec -- COMMAND"};
}

Obstacle engine_hangs() {
  return {
      "the gperftools engine does not answer: one of its calls hangs, or the process is stopped",
      "look at the thread profpack-engine in threads.txt"};
}

void check_cpu_profiler(const Engine& engine) {
  using enum region::ProfilerState;
  constexpr auto kOtherSource = "leave out --cpu-source";
  check_thread(engine);
  switch (engine.profiler) {
    case kInUse:
      throw Unavailable{"the program is running gperftools' CPU profiler itself", kOtherSource};
    case kMissing:
      throw Unavailable{"the process could not load libprofiler.so.0",
                        "install gperftools (libgoogle-perftools4 on Debian), and restart it"};
    case kSignalTaken:
      throw Unavailable{"gperftools' CPU profiler is disabled, since SIGPROF had a handler already",
                        kOtherSource};
    case kUnknownBuild:
      throw Unavailable{
          "the program's libprofiler is static, or of a build that profpack cannot drive",
          "link the distribution's shared library, or leave out --cpu-source"};
    default: return;
  }
}

void check_allocator(const Engine& engine, bool needs_sampling) {
  using enum region::AllocatorState;
  check_thread(engine);
  if (engine.allocator == kNotInUse) {
    throw Unavailable{"the program's malloc is not that of a shared tcmalloc",
                      "link it with -ltcmalloc, or use the heap profile"};
  }
  if (engine.allocator == kMinimal) {
    throw Unavailable{"the program uses tcmalloc_minimal, which records no stacks",
                      "link it with -ltcmalloc, or start it with: profpack run --gperftools"};
  }
  if (engine.allocator == kSamplingOff && needs_sampling) {
    throw Unavailable{"tcmalloc's sampling is off",
                      "restart the process with TCMALLOC_SAMPLE_PARAMETER=524288"};
  }
}

}  // namespace profpack
