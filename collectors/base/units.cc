#include "collectors/base/units.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <span>

#include "collectors/base/obstacle.h"

namespace profpack {
namespace {

struct Unit {
  std::string_view name;
  std::uint64_t size;
};

constexpr std::uint64_t kSecond = 1'000'000'000;
constexpr std::array<Unit, 8> kTypedTimeUnits{{{"w", 604'800 * kSecond},
                                               {"d", 86'400 * kSecond},
                                               {"h", 3600 * kSecond},
                                               {"m", 60 * kSecond},
                                               {"s", kSecond},
                                               {"ms", 1'000'000},
                                               {"us", 1000},
                                               {"ns", 1}}};
constexpr std::span kTimeUnits = std::span{kTypedTimeUnits}.subspan<2>();  // Go's
constexpr std::array<Unit, 5> kSizeUnits{
    {{"TiB", 1ULL << 40}, {"GiB", 1 << 30}, {"MiB", 1 << 20}, {"KiB", 1 << 10}, {"B", 1}}};
constexpr std::string_view kNumberCharacters = "0123456789.";

std::optional<double> take_decimal(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of(kNumberCharacters));
  text.remove_prefix(digits.size());
  double value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  return error == std::errc{} && end == digits.end() ? std::optional{value} : std::nullopt;
}

std::optional<double> size_of_unit(std::string_view unit) {
  std::string name{unit};
  std::ranges::transform(name, name.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  if (name.empty() || name == "b") return 1;
  const std::size_t power = std::string_view{"kmgt"}.find(name.front()) + 1;
  const std::string rest = name.substr(1);
  if (power == 0 || (!rest.empty() && rest != "b" && rest != "i" && rest != "ib")) {
    return std::nullopt;
  }
  return std::pow(rest == "b" ? 1000 : 1024, power);
}

std::string about(double value, std::span<const Unit> units, std::string_view gap) {
  const auto fits = [&](const Unit& unit) { return value >= static_cast<double>(unit.size); };
  const Unit& unit = *std::find_if(units.begin(), units.end() - 1, fits);
  const double count = value / static_cast<double>(unit.size);
  const int decimals = unit.size == 1 || count >= 100 ? 0 : 1 + static_cast<int>(count < 10);
  return fmt::format("{:.{}f}{}{}", count, decimals, gap, unit.name);
}

std::string exact(std::uint64_t value, std::span<const Unit> units) {
  if (value == 0) return "0";
  const Unit& unit =
      *std::ranges::find_if(units, [&](const Unit& u) { return value % u.size == 0; });
  return fmt::format("{}{}", value / unit.size, unit.name);
}

std::optional<Duration> sum_of_units(std::string_view text, std::span<const Unit> units) {
  const bool is_negative = text.starts_with('-');
  if (is_negative || text.starts_with('+')) text.remove_prefix(1);
  if (text == "0") return 0ns;
  if (text.empty()) return std::nullopt;
  double total = 0;
  while (!text.empty()) {
    const auto count = take_decimal(text);
    std::string_view name = text.substr(0, text.find_first_of(kNumberCharacters));
    text.remove_prefix(name.size());
    if (units.size() > kTimeUnits.size()) name = trimmed(name);
    if (name == "\u00b5s" || name == "\u03bcs") name = "us";
    const auto unit = std::ranges::find(units, name, &Unit::name);
    if (!count || unit == units.end()) return std::nullopt;
    total += *count * static_cast<double>(unit->size);
  }
  if (total >= 9e18) return std::nullopt;
  return Duration{std::llround(is_negative ? -total : total)};
}

}  // namespace

std::optional<Duration> parse_go_duration(std::string_view text) {
  return sum_of_units(text, kTimeUnits);
}

Duration parse_duration(std::string_view text, std::string_view what, Duration limit) {
  const std::string_view typed = trimmed(text);
  const bool is_bare = typed.find_first_not_of(kNumberCharacters) == std::string_view::npos;
  const auto duration =
      sum_of_units(fmt::format("{}{}", typed, is_bare ? "s" : ""), kTypedTimeUnits);
  if (!duration || *duration < 0ns) {
    throw BadInput{
        fmt::format("{}: '{}' is not a duration; write one like 10s, 500ms or 1m30s", what, text)};
  }
  if (*duration > limit) {
    throw BadInput{
        fmt::format("{}: {} is too long; the limit is {}", what, typed, exact_duration(limit))};
  }
  return *duration;
}

std::uint64_t parse_size(std::string_view text, std::string_view what, std::uint64_t limit) {
  std::string_view rest = trimmed(text);
  const auto count = take_decimal(rest);
  const auto unit = size_of_unit(trimmed(rest));
  if (!count || !unit || (*count > 0 && *count * *unit < 1)) {
    throw BadInput{
        fmt::format("{}: '{}' is not a size; write one like 4096, 512KiB or 2MiB", what, text)};
  }
  if (*count * *unit > static_cast<double>(limit)) {
    throw BadInput{
        fmt::format("{}: {} is too large; the limit is {}", what, text, exact_size(limit))};
  }
  return std::llround(*count * *unit);
}

std::uint64_t parse_count(std::string_view text, std::string_view what, std::uint64_t least,
                          std::uint64_t limit) {
  const auto count = parse_number<std::uint64_t>(trimmed(text));
  if (!count || *count < least || *count > limit) {
    throw BadInput{
        fmt::format("{}: '{}' is not a whole number from {} to {}", what, text, least, limit)};
  }
  return *count;
}

double parse_percent(std::string_view text, std::string_view what, int limit) {
  std::string_view rest = trimmed(text);
  const auto percent = take_decimal(rest);
  if (!percent || trimmed(rest) != "%" || *percent > limit) {
    throw BadInput{fmt::format("{}: '{}' is not a percentage up to {}%; write one like 90%", what,
                               text, limit)};
  }
  return *percent;
}

std::string about_duration(Duration duration) {
  if (duration == 0ns) return "0s";
  return about(static_cast<double>(duration.count()), kTimeUnits.subspan(2), "");
}

std::string about_size(double bytes) { return about(bytes, kSizeUnits, " "); }
std::string exact_duration(Duration duration) { return exact(duration.count(), kTimeUnits); }
std::string exact_size(std::uint64_t bytes) { return exact(bytes, kSizeUnits); }

}  // namespace profpack
