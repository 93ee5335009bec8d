#include "agent/bundle/input_files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>

#include "agent/formats/read_limits.h"
#include "collectors/base/io.h"
#include "collectors/base/text.h"
#include "collectors/core/core_bytes.h"

namespace profpack {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse(int error) {
  throw Malformed{error_text(error) + "; check the path and its permissions"};
}

std::string read_all(int fd, Quota& quota) {
  struct stat status{};
  if (fstat(fd, &status) != 0) refuse(errno);
  Quota{quota}.spend(status.st_size);
  std::string bytes;
  bytes.reserve(status.st_size);
  std::array<char, 65'536> piece;
  while (const ssize_t size = read(fd, piece.data(), piece.size())) {
    if (size < 0 && errno == EINTR) continue;
    if (size < 0) refuse(errno);
    quota.spend(size);
    bytes.append(piece.data(), size);
  }
  return bytes;
}

// Windows' archivers may write backslashes.
std::string normalized(std::string_view path) {
  std::string result;
  while (!path.empty()) {
    const std::string_view part = take_word(path, "/\\");
    if (part.empty() || part == ".") continue;
    if (!result.empty()) result += '/';
    result += part;
  }
  return result;
}

bool is_clutter(std::string_view path) {
  const std::string_view name = file_name_of(path);
  return name.starts_with("._") || name == ".DS_Store" || name == "Thumbs.db" ||
         path.starts_with("__MACOSX/");
}

// Its files are read only when they are wanted: a core dump may lie beside an unpacked bundle.
InputFiles list_folder(const fs::path& folder) {
  InputFiles input;
  Quota entries = kArchiveEntries;
  const auto bytes = std::make_shared<Quota>(kArchiveBytes);
  std::error_code error;
  for (fs::recursive_directory_iterator entry{folder, error};
       !error && entry != fs::recursive_directory_iterator{}; entry.increment(error)) {
    entries.spend();
    struct stat status{};
    const std::string path = entry->path().lexically_relative(folder);
    if (lstat(entry->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    if (is_clutter(path)) continue;
    input.files.push_back({path, std::chrono::system_clock::from_time_t(status.st_mtime),
                           [bytes, full = entry->path().string()] {
                             const UniqueFd fd =
                                 open_at(AT_FDCWD, full, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
                             if (!fd) refuse(errno);
                             return read_all(fd.get(), *bytes);
                           }});
  }
  if (error) refuse(error.value());
  std::ranges::sort(input.files, {}, &InputFile::path);
  return input;
}

InputFiles list_unpacked(Unpacked unpacked, const std::string& name) {
  InputFiles input{.damage = std::move(unpacked.damage), .is_loose = !unpacked.is_archive};
  for (ArchiveEntry& entry : unpacked.entries) {
    std::string path = input.is_loose ? name : normalized(entry.path);
    if (!input.is_loose && is_clutter(path)) continue;
    // As when it is unpacked, the last entry of a name wins.
    std::erase_if(input.files, [&](const InputFile& file) { return file.path == path; });
    input.files.push_back({std::move(path), entry.time, [bytes = std::move(entry.bytes)]() mutable {
                             return std::move(bytes);
                           }});
  }
  return input;
}

// Ticket systems put an attachment in a zip of its own.
InputFiles unwrapped(InputFiles outer) {
  if (outer.is_loose || outer.files.size() != 1 || !is_named_as_archive(outer.files[0].path)) {
    return outer;
  }
  InputFiles inner = list_unpacked(read_archive(outer.files[0].read()), outer.files[0].path);
  inner.damage.insert(inner.damage.end(), outer.damage.begin(), outer.damage.end());
  return inner;
}

}  // namespace

bool is_named_as_archive(std::string_view path) {
  return std::ranges::any_of(std::array{".tar", ".tar.gz", ".tgz", ".tar.zst"},
                             [&](const char* ending) { return path.ends_with(ending); });
}

std::string read_whole_file(const std::string& path) {
  Quota quota = kArchiveBytes;
  const UniqueFd fd = open_at(AT_FDCWD, path, O_RDONLY);
  if (!fd) refuse(errno);
  if (is_core_file(fd)) {
    throw Malformed{"it is a core file; make a bundle of it with: profpack capture --core " +
                    printable(path)};
  }
  return read_all(fd.get(), quota);
}

InputFiles list_bytes(std::string bytes, const std::string& name) {
  return unwrapped(list_unpacked(read_archive(std::move(bytes)), name));
}

InputFiles list_input(const std::string& path) {
  if (path == "-") {
    Quota quota = kArchiveBytes;
    if (isatty(STDIN_FILENO) != 0) throw Malformed{"it is a terminal; pipe a file in, or name one"};
    return list_bytes(read_all(STDIN_FILENO, quota), "profile");
  }
  if (std::error_code error; fs::is_directory(path, error)) return unwrapped(list_folder(path));
  return list_bytes(read_whole_file(path), std::string{file_name_of(path)});
}

}  // namespace profpack
