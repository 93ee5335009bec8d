#include "collector.h"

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
  };
  return kCollectors;
}

const Collector* find_collector(std::string_view name) {
  const auto all = all_collectors();
  const auto found =
      std::ranges::find(all, name == "thread" ? "goroutine" : name, &Collector::name);
  return found != all.end() ? &*found : nullptr;
}

}  // namespace profpack
