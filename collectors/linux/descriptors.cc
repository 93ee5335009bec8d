#include "collectors/linux/descriptors.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

namespace profpack {
namespace {

// The kernel names the anonymous inodes. The program names the rest.
std::string kind_of(std::string_view link) {
  constexpr std::string_view kAnonymous = "anon_inode:";
  if (link.starts_with(kAnonymous)) {
    link.remove_prefix(kAnonymous.size());
    return std::string{take_word(link, "[]:")};
  }
  if (link.starts_with("socket:")) return "socket";
  if (link.starts_with("pipe:")) return "pipe";
  if (!link.starts_with('/')) return "other";
  if (link.starts_with("/memfd:") || link.starts_with("/dev/shm/")) return "shared memory";
  if (link.starts_with("/dev/pts/") || link.starts_with("/dev/tty")) return "terminal";
  if (link.starts_with("/dev/")) return "device";
  return link == without_deleted_suffix(link) ? "file" : "deleted file";
}

}  // namespace

std::optional<std::uint64_t> count_descriptors(const Process& process) {
  const UniqueFd folder = process.open_file("fd", O_RDONLY | O_DIRECTORY);
  struct stat status{};
  if (!folder || fstat(folder.get(), &status) != 0) return std::nullopt;
  // Since Linux 6.2 the size is the count.
  return status.st_size > 0 ? status.st_size : list_numbers_at(folder.get(), ".").size();
}

// Reading a link asks nothing of the file's own file system, which may be hung; stat would.
DescriptorKinds descriptor_kinds(const Process& process) {
  constexpr std::size_t kMost = DescriptorKinds::kMostExamined;
  const UniqueFd folder = process.open_file("fd", O_RDONLY | O_DIRECTORY);
  const std::uint64_t open = count_descriptors(process).value_or(0);
  DescriptorKinds kinds{.is_estimate = open > kMost};
  std::uint64_t examined = 0;
  const auto examine = [&](std::uint64_t number) {
    const auto link = read_link_at(folder.get(), std::to_string(number));
    if (!link) return;
    ++kinds.counts[kind_of(*link)];
    ++examined;
  };
  if (!kinds.is_estimate) {
    for (const int number : list_numbers_at(folder.get(), ".")) examine(number);
    return kinds;
  }
  // Listing makes the kernel build an entry for each. The lowest free number is always the one
  // handed out, so the table is dense, and a prime step meets every phase of a repeating pattern.
  const std::string status = process.read(process.path_of("status"));
  const std::uint64_t slots = number_after(status, "FDSize:").value_or(open);
  constexpr std::uint64_t kStep = 2'654'435'761;
  for (std::uint64_t draw = 0; draw < std::min(slots, 10 * kMost) && examined < kMost; ++draw) {
    examine(draw * kStep % slots);
  }
  for (auto& [kind, count] : kinds.counts)
    count = count * open / std::max<std::uint64_t>(examined, 1);
  return kinds;
}

}  // namespace profpack
