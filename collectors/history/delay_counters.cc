#include "collectors/history/delay_counters.h"

#include "collectors/system/cgroup_facts.h"

namespace profpack {

DelayCounters::DelayCounters(const Process& process)
    : with_pressure_(Cgroup::of(process, "pressure")) {
  for (auto level = Cgroup::of(process, "cpu"); level; level = level->parent()) {
    if (throttling_in(*level)) with_quota_.push_back(*level);
  }
  if (with_pressure_ && !with_pressure_->read("cpu.pressure")) with_pressure_.reset();
}

Delays DelayCounters::read() const {
  Delays delays;
  for (const Cgroup& level : with_quota_) {
    delays[0] = delays[0].value_or(0ns) + throttling_in(level).value_or(Throttling{}).throttled;
  }
  std::size_t index = 1;
  for (const char* file : {"cpu.pressure", "memory.pressure", "io.pressure"}) {
    const std::string text = with_pressure_ ? with_pressure_->read(file).value_or("") : "";
    constexpr std::string_view kKey = "total=";  // the first is that of "some"
    std::string_view rest = std::string_view{text}.substr(std::min(text.find(kKey), text.size()));
    if (const auto microseconds = number_after(take_word(rest), kKey)) {
      delays.at(index) = *microseconds * 1us;
    }
    ++index;
  }
  return delays;
}

}  // namespace profpack
