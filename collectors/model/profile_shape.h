// The parts of a profile that need no protobuf to describe.
#pragma once

#include <chrono>
#include <compare>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace profpack {

struct ValueType {
  std::string type;
  std::string unit;
};

struct ProfileShape {
  std::vector<ValueType> sample_types;
  ValueType period_type;
  std::int64_t period = 1;
  std::string default_sample_type;  // if empty, the last
  std::chrono::system_clock::time_point time = std::chrono::system_clock::now();
  std::chrono::nanoseconds duration{};
};

struct Label {
  std::string key;
  std::variant<std::string, std::int64_t> value;

  auto operator<=>(const Label&) const = default;
};

}  // namespace profpack
