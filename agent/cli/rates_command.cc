#include <fmt/format.h>

#include "bad_input.h"
#include "commands.h"
#include "console.h"
#include "interrupts.h"
#include "process_search.h"
#include "text.h"
#include "units.h"

namespace profpack {

region::Rates RateOptions::applied_to(region::Rates rates) const {
  const region::Rates& limit = region::kMaxRates;
  if (heap) rates.heap_bytes = parse_size(*heap, "--heap-rate", limit.heap_bytes);
  if (block)
    rates.block_ns = parse_duration(*block, "--block-rate", Duration{limit.block_ns}).count();
  if (mutex)
    rates.mutex_fraction = parse_count(*mutex, "--mutex-fraction", 0, limit.mutex_fraction);
  return rates;
}

int rates_command(const RatesOptions& options) {
  if (options.off && options.rates.any())
    throw BadInput{"--off sets all three rates; give it alone"};
  std::ignore = options.rates.applied_to({});  // a bad value is refused before anything changes
  prepare_agent_process();
  ProcessTree tree{find_process(options.target), {!options.no_children}};
  tree.refresh();

  std::string table;
  std::vector<std::string> missing;
  for (const auto& member : tree.members()) {
    const ProcessLabel process = member->label();
    try {
      const auto region = member->region();
      const region::Control before = region->header().control;
      const region::Rates rates =
          options.off ? region::kRatesOff
                      : options.rates.applied_to(
                            options.on ? before.rates.or_else(before.rates_when_on) : before.rates);
      if (rates != before.rates) region->set_rates(rates);
      table += fmt::format("{:<9}{:<17}{:<11}{:<12}{}\n", process.pid, printable(process.name),
                           exact_size(rates.heap_bytes), exact_duration(Duration{rates.block_ns}),
                           rates.mutex_fraction);
    } catch (const Unavailable& error) {
      missing.push_back(fmt::format("pid {} ({}): {}", process.pid, process.name, error.what()));
    }
  }
  if (table.empty()) throw std::runtime_error{missing.front()};
  fmt::print("{:<9}{:<17}{:<11}{:<12}{}\n{}", "pid", "process", "heap-rate", "block-rate",
             "mutex-fraction", table);
  for (const std::string& message : missing) print_error(message);
  return kSuccess;
}

}  // namespace profpack
