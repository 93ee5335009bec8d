#include "agent/cli/probe_environment.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "collectors/inject/probe_file.h"
#include "collectors/region/engine_layout.h"

namespace profpack {
namespace {

constexpr std::string_view kPreload = "LD_PRELOAD=";
constexpr std::string_view kPreloadSeparators = ": ";

// The probe goes first, to stand before a preloaded allocator, and there must be only one.
std::string preload_list(std::string_view others) {
  std::string list = find_probe();
  if (list.find_first_of(kPreloadSeparators) != std::string::npos) {
    throw std::runtime_error{fmt::format(
        "the loader cannot preload {}, whose path has a space or a colon; move profpack's folder",
        list)};
  }
  while (!others.empty()) {
    const std::string_view library = take_word(others, kPreloadSeparators);
    if (!library.empty() && file_name_of(library) != region::kProbeLibrary) {
      list += fmt::format(":{}", library);
    }
  }
  return list;
}

void set_default(std::vector<std::string>& environment, std::string_view name,
                 std::string_view value) {
  const std::string start = fmt::format("{}=", name);
  if (std::ranges::none_of(environment,
                           [&](const std::string& entry) { return entry.starts_with(start); })) {
    environment.push_back(start + std::string{value});
  }
}

// Returns the libraries to preload.
std::string turn_engine_on(std::vector<std::string>& environment, const region::Rates& rates,
                           const std::string& program) {
  // Each block that tcmalloc samples takes a whole page of 8 KiB.
  constexpr std::uint64_t kLowestRate = std::uint64_t{64} * 1024;
  const std::uint64_t rate =
      std::clamp<std::uint64_t>(rates.or_else({}).heap_bytes, kLowestRate, INT32_MAX);
  std::erase_if(environment, [](const std::string& entry) {
    return entry.starts_with(fmt::format("{}=", region::kEngineVariable));
  });
  set_default(environment, region::kEngineVariable, "1");
  set_default(environment, "TCMALLOC_SAMPLE_PARAMETER", std::to_string(rate));
  // libunwind, the default, takes the loader's lock, and keeps a pipe whose numbers a daemon
  // reuses. It also imitates libgcc, which therefore has to be loaded ahead of it.
  set_default(environment, "TCMALLOC_STACKTRACE_METHOD", "libgcc");
  constexpr const char* kUnwinder = "libgcc_s.so.1";
  if (links_tcmalloc(program)) return kUnwinder;
  if (!can_preload_tcmalloc()) throw Unavailable{no_tcmalloc()};
  return fmt::format("{}:{}", region::kTcmallocLibrary, kUnwinder);
}

}  // namespace

std::vector<std::string> environment_with_probe(const region::Rates& rates,
                                                const RegionInbox* inbox, bool with_gperftools,
                                                const std::string& program) {
  std::string settings = fmt::format("{}=", region::kSettingsVariable);
  std::vector<std::string> environment;
  std::string preloaded;
  for (char** at = environ; *at != nullptr; ++at) {
    const std::string_view entry = *at;
    if (entry.starts_with(kPreload)) {
      preloaded = entry.substr(kPreload.size());
    } else if (!entry.starts_with(settings)) {
      environment.emplace_back(entry);
    }
  }
  settings += fmt::format("heap={},block={},mutex={}", rates.heap_bytes, rates.block_ns,
                          rates.mutex_fraction);
  if (inbox != nullptr) {
    settings += fmt::format(",inbox={},token={}", inbox->name(), inbox->token());
  }
  environment.push_back(std::move(settings));
  if (with_gperftools) preloaded = turn_engine_on(environment, rates, program) + ":" + preloaded;
  environment.push_back(std::string{kPreload} + preload_list(preloaded));
  return environment;
}

}  // namespace profpack
