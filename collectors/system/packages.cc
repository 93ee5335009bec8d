#include "collectors/system/packages.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>

#include "collectors/base/text.h"
#include "collectors/elf/elf_file.h"
#include "collectors/system/rpm_packages.h"

namespace profpack {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr std::size_t kLongestName = 200;

// The note's values are plain strings, which the format keeps free of escapes.
std::string_view json_string(std::string_view json, std::string_view quoted_key) {
  const std::size_t key = json.find(quoted_key);
  if (key == kNone) return {};
  json.remove_prefix(key + quoted_key.size());
  const std::size_t quote = json.find_first_not_of(" :");
  if (quote == kNone || json[quote] != '"') return {};
  return json.substr(quote + 1, json.find('"', quote + 1) - quote - 1);
}

// The databases have a record for each package, and an empty line after it.
std::string_view take_record(std::string_view& text) {
  const std::string_view record = text.substr(0, text.find("\n\n"));
  text.remove_prefix(std::min(record.size() + 2, text.size()));
  return record;
}

std::string read_database(const FileRoot& root, const std::string& path) {
  constexpr off_t kMostBytes = 32 << 20;
  struct stat status{};
  const UniqueFd file =
      root.find(path, [&](const UniqueFd& found) { return fstat(found.get(), &status) == 0; });
  return file ? read_start(file, std::min(status.st_size, kMostBytes)) : "";
}

// Where /lib is a link to /usr/lib, a package may list either.
std::string_view without_usr(std::string_view path) {
  return path.substr(path.starts_with("/usr/") ? 4 : 0);
}

using Wanted = std::map<std::string_view, std::string_view>;  // paths, by their form without /usr

Wanted wanted_of(const std::set<std::string>& paths) {
  Wanted wanted;
  for (const std::string& path : paths) wanted[without_usr(path)] = path;
  return wanted;
}

// dpkg has no index by path, but a list of files for each package. Reading all of them takes
// long, so those go first that are named like a wanted file, as libssl3 is like libssl.so.3.
PackagesByPath search_dpkg(const FileRoot& root, std::vector<DpkgPackage> packages, Wanted wanted,
                           Clock::time_point deadline) {
  constexpr std::size_t kStem = 4;
  std::set<std::string_view> stems;
  for (const auto& [key, path] : wanted) stems.insert(file_name_of(path).substr(0, kStem));
  std::ranges::stable_partition(packages, [&](const DpkgPackage& package) {
    return stems.contains(std::string_view{package.name}.substr(0, kStem));
  });
  PackagesByPath found;
  for (const auto& [name, architecture, version] : packages) {
    if (wanted.empty() || Clock::now() > deadline) break;
    const std::string stem = "/var/lib/dpkg/info/" + name;
    std::string list = read_database(root, stem + ".list");
    if (list.empty()) list = read_database(root, fmt::format("{}:{}.list", stem, architecture));
    for (std::string_view rest = list; !rest.empty();) {
      const auto file = wanted.extract(without_usr(take_word(rest, "\n")));
      if (file) found[std::string{file.mapped()}] = package_text(name, version);
    }
  }
  return found;
}

bool may_be_packaged(std::string_view path) {
  return !path.starts_with("/usr/local/") &&
         std::ranges::any_of(std::array{"/usr/", "/lib", "/bin/", "/sbin/", "/opt/"},
                             [&](const char* folder) { return path.starts_with(folder); });
}

}  // namespace

std::string package_text(std::string_view name, std::string_view version) {
  if (name.empty() || version.empty()) return {};
  return fmt::format("{} {}", name.substr(0, kLongestName), version.substr(0, kLongestName));
}

UniqueFd open_own_database(const FileRoot& root, const std::string& path) {
  // `find` would go on to the agent's root, whose packages are not a container's.
  if (root.read_small_file(path).empty()) return {};
  return root.find(path, [](const UniqueFd&) { return true; });
}

std::string parse_package_note(std::string_view json) {
  return package_text(json_string(json, R"("name")"), json_string(json, R"("version")"));
}

std::vector<DpkgPackage> parse_dpkg_status(std::string_view text) {
  std::vector<DpkgPackage> packages;
  while (!text.empty()) {
    const std::string_view record = take_record(text);
    const auto field = [&](const char* key) { return std::string{text_after(record, key)}; };
    DpkgPackage package{field("Package: "), field("Architecture: "), field("Version: ")};
    if (package.name.empty() || package.version.empty()) continue;
    if ((package.name + package.architecture).find('/') != kNone) continue;
    packages.push_back(std::move(package));
  }
  return packages;
}

// P: and V: name the package. Each F: is a folder, and each R: after it a file in that folder.
PackagesByPath parse_apk_database(std::string_view text, const std::set<std::string>& paths) {
  const Wanted wanted = wanted_of(paths);
  PackagesByPath found;
  while (!text.empty()) {
    const std::string_view record = take_record(text);
    const std::string package = package_text(text_after(record, "P:"), text_after(record, "V:"));
    std::string_view folder;
    for (const std::string_view line : words_of(record, "\n")) {
      if (line.starts_with("F:")) folder = line.substr(2, PATH_MAX);
      if (!line.starts_with("R:")) continue;
      const auto file = wanted.find(without_usr(fmt::format("/{}/{}", folder, line.substr(2))));
      if (file != wanted.end()) found[std::string{file->second}] = package;
    }
  }
  return found;
}

std::string package_in_note(const UniqueFd& elf_file) {
  constexpr std::size_t kLongestNote = 4096;
  const auto elf = ElfFile::on_demand(elf_file.get());
  GElf_Shdr section;
  if (gelf_getshdr(elf->section(".note.package"), &section) == nullptr) return {};
  std::string note(std::min<std::size_t>(section.sh_size, kLongestNote), '\0');
  note.resize(read_at(elf_file.get(), section.sh_offset, std::as_writable_bytes(std::span{note})));
  return parse_package_note(note);
}

PackagesByPath installed_packages(const FileRoot& root, const std::set<std::string>& paths,
                                  Clock::time_point deadline) {
  std::set<std::string> wanted;
  std::ranges::copy_if(paths, std::inserter(wanted, wanted.end()), may_be_packaged);
  const auto own = [&](const std::string& path) {
    return wanted.empty() || !open_own_database(root, path) ? "" : read_database(root, path);
  };
  if (const std::string status = own("/var/lib/dpkg/status"); !status.empty()) {
    return search_dpkg(root, parse_dpkg_status(status), wanted_of(wanted), deadline);
  }
  if (const std::string installed = own("/lib/apk/db/installed"); !installed.empty()) {
    return parse_apk_database(installed, wanted);
  }
  // rpm has an index, so it can be asked about any path, such as one that leads into a chroot.
  return search_rpm(root, paths, deadline);
}

}  // namespace profpack
