#include "collectors/linux/memory_counts.h"

namespace profpack {

std::optional<MemoryCounts> MemoryCounts::of(const Process& process) {
  const std::string status = process.read(process.path_of("status"));
  if (!number_after(status, "RssAnon:")) return std::nullopt;
  const auto bytes = [&](const char* key) { return number_after(status, key).value_or(0) * 1024; };
  return MemoryCounts{{bytes("RssAnon:"), bytes("RssFile:"), bytes("RssShmem:")},
                      bytes("VmSwap:"),
                      bytes("VmData:"),
                      number_after(status, "Threads:").value_or(0),
                      bytes("HugetlbPages:")};
}

}  // namespace profpack
