#include "collectors/inject/exports.h"

#include <cstring>

namespace profpack {
namespace {

constexpr std::uint64_t kMaxTableBytes = 1 << 26;
constexpr Elf64_Half kNotDefaultVersion = 0x8000;

std::vector<std::byte> read_section(const Image& image, std::string_view name) {
  const unwind::AddressRange range = image.section_named(name);
  return range.end - range.start <= kMaxTableBytes ? image.read(range) : std::vector<std::byte>{};
}

template <typename T>
T element(const std::vector<std::byte>& table, std::size_t index) {
  T value{};
  if (index < table.size() / sizeof value) {
    std::memcpy(&value, &table[index * sizeof value], sizeof value);
  }
  return value;
}

}  // namespace

Exports::Exports(const Image& image)
    : symbols_(read_section(image, ".dynsym")),
      names_(read_section(image, ".dynstr")),
      versions_(read_section(image, ".gnu.version")) {}

std::optional<Elf64_Sym> Exports::find(std::string_view name) const {
  const std::string_view names{reinterpret_cast<const char*>(names_.data()), names_.size()};
  for (std::size_t index = 0; index < symbols_.size() / sizeof(Elf64_Sym); ++index) {
    const auto symbol = element<Elf64_Sym>(symbols_, index);
    const std::size_t end = symbol.st_name + name.size();
    if (symbol.st_shndx != SHN_UNDEF && end < names.size() && names[end] == '\0' &&
        names.substr(symbol.st_name, name.size()) == name &&
        (element<Elf64_Half>(versions_, index) & kNotDefaultVersion) == 0) {
      return symbol;
    }
  }
  return std::nullopt;
}

}  // namespace profpack
