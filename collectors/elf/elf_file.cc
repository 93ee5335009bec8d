#include "collectors/elf/elf_file.h"

#include <elfutils/libdwelf.h>
#include <lzma.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <mutex>

#include "collectors/base/io.h"

namespace profpack {
namespace {

constexpr std::size_t kMaxMiniDebugBytes = std::size_t{256} << 20;

// The limit for all copied files. Each may take half of what is left, so that small ones still fit.
constexpr std::uint64_t kMaxCopiedBytes = std::uint64_t{4} << 30;
std::mutex budget_mutex;
std::uint64_t budget_used = 0;

bool take_from_budget(std::uint64_t bytes) {
  const std::scoped_lock lock{budget_mutex};
  if (bytes > (kMaxCopiedBytes - budget_used) / 2) return false;
  budget_used += bytes;
  return true;
}

// A sparse or compressed file can expand enormously. Real ELF files expand less than this.
std::uint64_t largest_plausible(std::uint64_t stored_bytes) {
  return (1 << 20) + 32 * stored_bytes;
}

// Overlapping sections count once each, since each would be read.
bool claims_too_much(Elf* elf, std::uint64_t stored_bytes) {
  std::size_t names = 0;
  elf_getshdrstrndx(elf, &names);
  std::uint64_t left = largest_plausible(stored_bytes);
  for (Elf_Scn* at = elf_nextscn(elf, nullptr); at != nullptr; at = elf_nextscn(elf, at)) {
    GElf_Shdr header;
    GElf_Chdr packed;
    if (gelf_getshdr(at, &header) == nullptr || header.sh_type == SHT_NOBITS) continue;
    std::uint64_t size = header.sh_size;
    if ((header.sh_flags & SHF_COMPRESSED) != 0 && gelf_getchdr(at, &packed) != nullptr) {
      size = packed.ch_size;
    } else if (const char* name = elf_strptr(elf, names, header.sh_name);
               name != nullptr && std::string_view{name}.starts_with(".zdebug")) {
      size = std::max<ssize_t>(dwelf_scn_gnu_compressed_size(at), 0);
    }
    if (size > left) return true;
    left -= size;
  }
  return false;
}

std::unique_ptr<ElfFile> checked(std::unique_ptr<ElfFile> file, std::uint64_t stored_bytes) {
  const bool is_good =
      elf_kind(file->get()) == ELF_K_ELF && !claims_too_much(file->get(), stored_bytes);
  return is_good ? std::move(file) : nullptr;
}

// Reading a mapped file that was truncated raises SIGBUS. Map zeros there, which yield no names.
void zero_truncated_page(int signal, siginfo_t* fault, void* /*context*/) {
  const std::uintptr_t page_bytes = getpagesize();
  const auto page = reinterpret_cast<std::uintptr_t>(fault->si_addr) / page_bytes * page_bytes;
  if (fault->si_code != BUS_ADRERR ||
      mmap(reinterpret_cast<void*>(page), page_bytes, PROT_READ,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED) {
    std::signal(signal, SIG_DFL);
    raise(signal);
  }
}

void survive_shortened_files() {
  struct sigaction action{};
  action.sa_sigaction = zero_truncated_page;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, nullptr);
}

// Skips the file's holes, so that they take no memory. Null on failure.
std::shared_ptr<char> copy_of(int fd, off_t size) {
  std::shared_ptr<char> bytes{static_cast<char*>(std::calloc(size, 1)), std::free};
  for (off_t at = 0; bytes && (at = lseek(fd, at, SEEK_DATA)) >= 0 && at < size;) {
    const off_t end = std::min(lseek(fd, at, SEEK_HOLE), size);
    const ssize_t count = end > at ? pread(fd, bytes.get() + at, end - at, at) : -1;
    if (count <= 0) return nullptr;
    at += count;
  }
  return bytes;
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
  struct stat status{};
  if (fstat(fd, &status) != 0) return nullptr;
  const auto size = static_cast<std::uint64_t>(status.st_size);
  // Some file systems count no blocks at all.
  const std::uint64_t stored =
      status.st_blocks > 0 ? std::min<std::uint64_t>(size, status.st_blocks * 512) : size;

  // Another user's file is copied, not mapped, or its owner could change it after the checks.
  const bool is_trusted =
      (status.st_uid == 0 || status.st_uid == geteuid()) && (status.st_mode & S_IWOTH) == 0;
  if (is_trusted) {
    survive_shortened_files();
    auto file = std::make_unique<ElfFile>(elf_begin(fd, ELF_C_READ_MMAP, nullptr), nullptr);
    return elf_cntl(file->get(), ELF_C_FDREAD) == 0 ? checked(std::move(file), stored) : nullptr;
  }
  if (size > largest_plausible(stored) || !take_from_budget(size)) return nullptr;
  const std::shared_ptr<char> bytes = copy_of(fd, status.st_size);
  auto file = std::make_unique<ElfFile>(elf_memory(bytes.get(), size), bytes);
  file->copied_bytes_ = size;
  return checked(std::move(file), stored);
}

std::unique_ptr<ElfFile> ElfFile::on_demand(int fd) {
  elf_version(EV_CURRENT);
  return std::make_unique<ElfFile>(elf_begin(fd, ELF_C_READ, nullptr), nullptr);
}

std::unique_ptr<ElfFile> ElfFile::in_memory(std::shared_ptr<std::string> bytes) {
  Elf* elf = elf_memory(bytes->data(), bytes->size());
  return std::make_unique<ElfFile>(elf, std::move(bytes));
}

ElfFile::~ElfFile() {
  const std::scoped_lock lock{budget_mutex};
  budget_used -= copied_bytes_;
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
  return checked(in_memory(std::move(bytes)), packed->d_size);
}

std::string_view ElfFile::loaded_from(std::uint64_t address) const {
  for (Elf_Scn* at = elf_nextscn(get(), nullptr); at != nullptr; at = elf_nextscn(get(), at)) {
    GElf_Shdr header;
    if (gelf_getshdr(at, &header) == nullptr || (header.sh_flags & SHF_ALLOC) == 0 ||
        header.sh_type == SHT_NOBITS || address - header.sh_addr >= header.sh_size) {
      continue;
    }
    const Elf_Data* data = elf_rawdata(at, nullptr);
    if (data == nullptr || data->d_buf == nullptr || data->d_size != header.sh_size) return {};
    return std::string_view{static_cast<const char*>(data->d_buf), data->d_size}.substr(
        address - header.sh_addr);
  }
  return {};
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
  return size > 0 ? to_hex({static_cast<const std::byte*>(bytes), static_cast<std::size_t>(size)})
                  : "";
}

}  // namespace profpack
