// Strings without libstdc++.
#pragma once

#include <profpack/c_api.h>

#include <array>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <memory>

namespace profpack::library {

struct Free {
  void operator()(void* block) const { std::free(block); }
};
using Text = std::unique_ptr<char, Free>;

// Null without memory.
template <typename... Arguments>
Text formatted(const char* format, Arguments... arguments) {
  char* text = nullptr;
  return Text{asprintf(&text, format, arguments...) >= 0 ? text : nullptr};
}

inline bool is_set(const char* text) { return text != nullptr && *text != '\0'; }

class Decimal {
 public:
  explicit Decimal(std::int64_t number) {
    std::snprintf(digits_.data(), digits_.size(), "%" PRId64, number);
  }
  [[nodiscard]] const char* text() const { return digits_.data(); }

 private:
  std::array<char, 24> digits_{};
};

// A result that the library uses itself, and frees.
struct Buffer : profpack_buffer {
  Buffer() : profpack_buffer{} {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { std::free(data); }
};

}  // namespace profpack::library
