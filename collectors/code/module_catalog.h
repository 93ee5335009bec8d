// collectors/code: which code is at an address of a process, and the ELF file behind it.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "collectors/code/image.h"
#include "collectors/linux/file_root.h"
#include "collectors/linux/process.h"
#include "collectors/model/stack.h"

namespace profpack {

// Where to look for a process's files. `view` is null if it ended before it could be opened.
struct FileOrigin {
  std::shared_ptr<const ProcessView> view;
  std::shared_ptr<const FileRoot> root;

  static FileOrigin of(std::shared_ptr<const Process> process);

  // Null unless the view is of a live process.
  [[nodiscard]] auto process() const { return std::dynamic_pointer_cast<const Process>(view); }
};

// Owns the modules that a target's frames point to, and finds the file behind each. A file is
// used only if it is proved to be the one that was mapped. Thread-safe.
class ModuleCatalog {
 public:
  using Time = std::chrono::system_clock::time_point;

  // For an executable mapping. The file must have the mapping's inode and be unchanged since
  // `mapped_at`, which matters if the mapping may be gone by now.
  const Module& of_mapping(const FileOrigin& origin, const Mapping& mapping, Time mapped_at);

  // Servers move their code onto huge pages, which leaves anonymous memory in its place. Gives the
  // mapping as it was, if `copy` has the code of the file that `neighbour` maps.
  std::optional<Mapping> moved_code(const FileOrigin& origin, const Mapping& copy,
                                    const Mapping& neighbour);

  // For a module that the probe recorded, which may since have been unloaded. The file must have
  // its build ID or, without one, be unchanged since `loaded_after`. `mapped` is the module now at
  // that address, if any.
  const Module& of_record(const FileOrigin& origin, Module module, const Module* mapped,
                          Time loaded_after);

  const Module& kernel();
  const Module& generated_code(const FileOrigin& origin);

  // Frames and address spaces do not own their modules. Pin the catalog while holding either,
  // except on the thread that prunes.
  using Pin = std::shared_ptr<ModuleCatalog>;  // it does not keep the catalog alive
  [[nodiscard]] Pin pin();
  [[nodiscard]] int pin_count();

  [[nodiscard]] std::size_t module_count();
  [[nodiscard]] std::size_t file_count();

  // Drops all modules but those in use, and closes their files. Does nothing while it is pinned, or
  // if no module is new since the last time. `in_use` must do no I/O.
  void prune(const std::function<std::set<const Module*>()>& in_use);

 private:
  using FileId = std::pair<dev_t, ino_t>;

  // `file` stays open only if `image` is of another copy of the same build. Holding it reveals
  // writes, and keeps its inode from being reused.
  struct KnownFile {
    UniqueFd file;
    struct stat status{};
    std::shared_ptr<const Image> image;
  };

  std::shared_ptr<const KnownFile> file_of(const FileOrigin& origin, const Mapping& mapping);
  std::shared_ptr<const Image> image_with(const std::string& build_id);
  std::shared_ptr<const KnownFile> remember(FileId id, UniqueFd file, const FileOrigin& origin,
                                            bool is_rebuilt);
  const Module& intern(Module module);

  std::mutex mutex_;  // never held across I/O, so that a stuck collector blocks no other
  int pins_ = 0;
  std::size_t size_when_pruned_ = 0;
  std::set<Module> modules_;
  std::map<FileId, std::shared_ptr<const KnownFile>> by_file_;
  std::map<std::string, std::shared_ptr<const Image>> by_build_id_;
};

}  // namespace profpack
