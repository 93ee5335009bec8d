// What the fuzz targets share. libFuzzer drives them, and the ordinary suite replays their seeds.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "collectors/base/io.h"

// Defines fuzz_NAME, with the signature that libFuzzer calls.
#define FUZZ_TARGET(name, input)                                           \
  static void try_input(std::string_view);                                 \
  extern "C" int fuzz_##name(const std::uint8_t* data, std::size_t size) { \
    try_input({reinterpret_cast<const char*>(data), size});                \
    return 0;                                                              \
  }                                                                        \
  static void try_input(std::string_view input)

#define MUST_HOLD(condition) ::profpack::fuzz::must_hold(condition, #condition)

namespace profpack::fuzz {

// Parsers refuse input with a std::runtime_error, so catching that lets this through.
inline void must_hold(bool holds, std::string_view promise) {
  if (!holds) throw std::logic_error{"a broken promise: " + std::string{promise}};
}

inline std::span<const std::byte> as_bytes(std::string_view text) {
  return std::as_bytes(std::span{text});
}

inline UniqueFd file_with(std::string_view bytes) {
  UniqueFd file{memfd_create("fuzz-input", MFD_CLOEXEC)};
  MUST_HOLD(write(file.get(), bytes.data(), bytes.size()) == std::ssize(bytes));
  return file;
}

}  // namespace profpack::fuzz
