#include "sampling.h"

#include <sys/syscall.h>

#include <filesystem>
#include <fstream>
#include <vector>

#include "collectors/region/clock_marks.h"
#include "scene.h"

namespace region = profpack::region;

namespace {

region::Header* timed_region = nullptr;

std::vector<pid_t> own_threads() {
  std::vector<pid_t> tids;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/task"}) {
    tids.push_back(std::stoi(entry.path().filename()));
  }
  return tids;
}

}  // namespace

region::Header* own_region() {
  std::ifstream maps{"/proc/self/maps"};
  for (std::string line; std::getline(maps, line);) {
    if (line.find(" rw-s 00000000 ") == std::string::npos) continue;
    auto* header = reinterpret_cast<region::Header*>(std::stoull(line, nullptr, 16));
    if (header->magic == region::kMagic) return header;
  }
  return nullptr;
}

void start_timers(Clock clock) {
  timed_region = own_region();
  if (timed_region == nullptr) return;
  region::TimerRequest& request = timed_region->control.timer;
  request.period_ns = 1;
  request.counts_user_time_only = clock == Clock::kUserTime ? 1 : 0;
  std::atomic_ref{request.deadline_ns} = UINT64_MAX;
  std::atomic_ref{request.armed} = 0;
  await_samples();
}

void await_samples() {
  if (timed_region == nullptr) return;
  const std::atomic_ref count{timed_region->cpu_samples.count};
  auto budget = CpuBudget::of_ms(2000);
  for (const std::uint64_t before = count; count < before + 2; spin(10'000)) {
    EXPECT(budget.lasts());
  }
}

void ask_for_stack(pid_t tid) {
  siginfo_t info = region::signal_for_probe(region::Tick::kStackWanted);
  syscall(SYS_rt_tgsigqueueinfo, getpid(), tid, region::kSignal, &info);
}

std::jthread signal_storm() {
  return in_background([has_probe = own_region() != nullptr] {
    for (const pid_t tid : own_threads()) {
      if (has_probe && tid != gettid()) ask_for_stack(tid);
    }
    usleep(50);
  });
}
