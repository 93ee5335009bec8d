#include "collectors/profiles/collector.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace profpack {

std::span<const Collector> all_collectors() {
  static constexpr std::array kCollectors{
      Collector{"cpu", collect_cpu},
      Collector{"goroutine", collect_goroutine},
      Collector{"block", collect_block},
      Collector{"mutex", collect_mutex},
      Collector{"heap", collect_heap},
      Collector{"allocs", collect_allocs},
      Collector{"threadcreate", collect_threadcreate},
      Collector{"trace", collect_trace},
      Collector{"tcmalloc", collect_tcmalloc, has_gperftools_engine},
      Collector{"growth", collect_growth, has_gperftools_engine},
  };
  return kCollectors;
}

const Collector* find_collector(std::string_view name) {
  const auto all = all_collectors();
  const auto found =
      std::ranges::find(all, name == "thread" ? "goroutine" : name, &Collector::name);
  return found != all.end() ? &*found : nullptr;
}

Obstacle early_end(Duration length, bool has_target_ended) {
  const double seconds = std::chrono::duration<double>{length}.count();
  if (!has_target_ended) {
    return {fmt::format("cancelled after {:.1f}s", seconds),
            "let the capture finish for a whole window"};
  }
  return {fmt::format("the target exited after {:.1f}s", seconds),
          "profile its whole life with: profpack run -- COMMAND"};
}

}  // namespace profpack
