#include "collectors/linux/descriptors.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>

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

// Such as "TCP", "UDP", "Unix" or "NETLINK".
std::string protocol_of(const UniqueFd& folder, int number) {
  std::array<char, 64> text{};
  getxattr(fmt::format("/proc/self/fd/{}/{}", folder.get(), number).c_str(), "system.sockprotoname",
           text.data(), text.size() - 1);
  const std::string_view name = text.data();
  return std::string{name.starts_with("UNIX") ? "Unix" : name.substr(0, name.find("v6"))};
}

void describe_socket(const Process& process, std::string_view link, SocketStates& sockets,
                     Descriptor& socket) {
  const std::string protocol = socket.state;
  if (protocol != "TCP" && protocol != "UDP" && protocol != "Unix") return;
  const std::optional<StatesByInode>& table = sockets.beside(process, protocol);
  if (!table) return;
  take_word(link, "[");
  const auto found = table->find(parse_number<ino_t>(take_word(link, "[]")).value_or(0));
  if (found == table->end()) {
    if (protocol == "TCP") socket.state = "TCP closed or unknown";
    return;
  }
  socket.state = found->second.state;
  socket.name = found->second.peer;
  socket.queues = found->second.queues;
}

// The link's own mode tells how the file was opened; stat would ask the file's file system.
void describe_file(const UniqueFd& folder, std::string_view link, Descriptor& file) {
  struct stat status{};
  fstatat(folder.get(), std::to_string(file.number).c_str(), &status, AT_SYMLINK_NOFOLLOW);
  const bool reads = (status.st_mode & S_IRUSR) != 0;
  const bool writes = (status.st_mode & S_IWUSR) != 0;
  if (reads) file.state = "read-only";
  if (writes) file.state = reads ? "read-write" : "write-only";
  if (file.kind == "pipe") return;
  file.name = without_deleted_suffix(link);
  file.is_written_file = writes && (file.kind.ends_with("file") || link.starts_with("/dev/shm/"));
}

std::optional<Descriptor> describe(const Process& process, const UniqueFd& folder, int number,
                                   SocketStates& sockets) {
  const auto link = read_link_at(folder.get(), std::to_string(number));
  if (!link) return std::nullopt;
  Descriptor descriptor{number, kind_of(*link)};
  if (descriptor.kind == "socket") {
    descriptor.state = protocol_of(folder, number);
    describe_socket(process, *link, sockets, descriptor);
  } else if (descriptor.kind == "pipe" || link->starts_with('/')) {
    describe_file(folder, *link, descriptor);
  }
  return descriptor;
}

}  // namespace

std::optional<std::uint64_t> count_descriptors(const Process& process) {
  const UniqueFd folder = process.open_file("fd", O_RDONLY | O_DIRECTORY);
  struct stat status{};
  if (!folder || fstat(folder.get(), &status) != 0) return std::nullopt;
  // Since Linux 6.2 the size is the count.
  return status.st_size > 0 ? status.st_size : list_numbers_at(folder.get(), ".").size();
}

std::optional<Descriptor> describe_descriptor(const Process& process, int number,
                                              SocketStates& sockets) {
  return describe(process, process.open_file("fd", O_RDONLY | O_DIRECTORY), number, sockets);
}

DescriptorSurvey survey_descriptors(const Process& process, SocketStates& sockets) {
  constexpr std::size_t kMost = DescriptorSurvey::kMostExamined;
  const UniqueFd folder = process.open_file("fd", O_RDONLY | O_DIRECTORY);
  DescriptorSurvey survey{.open = count_descriptors(process).value_or(0)};
  const auto examine = [&](std::uint64_t number) {
    auto descriptor = describe(process, folder, static_cast<int>(number), sockets);
    if (descriptor) survey.examined.push_back(std::move(*descriptor));
  };
  if (!survey.is_estimate()) {
    for (const int number : list_numbers_at(folder.get(), ".")) examine(number);
    return survey;
  }
  // Listing makes the kernel build an entry for each. The lowest free number is always the one
  // handed out, so the table is dense, and a prime step meets every phase of a repeating pattern.
  const std::string status = process.read(process.path_of("status"));
  const std::uint64_t slots = number_after(status, "FDSize:").value_or(survey.open);
  // Logs and listeners are opened early, and must not be missed.
  constexpr std::uint64_t kFirst = 16;
  for (std::uint64_t number = 0; number < kFirst; ++number) examine(number);
  constexpr std::uint64_t kStep = 2'654'435'761;
  for (std::uint64_t draw = 0; draw < std::min(slots, 10 * kMost) && survey.examined.size() < kMost;
       ++draw) {
    if (const std::uint64_t number = draw * kStep % slots; number >= kFirst) examine(number);
  }
  return survey;
}

}  // namespace profpack
