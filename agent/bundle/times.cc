#include "agent/bundle/times.h"

#include <fmt/format.h>

#include <ctime>
#include <string>

#include "collectors/base/obstacle.h"
#include "collectors/base/text.h"
#include "collectors/base/units.h"

namespace profpack {

using std::chrono::floor;
using std::chrono::seconds;

std::optional<Moment> parse_stamp(std::string_view text) {
  std::string stamp{text};
  if (const std::size_t dot = stamp.find('.'); dot != std::string::npos) {
    stamp.erase(dot, stamp.find_first_not_of("0123456789", dot + 1) - dot);
  }
  if (stamp.ends_with(" UTC")) stamp.replace(stamp.rfind(' '), std::string::npos, 1, 'Z');
  for (const char* form : {"%Y-%m-%dT%H:%M:%S %z", "%Y-%m-%d %H:%M:%S %z", "%Y-%m-%dT%H:%M %z",
                           "%Y-%m-%d %H:%M %z", "%Y%m%dT%H%M%S%z", "%Y-%m-%d"}) {
    std::tm time{};
    const char* end = strptime(stamp.c_str(), form, &time);
    if (end == nullptr || *end != '\0' || time.tm_year < 70 || time.tm_year > 300) continue;
    const std::tm typed = time;
    const std::time_t in_utc = timegm(&time);
    if (time.tm_mday == typed.tm_mday) return Moment{seconds{in_utc - typed.tm_gmtoff}};
  }
  return std::nullopt;
}

Moment parse_moment(std::string_view text, std::string_view what) {
  constexpr std::uint32_t kEarliestUnixTime = 1'000'000'000;
  text = trimmed(text);
  if (const auto stamp = parse_stamp(text)) return *stamp;
  const auto number = parse_number<std::uint32_t>(text.substr(text.starts_with('@') ? 1 : 0));
  if (number && *number >= kEarliestUnixTime) return Moment{seconds{*number}};
  if (!text.empty() && std::isalpha(static_cast<unsigned char>(text.back())) != 0 &&
      text.find_first_of(":-") == std::string_view::npos) {
    return floor<seconds>(std::chrono::system_clock::now() -
                          parse_duration(text, what, 24h * 18'250));
  }
  throw BadInput{
      fmt::format("{}: '{}' is not a time with a zone; write one like 2026-01-02T15:04:05Z or "
                  "2026-01-02T16:04+01:00",
                  what, text)};
}

std::optional<Moment> moment_in_name(std::string_view name) {
  constexpr std::size_t kLength = std::string_view{"20260102T030405Z"}.size();
  name = file_name_of(name);
  while (!name.empty()) {
    const std::string_view word = take_word(name, "-");
    if (word.size() == kLength && word.ends_with('Z')) return parse_stamp(word);
  }
  return std::nullopt;
}

}  // namespace profpack
