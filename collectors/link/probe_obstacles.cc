#include "collectors/link/probe_obstacles.h"

#include <elf.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <vector>

#include "collectors/region/region_layout.h"
#include "collectors/unwind/architecture.h"
#include "collectors/unwind/memory_view.h"

namespace profpack {
namespace {

constexpr std::size_t kLoaderBytes = 1 << 20;  // more than any loader's code and text

// Empty for a static program, and for a loader that was run as the command.
std::string loader_named_in(std::string_view program, const Elf64_Ehdr& header) {
  const auto view = unwind::MemoryView::of(std::as_bytes(std::span{program}));
  for (std::uint64_t index = 0; index < header.e_phnum; ++index) {
    const auto segment = view.read<Elf64_Phdr>(header.e_phoff + index * sizeof(Elf64_Phdr));
    if (segment && segment->p_type == PT_INTERP && segment->p_offset < program.size()) {
      const std::string_view path = program.substr(segment->p_offset, segment->p_filesz);
      return {path.begin(), std::ranges::find(path, '\0')};
    }
  }
  return {};
}

struct Cost {
  region::Flag flag;
  std::string_view loss;
  std::string_view calls;
};

constexpr auto kCosts = std::to_array<Cost>({
    {region::kSandboxed, "the probe's timers", "the timer_* calls, sigaltstack"},
    {region::kNoFile, "the figures after a death, except for root", "memfd_create"},
    {region::kNoGrowth, "room for more than 8 MiB of stacks", "mremap"},
    {region::kCoarseClock, "the precise timing of waits", "clock_gettime"},
    {region::kUnwiped, "keeping the events of raw clones apart", "madvise"},
});

}  // namespace

std::optional<Obstacle> why_unfit_for_probe(const UniqueFd& program, const FileRoot& root) {
  const std::string start = read_start(program, kLoaderBytes);
  const auto header = unwind::MemoryView::of(std::as_bytes(std::span{start})).read<Elf64_Ehdr>(0);
  if (!header || !start.starts_with(ELFMAG)) return std::nullopt;
  if (header->e_ident[EI_CLASS] == ELFCLASS32) {
    return Obstacle{"it is a 32-bit program, which cannot load the probe", "build it for 64 bits"};
  }

  const std::string path = loader_named_in(start, *header);
  const std::string loader = path.empty() ? start : root.read_small_file(path);
  const auto mentions = [&](std::string_view text) {
    return loader.find(text) != std::string::npos;
  };
  // A loader is recognized by the usage text that it prints when run without a program.
  const bool is_musl = mentions("musl libc (");
  if (is_musl || mentions("You have invoked ")) {
    if (!unwind::kIsAarch64 || mentions("GLIBC_2.35")) return std::nullopt;
    return Obstacle{fmt::format("its libc is {}, on which the probe records nothing on aarch64",
                                is_musl ? "musl" : "older than 2.35"),
                    "run it on glibc 2.35 or later"};
  }
  if (!path.empty()) return std::nullopt;
  return Obstacle{"it is a static program, which cannot load the probe", "link it dynamically"};
}

std::optional<Obstacle> cost_of_filter(std::uint32_t flags) {
  std::vector<std::string_view> losses;
  std::vector<std::string_view> calls;
  for (const Cost& cost : kCosts) {
    if ((flags & cost.flag) == 0) continue;
    losses.push_back(cost.loss);
    calls.push_back(cost.calls);
  }
  if (losses.empty()) return std::nullopt;
  return Obstacle{fmt::format("a seccomp filter costs {}", join(losses, "; ")),
                  fmt::format("allow it {}", join(calls, ", "))};
}

}  // namespace profpack
