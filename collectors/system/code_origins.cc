#include "collectors/system/code_origins.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "collectors/system/packages.h"

namespace profpack {
namespace {

// The kernel marks a mapping whose file has lost its name, as it does in an upgrade.
std::set<std::string_view> unlinked_paths(std::string_view maps) {
  std::set<std::string_view> paths;
  for (const std::string_view line : words_of(maps, "\n")) {
    const std::string_view rest = without_deleted_suffix(line);
    if (rest != line && rest.find('/') < rest.size()) paths.insert(rest.substr(rest.find('/')));
  }
  return paths;
}

// A start time is known to about a second. An archive's files may claim to be from the future.
bool is_written_since(const UniqueFd& file, std::chrono::system_clock::time_point start) {
  struct stat status{};
  return fstat(file.get(), &status) == 0 && status.st_mtime <= status.st_ctime &&
         status.st_mtime > std::chrono::system_clock::to_time_t(start + 2s);
}

// Of the files that the process runs, all but what a package database knows.
CodeOrigins examine_files(const Process& process, const FileRoot& root) {
  const std::string maps = process.read(process.path_of("maps"));
  const std::set<std::string_view> unlinked = unlinked_paths(maps);
  const auto started = process_start_time(root.owner().start_ticks);
  CodeOrigins origins;
  for (const Mapping& mapping : parse_maps(maps)) {
    if (!mapping.is_executable || mapping.inode == 0 || mapping.path.starts_with("/memfd:"))
      continue;
    const auto [entry, is_new] = origins.try_emplace(mapping.path);
    if (!is_new) continue;
    CodeOrigin& origin = entry->second;
    const UniqueFd file = process.open_mapped(mapping);
    const UniqueFd at_path = root.find(mapping.path, [](const UniqueFd&) { return true; });
    if (unlinked.contains(mapping.path)) {
      origin.change = at_path ? "replaced" : "deleted";
    } else {
      if (file && is_written_since(file, started)) origin.change = "written to";
      origin.is_from_other_root = at_path && !is_mapped_file(at_path, mapping);
    }
    if (file) origin.package = package_in_note(file);
  }
  return origins;
}

// The package databases of any number of roots. Each path is looked up once in each.
class Databases {
 public:
  void complete(CodeOrigins& origins, const Process& process, const FileRoot& root,
                Clock::time_point deadline) {
    struct stat folder{};
    if (fstatat(process.folder(), process.path_of("root").c_str(), &folder, 0) != 0) return;
    PackagesByPath& known = by_root_[{folder.st_dev, folder.st_ino}];
    std::set<std::string> unknown;
    for (const auto& [path, origin] : origins) {
      const bool is_needed = origin.package.empty() || !origin.change.empty();
      if (is_needed && !known.contains(path)) unknown.insert(path);
    }
    PackagesByPath found = installed_packages(root, unknown, deadline);
    for (const std::string& path : unknown) known[path] = found[path];
    for (auto& [path, origin] : origins) {
      if (origin.is_from_other_root) continue;
      // A database describes what is on the disk now.
      std::string& field = origin.change.empty() ? origin.package : origin.successor;
      if (field.empty()) field = known[path];
    }
  }

 private:
  std::map<std::pair<dev_t, ino_t>, PackagesByPath> by_root_;
};

}  // namespace

std::map<pid_t, CodeOrigins> code_origins(const ProcessTree& tree, Clock::time_point deadline) {
  std::map<pid_t, CodeOrigins> all;
  Databases databases;
  for (const auto& [member, process] : tree.live_members()) {
    if (Clock::now() > deadline) break;
    const auto root = FileRoot::of(process.get());
    CodeOrigins origins = examine_files(*process, *root);
    databases.complete(origins, *process, *root, deadline);
    if (member->is_still_admitted()) all[process->pid()] = std::move(origins);
  }
  return all;
}

}  // namespace profpack
