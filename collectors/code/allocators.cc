#include "collectors/code/allocators.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <string>

#include "collectors/base/text.h"

namespace profpack {
namespace {

// With the text around its name in one of its messages. In parts, or profpack would have it too.
struct Allocator {
  std::string_view name;
  std::string_view before;
  std::string_view after;
};

constexpr std::array kAllocators{Allocator{"jemalloc", "<", ">: Error"},
                                 Allocator{"tcmalloc", "", ": allocation failed"},
                                 Allocator{"mimalloc", "", ": error: "}};

}  // namespace

std::string_view allocator_library_among(const std::set<const Module*>& modules) {
  for (const Module* module : modules) {
    const std::string_view file = file_name_of(module->path);
    for (const std::string_view name : {"jemalloc", "tcmalloc", "mimalloc", "snmalloc"}) {
      if (file.starts_with("lib") && file.substr(3).starts_with(name)) return name;
    }
  }
  return {};
}

std::string_view allocator_built_into(const Image& image) {
  constexpr std::uint64_t kMostBytes = 64 << 20;
  constexpr std::uint64_t kStep = 1 << 18;
  constexpr std::uint64_t kOverlap = 64;
  const unwind::AddressRange constants = image.section_named(".rodata");
  for (std::uint64_t at = 0; at < std::min(constants.size(), kMostBytes); at += kStep) {
    const std::uint64_t start = constants.start + at;
    const auto bytes =
        image.read({start, start + std::min(kStep + kOverlap, constants.size() - at)});
    if (bytes.empty()) break;
    for (const auto& [name, before, after] : kAllocators) {
      const std::string text = std::string{before}.append(name).append(after);
      if (memmem(bytes.data(), bytes.size(), text.data(), text.size()) != nullptr) return name;
    }
  }
  return {};
}

bool has_second_libc(const std::set<const Module*>& modules) {
  std::set<std::uint64_t> places;
  for (const Module* module : modules) {
    if (file_name_of(module->path) == "libc.so.6")
      places.insert(module->start - module->file_offset);
  }
  return places.size() > 1;
}

}  // namespace profpack
