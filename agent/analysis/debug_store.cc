#include "agent/analysis/debug_store.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "collectors/base/obstacle.h"
#include "collectors/linux/proc_text.h"

namespace profpack {
namespace {

namespace fs = std::filesystem;

std::string_view without_debug_suffix(std::string_view name) {
  for (const std::string_view suffix : {".debug", ".dbg", ".sym"}) {
    if (name.ends_with(suffix)) return name.substr(0, name.size() - suffix.size());
  }
  return name;
}

}  // namespace

UniqueFd open_regular(const std::string& path) {
  return reopen_regular(open_at(AT_FDCWD, path, O_PATH), O_RDONLY);
}

std::string StoredElf::origin() const {
  return is_fetched ? "debuginfod's file" : std::string{file_name_of(path)};
}

DebugStore::DebugStore(const std::vector<std::string>& places, bool may_use_debuginfod) {
  if (may_use_debuginfod) debuginfod_ = open_debuginfod();
  for (const std::string& place : places) {
    if (access(place.c_str(), R_OK) != 0) {
      throw BadInput{fmt::format("--debug-dir: cannot read '{}': {}; give a folder of debug files",
                                 place, error_text(errno))};
    }
    if (fs::is_directory(place)) {
      constexpr auto kSkipDenied = fs::directory_options::skip_permission_denied;
      for (const auto& entry : fs::recursive_directory_iterator{place, kSkipDenied}) {
        add_file(entry.path());
      }
    } else if (add_file(place) == nullptr) {
      throw BadInput{fmt::format(
          "--debug-dir: '{}' is no ELF file; give one, or unpack it and give the folder", place)};
    }
  }
}

const StoredElf* DebugStore::add_file(const std::string& path, bool is_fetched) {
  if (const auto known = by_path_.find(path); known != by_path_.end()) return &known->second;
  const UniqueFd file = open_regular(path);
  auto summary = file ? summarize_elf(file.get()) : std::nullopt;
  if (!summary) return nullptr;
  const StoredElf& stored = by_path_[path] = {path, std::move(*summary), is_fetched};
  by_build_id_.emplace(stored.summary.build_id, &stored);
  return &stored;
}

void DebugStore::fetch(const std::string& build_id) {
  if (!debuginfod_ || server_error_ || !asked_.insert(build_id).second) return;
  try {
    if (const auto path = debuginfod_(build_id)) add_file(*path, true);
  } catch (const std::system_error& error) {
    server_error_ = error.code().message();
  }
}

std::vector<StoredElf> DebugStore::files_of(const std::string& build_id) {
  const std::string system_path = debug_path_of(kSystemDebugFolder, build_id);
  if (system_path.empty()) return {};
  add_file(system_path);
  const auto best_first = [&] {
    std::vector<StoredElf> files;
    for (auto [at, end] = by_build_id_.equal_range(build_id); at != end; ++at) {
      files.push_back(*at->second);
    }
    std::ranges::sort(files, {}, [](const StoredElf& file) {
      return std::tuple{!file.summary.has_dwarf, !file.summary.has_symbol_table, file.path};
    });
    return files;
  };
  if (auto files = best_first(); !files.empty() && files.front().summary.has_dwarf) return files;
  fetch(build_id);
  return best_first();
}

std::vector<StoredElf> DebugStore::namesakes_of(std::string_view module_path,
                                                const std::string& build_id) const {
  const std::string_view name = file_name_of(without_deleted_suffix(module_path));
  std::vector<StoredElf> files;
  for (const auto& [path, file] : by_path_) {
    // debuginfod's cache names a folder after the build.
    const bool is_filed_under_it =
        !build_id.empty() &&
        (build_id_in(path) == build_id || path.find("/" + build_id + "/") != std::string::npos);
    if (without_debug_suffix(file_name_of(path)) == name || is_filed_under_it) {
      files.push_back(file);
    }
  }
  return files;
}

std::unique_ptr<ModuleSymbols> DebugStore::load(const StoredElf& file) {
  const auto find_file = [this, file](const std::string& path,
                                      const std::function<bool(int)>& accept) {
    const auto offer = [&](const std::string& candidate) {
      const UniqueFd opened = open_regular(candidate);
      return opened && accept(opened.get());
    };
    for (const StoredElf& other : files_of(build_id_in(path))) {
      const bool adds_nothing =
          other.summary.build_id == file.summary.build_id && !other.summary.has_dwarf;
      if (!adds_nothing && offer(other.path)) return;
    }
    offer(path);  // a link in the user's own file
  };
  return std::make_unique<ModuleSymbols>(open_regular(file.path).get(), file.path, find_file);
}

}  // namespace profpack
