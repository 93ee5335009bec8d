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

// Where to look for a process's files. The process is null if it ended before it could be opened.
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

  // For an executable mapping; the file must have the mapping's inode. For one that may be gone by
  // now, the file must also be unchanged since `mapped_at`.
  const Module& of_mapping(const FileOrigin& origin, const Mapping& mapping, Time mapped_at);

  // For a module that the probe recorded, and that may be long gone. The file must have its build
  // ID or, where there is none, be unchanged since `loaded_after`. `mapped` is what lies
  // at its address now, if anything does.
  const Module& of_record(const FileOrigin& origin, Module module, const Module* mapped,
                          Time loaded_after);

  const Module& kernel();
  const Module& generated_code(const FileOrigin& origin);

  // Frames and address spaces do not own their modules. Whoever holds one pins the catalog, unless
  // it is the thread that prunes.
  void pin();
  void unpin();

  // Drops all modules but those in use, and closes their files. Does nothing while it is pinned, or
  // if no module is new since the last time. `in_use` must do no I/O.
  void prune(const std::function<std::set<const Module*>()>& in_use);

 private:
  using FileId = std::pair<dev_t, ino_t>;

  // Where its image is another copy of the same build, the file itself is held too. That shows a
  // write to it, and keeps its inode from going to a new file.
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
