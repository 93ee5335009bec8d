// A process's descriptors: how many, of what kind and in what state.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "collectors/linux/process.h"
#include "collectors/linux/sockets.h"

namespace profpack {

// Empty if they may not be listed.
std::optional<std::uint64_t> count_descriptors(const Process& process);

struct Descriptor {
  int number = -1;
  std::string kind;   // such as "socket", "file" or "eventfd"
  std::string state;  // such as "TCP CLOSE_WAIT" or "read-only"; may be empty
  std::string name;   // its path or its peer, which no bundle has without --with-data
  std::optional<SocketQueues> queues;
  bool is_written_file = false;
};

// Empty if it is not open. It asks nothing of a file's own file system, which may be hung.
std::optional<Descriptor> describe_descriptor(const Process& process, int number,
                                              SocketStates& sockets);

struct DescriptorSurvey {
  static constexpr std::size_t kMostExamined = 10'000;

  std::vector<Descriptor> examined;  // all of them, or else kMostExamined, evenly spread
  std::uint64_t open = 0;

  [[nodiscard]] bool is_estimate() const { return open > kMostExamined; }
  // How many of all descriptors so many of the examined ones stand for.
  [[nodiscard]] std::uint64_t scaled(std::uint64_t count) const {
    return is_estimate() && count > 0 ? count * open / examined.size() : count;
  }
};

DescriptorSurvey survey_descriptors(const Process& process, SocketStates& sockets);

}  // namespace profpack
