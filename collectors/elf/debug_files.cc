#include "collectors/elf/debug_files.h"

#include <elfutils/libdwelf.h>
#include <zlib.h>

#include <algorithm>

#include "collectors/base/text.h"
#include "collectors/elf/elf_summary.h"

namespace profpack {
namespace {

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

std::uint64_t checksum_of(const ElfFile& file) {
  const std::string_view bytes = file.bytes();
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace

template <typename Check>
std::unique_ptr<ElfFile> DebugFileSearch::first_of(const std::vector<std::string>& paths,
                                                   Check is_same_build) {
  std::unique_ptr<ElfFile> found;
  for (const std::string& path : paths) {
    if (path.empty()) continue;  // the module has no valid build ID
    find_file_(path, [&](int fd) {
      auto file = ElfFile::map(fd);
      if (file && is_same_build(*file)) {
        found = std::move(file);
      } else if (file && std::ranges::count(refused_, path) == 0) {
        refused_.push_back(path);
      }
      return found != nullptr;
    });
    if (!found) continue;
    last_folder_ = folder_of(path);
    break;
  }
  return found;
}

std::unique_ptr<ElfFile> DebugFileSearch::for_module(const ElfFile& module,
                                                     const std::string& path) {
  module_folder_ = last_folder_ = folder_of(path);
  if (module.has_section(".debug_info")) return nullptr;
  const std::string build_id = module.build_id();
  std::vector<std::string> paths{debug_path_of(kSystemDebugFolder, build_id)};
  GElf_Word checksum = 0;
  if (const char* link = dwelf_elf_gnu_debuglink(module.get(), &checksum)) {
    for (const std::string& folder :
         {last_folder_, last_folder_ + ".debug/", kSystemDebugFolder + last_folder_}) {
      if (folder + link != path) paths.push_back(folder + link);
    }
  }
  return first_of(paths, [&](const ElfFile& file) {
    return build_id.empty() ? checksum_of(file) == checksum : file.build_id() == build_id;
  });
}

std::unique_ptr<ElfFile> DebugFileSearch::supplement(const std::string& build_id,
                                                     const std::string& link) {
  std::vector<std::string> paths{debug_path_of(kSystemDebugFolder, build_id)};
  paths.push_back(link.starts_with('/') ? link : last_folder_ + link);
  return first_of(paths, [&](const ElfFile& file) { return file.build_id() == build_id; });
}

std::unique_ptr<ElfFile> DebugFileSearch::package_for(const std::string& path) {
  const std::string name = std::string{file_name_of(path)} + ".dwp";
  return first_of({path + ".dwp", last_folder_ + name, kSystemDebugFolder + path + ".dwp"},
                  [](const ElfFile& file) { return file.has_section(".debug_cu_index"); });
}

std::unique_ptr<ElfFile> DebugFileSearch::split_unit(
    const std::string& name, const std::string& build_folder,
    const std::function<bool(const ElfFile&)>& is_same_build) {
  return first_of({name.starts_with('/') ? name : build_folder + "/" + name, module_folder_ + name,
                   module_folder_ + std::string{file_name_of(name)}},
                  is_same_build);
}

}  // namespace profpack
