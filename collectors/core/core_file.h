// collectors/core: a core file, of the kernel, gcore or systemd-coredump, as a ProcessView.
#pragma once

#include <map>
#include <mutex>

#include "collectors/core/core_notes.h"
#include "collectors/core/mapped_files.h"
#include "collectors/threads/crash.h"

namespace profpack {

// It reads only what is asked for. Memory that the core leaves out because a file has it, such as
// code and constants, comes from that file.
class CoreFile final : public ProcessView {
 public:
  // Binaries are sought in `root`. Throws std::runtime_error as read_core_notes does.
  CoreFile(UniqueFd file, std::shared_ptr<const FileRoot> root);

  [[nodiscard]] pid_t pid() const override { return notes_.pid; }
  [[nodiscard]] std::vector<Mapping> mappings() const override { return mappings_; }
  [[nodiscard]] std::unique_ptr<const Memory> open_memory(Access access) const override;
  [[nodiscard]] UniqueFd open_mapped(const Mapping& mapping) const override;
  [[nodiscard]] std::vector<pid_t> threads() const override;
  [[nodiscard]] std::optional<ThreadState> thread(pid_t tid) const override;
  [[nodiscard]] std::optional<pid_t> inner_id(pid_t tid) const override;

  [[nodiscard]] ProcessLabel label() const { return {notes_.pid, notes_.name}; }
  [[nodiscard]] const std::string& command() const { return notes_.command; }
  [[nodiscard]] std::string executable() const;
  [[nodiscard]] std::chrono::system_clock::time_point time() const;
  [[nodiscard]] const std::shared_ptr<const FileRoot>& root() const { return root_; }

  // Empty if the process did not die of a signal, as when gcore copied a live one.
  [[nodiscard]] std::optional<Fault> fault() const;

  [[nodiscard]] bool is_cut() const;
  // Why the file at this address cannot be relied on, if so.
  [[nodiscard]] std::optional<Obstacle> doubt_about(std::uint64_t address) const;

  std::size_t read(std::uint64_t address, std::span<std::byte> out) const;

 private:
  // The offsets of what the core itself holds of a range, as far as one segment goes.
  [[nodiscard]] unwind::AddressRange stored(std::uint64_t address, std::uint64_t size) const;
  [[nodiscard]] const Mapping* mapping_at(std::uint64_t address) const;
  [[nodiscard]] std::string first_page(ino_t file) const;
  [[nodiscard]] const MappedFile& file_of(const Mapping& mapping) const;
  void keep_needed_ranges() const;
  void list_mappings();

  CoreBytes bytes_;
  struct stat status_{};
  std::shared_ptr<const FileRoot> root_;
  CoreNotes notes_;
  std::map<pid_t, const CoreNotes::Thread*> threads_;
  std::vector<Mapping> mappings_;  // a core has no inodes, so these number its files from 1
  std::map<ino_t, std::uint64_t> header_addresses_;
  mutable std::mutex mutex_;
  mutable std::map<ino_t, MappedFile> files_;
};

}  // namespace profpack
