// A core file, plain or packed with zstd, and what is read of a crash from its memory.
#include "collectors/core/core_file.h"
#include "collectors/threads/stalls.h"
#include "fuzz_target.h"

namespace profpack::fuzz {

FUZZ_TARGET(core, input) {
  // Without slashes, and under a root that is no folder, no path in it leads to a file.
  std::string bytes{input};
  if (bytes.starts_with(ELFMAG)) std::ranges::replace(bytes, '/', '_');
  static const auto root =
      std::make_shared<const FileRoot>(UniqueFd{}, "/dev/null", FileRoot::Owner{});
  std::shared_ptr<const CoreFile> core;
  try {
    core = std::make_shared<const CoreFile>(file_with(bytes), root);
  } catch (const std::runtime_error& refusal) {
    MUST_HOLD(std::string_view{refusal.what()}.find("; ") != std::string_view::npos);
    return;
  }
  std::uint64_t end = 0;
  for (const Mapping& mapping : core->mappings()) {
    MUST_HOLD(end <= mapping.start && mapping.start < mapping.end);
    end = mapping.end;
  }
  std::ignore = core->is_cut();
  const auto fault = core->fault();
  if (!fault) return;
  ModuleCatalog catalog;
  const Crash crash = examine_crash(core, {catalog, {core, root}}, core->label(), *fault, true);
  MUST_HOLD(crash.threads.front().label.tid == crash.fault.tid);
  MUST_HOLD(!crash.cause.empty() && crash.signature.size() == 16);
  stalls_in(crash.threads);
}

}  // namespace profpack::fuzz
