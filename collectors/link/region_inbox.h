#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "collectors/base/io.h"
#include "collectors/link/probe_region.h"

namespace profpack {

// Receives the regions that the probes under `profpack run` hand over as they start.
class RegionInbox {
 public:
  struct Delivery {
    pid_t pid;
    std::shared_ptr<const ProbeRegion> region;
  };

  RegionInbox();

  // A probe needs the name to connect, and the token to authenticate.
  [[nodiscard]] std::uint64_t name() const { return name_; }
  [[nodiscard]] std::uint64_t token() const { return token_; }

  // Readable when a delivery may have come since `receive` last gave none.
  [[nodiscard]] int descriptor() const { return epoll_.get(); }

  // Never waits. One process's deliveries come in the order in which it sent them.
  [[nodiscard]] std::optional<Delivery> receive();

  // Whether the listen queue has ever filled, so that probes may have been refused. Thread-safe.
  [[nodiscard]] bool has_been_full() const { return has_been_full_; }

 private:
  std::optional<Delivery> read_connections();
  bool accept_connection();

  std::uint64_t name_;
  std::uint64_t token_;
  int queue_length_;
  UniqueFd listener_;
  UniqueFd epoll_;
  std::vector<UniqueFd> connections_;  // accepted, with no message yet; oldest first
  int accepted_since_empty_ = 0;
  std::atomic<bool> has_been_full_ = false;
};

}  // namespace profpack
