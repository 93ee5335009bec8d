#include "collectors/linux/time_namespace.h"

#include <fmt/format.h>
#include <unistd.h>

namespace profpack {
namespace {

// How far ahead of the kernel's clock the children of this process are.
Duration offset_for_children(const Process& process) {
  // Only a process's folder has the file, and it is empty once the main thread has left. Each
  // thread has a hidden folder of that form.
  std::string text = process.read("timens_offsets");
  if (const auto others = text.empty() ? process.threads() : std::vector<pid_t>{};
      !others.empty()) {
    text = process.read(fmt::format("../{}/timens_offsets", others.back()));
  }
  const auto words = words_of(text);
  if (words.size() < 3) return {};
  return parse_number<std::int64_t>(words[1]).value_or(0) * 1s +
         parse_number<std::int64_t>(words[2]).value_or(0) * 1ns;
}

// A process that has made a new namespace for its children stays in the one that it was born in.
Duration offset_of(const Process& process) {
  const auto link = [&](const char* name) { return read_link_at(process.folder(), name); };
  if (link("ns/time") == link("ns/time_for_children")) return offset_for_children(process);
  const auto parent = Process::open(process.stat().value_or(TaskStat{}).parent);
  return parent ? offset_for_children(*parent) : 0ns;
}

Duration own_offset() {
  static const Duration offset = [] {
    const auto self = Process::open(getpid());
    return self ? offset_of(*self) : 0ns;
  }();
  return offset;
}

}  // namespace

const ForeignClock& ForeignClock::of_kernel() {
  static const ForeignClock clock{-own_offset()};
  return clock;
}

ForeignClock ForeignClock::of(const Process* process) {
  const bool is_alive = process != nullptr && !process->has_ended();
  return ForeignClock{is_alive ? offset_of(*process) - own_offset() : 0ns};
}

}  // namespace profpack
