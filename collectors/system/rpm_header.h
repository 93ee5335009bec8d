// The header that rpm's database keeps for each installed package.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace profpack {

// Its views are into the header's bytes.
struct RpmHeader {
  struct File {
    std::string_view folder;  // ends with a slash
    std::string_view name;
    std::uint64_t size;
    std::uint32_t modified;  // in Unix seconds
  };

  std::string_view name;
  std::string version;      // [epoch:]version-release
  std::vector<File> files;  // the installed ones that have one of the names asked for
};

// Throws std::runtime_error if it is damaged.
RpmHeader parse_rpm_header(std::string_view bytes, const std::set<std::string_view>& file_names);

}  // namespace profpack
