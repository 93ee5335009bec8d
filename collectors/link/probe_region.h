// collectors/link: the agent's side of the region, the shared memory in which a probe records.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "collectors/base/obstacle.h"
#include "collectors/linux/process.h"
#include "collectors/region/region_layout.h"

namespace profpack {

// Reads and writes a region by copying, since reading a hole through a mapping would allocate it.
// The target controls the contents, so check every value before use.
class ProbeRegion {
 public:
  // Opens it by the process's descriptor or, if the program closed that, by its memory. Throws
  // Unavailable, with the reason, if there is no region or its injected probe is idle.
  static std::shared_ptr<const ProbeRegion> find(const Process& process);

  // The same, but it accepts an idle probe, and gives null if there is no region.
  static std::shared_ptr<const ProbeRegion> find_if_any(const Process& process);

  // The search behind both, which works on any view. `mappings` are the view's.
  static std::shared_ptr<const ProbeRegion> find_among(const ProcessView& process,
                                                       std::span<const Mapping> mappings);

  // Null unless the file is a region.
  static std::shared_ptr<const ProbeRegion> from_file(UniqueFd file);

  // For a region that a probe sent. If descriptors are too scarce to keep it open, returns one that
  // is reopened through the process for each use, and so is lost when the process ends.
  static std::shared_ptr<const ProbeRegion> within_share(std::shared_ptr<const ProbeRegion> region,
                                                         const Process& process);

  // The region is reached through `file`; or else through `process`, by that one's descriptor
  // `target_fd` or, if that is -1, by its memory. A null `memory` is opened for each use.
  ProbeRegion(UniqueFd file, std::shared_ptr<const ProcessView> process, ino_t inode,
              int target_fd = -1, std::unique_ptr<const Memory> memory = nullptr)
      : file_(std::move(file)),
        process_(std::move(process)),
        memory_(std::move(memory)),
        inode_(inode),
        target_fd_(target_fd) {}

  [[nodiscard]] ino_t identity() const { return inode_; }

  // -1 if it is reached through the process.
  [[nodiscard]] int descriptor() const { return file_.get(); }

  // False if any of it could not be read, or written.
  bool read(std::uint64_t offset, std::span<std::byte> out) const;
  bool write(std::uint64_t offset, std::span<const std::byte> bytes) const;

  template <typename T>
  [[nodiscard]] std::optional<T> read(std::uint64_t offset) const {
    T value;
    return read(offset, bytes_of(value)) ? std::optional{value} : std::nullopt;
  }

  // Throws Unavailable if the region is gone.
  [[nodiscard]] region::Header header() const;

  // Empty in a process that started with the probe.
  [[nodiscard]] std::optional<region::Injection> injection() const;

  // Changes the rates, and notes that a profile has a gap if one of them is 0.
  void set_rates(const region::Rates& rates) const;

 private:
  [[nodiscard]] UniqueFd open_target_fd() const;
  template <typename Transfer>
  bool for_each_piece(std::uint64_t offset, std::size_t size, Transfer transfer) const;

  UniqueFd file_;
  std::shared_ptr<const ProcessView> process_;
  std::unique_ptr<const Memory> memory_;
  ino_t inode_;
  int target_fd_;
};

Obstacle no_probe();
Obstacle not_inspectable();
Obstacle own_malloc();
bool maps_probe(std::span<const Mapping> mappings);

}  // namespace profpack
