// Finds the programs and libraries that a core's process had mapped. A core holds only the first
// page of each, which has its build ID.
#pragma once

#include <optional>
#include <string>

#include "collectors/base/obstacle.h"
#include "collectors/code/image.h"

namespace profpack {

struct MappedFile {
  UniqueFd file;                  // invalid if it is missing or was refused
  std::optional<Obstacle> doubt;  // why, or that it could not be checked
};

// `first_page` is the core's copy, or empty if it has none. Then any ELF file at that path is
// taken, unless it is newer than the core.
MappedFile find_mapped_file(const FileRoot& root, const std::string& path,
                            const std::string& first_page, const struct stat& core);

// An image with only the headers and the build ID.
std::unique_ptr<const Image> image_of_page(std::string_view first_page);

}  // namespace profpack
