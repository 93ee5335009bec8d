#include "collectors/core/mapped_files.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr auto kRemedy = "give --sysroot a folder with the files that the process ran";

MappedFile find_unchecked(const FileRoot& root, const std::string& path, const struct stat& core) {
  UniqueFd file = root.find(path, [&](const UniqueFd& candidate) {
    struct stat status{};
    return fstat(candidate.get(), &status) == 0 && status.st_mtime <= core.st_mtime &&
           read_start(candidate, SELFMAG) == ELFMAG;
  });
  if (!file) return {{}, Obstacle{path + " is missing, or newer than the core", kRemedy}};
  return {std::move(file),
          Obstacle{"the core lacks some build IDs, so those files were taken on trust",
                   "keep whole cores, with ELF headers in coredump_filter"}};
}

}  // namespace

std::unique_ptr<const Image> image_of_page(std::string_view first_page) {
  UniqueFd copy{memfd_create("profpack-headers", MFD_CLOEXEC)};
  write_at(copy.get(), 0, std::as_bytes(std::span{first_page}));
  return std::make_unique<const Image>(std::move(copy), nullptr);
}

MappedFile find_mapped_file(const FileRoot& root, const std::string& path,
                            const std::string& first_page, const struct stat& core) {
  if (first_page.empty()) return find_unchecked(root, path, core);
  if (!first_page.starts_with(ELFMAG)) return {};

  const std::string wanted = image_of_page(first_page)->build_id();
  std::optional<std::string> refused;
  const auto is_same_build = [&](const UniqueFd& candidate) {
    const std::string found = Image::build_id_of(candidate);
    if (!refused) refused = found;
    return wanted.empty() ? read_start(candidate, first_page.size()) == first_page
                          : found == wanted;
  };
  // A sysroot may also be a plain folder of files.
  for (const std::string& place : {path, fmt::format("/{}", file_name_of(path))}) {
    if (UniqueFd file = root.find(place, is_same_build)) return {std::move(file)};
  }
  const auto build = [](const std::string& id) { return id.empty() ? "without an ID" : id; };
  return {{},
          Obstacle{refused ? fmt::format("{} was refused: it is build {}, but the process ran {}",
                                         path, build(*refused), wanted.empty() ? "another" : wanted)
                           : fmt::format("{}, build {}, is missing", path, build(wanted)),
                   kRemedy}};
}

}  // namespace profpack
