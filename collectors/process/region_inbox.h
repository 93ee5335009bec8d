#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "io.h"
#include "probe_region.h"

namespace profpack {

// Receives the regions that the probes under `profpack run` hand over as they start.
class RegionInbox {
 public:
  struct Delivery {
    pid_t pid;
    std::shared_ptr<const ProbeRegion> region;
  };

  RegionInbox();

  // What a probe needs to find this inbox, and to be believed.
  [[nodiscard]] std::uint64_t name() const { return name_; }
  [[nodiscard]] std::uint64_t token() const { return token_; }

  // Readable when a delivery waits.
  [[nodiscard]] int descriptor() const { return socket_.get(); }

  // Never waits.
  [[nodiscard]] std::optional<Delivery> receive() const;

 private:
  std::uint64_t name_;
  std::uint64_t token_;
  UniqueFd socket_;
};

}  // namespace profpack
