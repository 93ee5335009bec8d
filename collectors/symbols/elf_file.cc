#include "elf_file.h"

#include <elfutils/libdwelf.h>
#include <fmt/format.h>
#include <lzma.h>
#include <sys/stat.h>
#include <unistd.h>

namespace profpack {
namespace {

constexpr off_t kMaxCopiedBytes = off_t{2} << 30;
constexpr std::size_t kMaxMiniDebugBytes = std::size_t{256} << 20;

std::unique_ptr<ElfFile> wrap(Elf* elf, std::unique_ptr<std::string> storage) {
  auto file = std::make_unique<ElfFile>(elf, std::move(storage));
  return elf_kind(elf) == ELF_K_ELF ? std::move(file) : nullptr;
}

std::unique_ptr<std::string> unpack_xz(const Elf_Data& packed) {
  for (std::size_t size = packed.d_size * 16; size <= kMaxMiniDebugBytes; size *= 4) {
    auto bytes = std::make_unique<std::string>(size, '\0');
    std::uint64_t memory_limit = kMaxMiniDebugBytes;
    std::size_t consumed = 0;
    std::size_t produced = 0;
    const lzma_ret result = lzma_stream_buffer_decode(
        &memory_limit, 0, nullptr, static_cast<const std::uint8_t*>(packed.d_buf), &consumed,
        packed.d_size, reinterpret_cast<std::uint8_t*>(bytes->data()), &produced, size);
    bytes->resize(produced);
    if (result == LZMA_OK) return bytes;
    if (result != LZMA_BUF_ERROR) break;
  }
  return nullptr;
}

}  // namespace

std::unique_ptr<ElfFile> ElfFile::map(int fd) {
  elf_version(EV_CURRENT);
  // Whoever can shorten a mapped file can crash its reader, so another user's file is copied.
  struct stat status{};
  if (fstat(fd, &status) != 0) return nullptr;
  const bool is_trusted =
      (status.st_uid == 0 || status.st_uid == geteuid()) && (status.st_mode & S_IWOTH) == 0;
  if (!is_trusted && status.st_size > kMaxCopiedBytes) return nullptr;
  auto file = wrap(elf_begin(fd, is_trusted ? ELF_C_READ_MMAP : ELF_C_READ, nullptr), nullptr);
  return file && elf_cntl(file->get(), ELF_C_FDREAD) == 0 ? std::move(file) : nullptr;
}

std::string_view ElfFile::bytes() const {
  std::size_t size = 0;
  const char* start = elf_rawfile(get(), &size);
  return {start, size};
}

std::size_t ElfFile::table_bytes() const {
  std::size_t bytes = 0;
  for (Elf_Scn* at = elf_nextscn(get(), nullptr); at != nullptr; at = elf_nextscn(get(), at)) {
    GElf_Shdr header;
    if (gelf_getshdr(at, &header) != nullptr && (header.sh_flags & SHF_ALLOC) == 0) {
      bytes += header.sh_size;
    }
  }
  return bytes;
}

std::string ElfFile::build_id() const {
  const void* id = nullptr;
  const ssize_t size = dwelf_elf_gnu_build_id(get(), &id);
  return hex_of(id, size);
}

std::unique_ptr<ElfFile> ElfFile::mini_debug_info() const {
  const Elf_Data* packed = elf_rawdata(section(".gnu_debugdata"), nullptr);
  if (packed == nullptr || packed->d_buf == nullptr || packed->d_size == 0) return nullptr;
  auto bytes = unpack_xz(*packed);
  if (!bytes) return nullptr;
  Elf* elf = elf_memory(bytes->data(), bytes->size());
  return wrap(elf, std::move(bytes));
}

Elf_Scn* ElfFile::section(std::string_view name) const {
  std::size_t names = 0;
  if (elf_getshdrstrndx(get(), &names) != 0) return nullptr;
  for (Elf_Scn* at = elf_nextscn(get(), nullptr); at != nullptr; at = elf_nextscn(get(), at)) {
    GElf_Shdr header;
    if (gelf_getshdr(at, &header) == nullptr || header.sh_type == SHT_NOBITS) continue;
    const char* found = elf_strptr(get(), names, header.sh_name);
    if (found != nullptr && found == name) return at;
  }
  return nullptr;
}

std::string hex_of(const void* bytes, ssize_t size) {
  if (size <= 0) return {};
  const auto* start = static_cast<const unsigned char*>(bytes);
  return fmt::format("{:02x}", fmt::join(start, start + size, ""));
}

}  // namespace profpack
