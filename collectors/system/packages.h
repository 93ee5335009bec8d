// Packages, as "name version". The databases are read as files, since a container's own tools
// cannot be run, and must not be.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "collectors/base/clock.h"
#include "collectors/linux/file_root.h"

namespace profpack {

using PackagesByPath = std::map<std::string, std::string>;

// From its .note.package. Empty if it has none.
std::string package_in_note(const UniqueFd& elf_file);

// Of those paths that dpkg, apk or rpm has installed in that root.
PackagesByPath installed_packages(const FileRoot& root, const std::set<std::string>& paths,
                                  Clock::time_point deadline);

// Empty if either part is.
std::string package_text(std::string_view name, std::string_view version);

// Not open unless the target's own root has that file, with something in it.
UniqueFd open_own_database(const FileRoot& root, const std::string& path);

struct DpkgPackage {
  std::string name;
  std::string architecture;
  std::string version;
};

std::string parse_package_note(std::string_view json);
std::vector<DpkgPackage> parse_dpkg_status(std::string_view text);
PackagesByPath parse_apk_database(std::string_view text, const std::set<std::string>& paths);

}  // namespace profpack
