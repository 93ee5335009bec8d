#include "collectors/inject/probe_file.h"

#include <elf.h>
#include <fcntl.h>
#include <fmt/format.h>

#include <cstring>
#include <filesystem>

#include "collectors/base/io.h"
#include "collectors/region/region_layout.h"

namespace profpack {

namespace fs = std::filesystem;

std::string find_probe() {
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path installed =
      (folder / PROFPACK_PROBE_DIR / region::kProbeLibrary).lexically_normal();
  const fs::path built =
      (folder / "../collectors/in_target/probe" / region::kProbeLibrary).lexically_normal();
  for (const fs::path& path : {installed, built}) {
    if (access(path.c_str(), R_OK) == 0) return path;
  }
  throw std::runtime_error{
      fmt::format("the probe is not at {}; install profpack again", installed.string())};
}

std::string loadable_probe() {
  const std::string path = find_probe();
  const UniqueFd file = open_at(AT_FDCWD, path, O_RDONLY);
  const auto read_into = [&](std::span<std::byte> bytes, std::uint64_t offset) {
    if (read_at(file.get(), offset, bytes) == bytes.size()) return;
    throw std::runtime_error{fmt::format("cannot read all of {}; install profpack again", path)};
  };
  Elf64_Ehdr header{};
  read_into(bytes_of(header), 0);
  std::uint64_t size = sizeof header;
  for (std::uint64_t index = 0; index < header.e_phnum; ++index) {
    Elf64_Phdr segment{};
    read_into(bytes_of(segment), header.e_phoff + index * sizeof segment);
    size = std::max(size, segment.p_offset + segment.p_filesz);
  }
  std::string bytes(size, '\0');
  read_into(std::as_writable_bytes(std::span{bytes}), 0);
  header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
  std::memcpy(bytes.data(), &header, sizeof header);
  return bytes;
}

}  // namespace profpack
