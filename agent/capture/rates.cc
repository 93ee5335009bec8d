#include "agent/capture/rates.h"

#include <fmt/format.h>

#include "collectors/base/obstacle.h"
#include "collectors/base/text.h"
#include "collectors/base/units.h"
#include "collectors/target/process_tree.h"
#include "proto/api.pb.h"

namespace profpack {

region::Rates RateOptions::applied_to(region::Rates rates, const region::Rates& when_on) const {
  if (off && (heap || block || mutex || on)) {
    throw BadInput{"--off sets all three rates; give it alone"};
  }
  if (off) return region::kRatesOff;
  if (on) rates = rates.or_else(when_on);
  const region::Rates& limit = region::kMaxRates;
  if (heap) rates.heap_bytes = parse_size(*heap, "--heap-rate", limit.heap_bytes);
  if (block) {
    rates.block_ns = parse_duration(*block, "--block-rate", Duration{limit.block_ns}).count();
  }
  if (mutex) {
    rates.mutex_fraction = parse_count(*mutex, "--mutex-fraction", 0, limit.mutex_fraction);
  }
  return rates;
}

api::Rates change_rates(ProcessTree& tree, const RateOptions& change) {
  tree.refresh();
  api::Rates result;
  std::optional<Obstacle> first_obstacle;
  for (const auto& live : tree.live_members()) {
    const ProcessLabel label = live.member->label();
    try {
      const auto region = live.member->current_region();
      const region::Control before = region->header().control;
      const region::Rates rates = change.applied_to(before.rates, before.rates_when_on);
      if (rates != before.rates) region->set_rates(rates);
      api::Rates::Process& process = *result.add_processes();
      process.set_pid(label.pid);
      process.set_name(printable(label.name));
      process.set_heap_rate_bytes(static_cast<double>(rates.heap_bytes));
      process.set_block_rate_ns(static_cast<double>(rates.block_ns));
      process.set_mutex_fraction(static_cast<double>(rates.mutex_fraction));
    } catch (const Unavailable& error) {
      result.add_missing(
          printable(fmt::format("pid {} ({}): {}", label.pid, label.name, error.what())));
      if (!first_obstacle) first_obstacle = error.obstacle();
    }
  }
  if (result.processes().empty()) {
    throw Unavailable{
        first_obstacle.value_or(Obstacle{"the process has exited", "give a running process"})};
  }
  return result;
}

}  // namespace profpack
