// The flags, as Go's flag package reads them: one dash or two, and then `=` or a space.
#include <algorithm>
#include <cinttypes>
#include <optional>
#include <string_view>

#include "agent/library/kernel.h"
#include "agent/library/sized_struct.h"
#include "collectors/region/region_layout.h"

using namespace profpack::library;

namespace {

// Digits only.
std::optional<std::uint64_t> whole_number(std::string_view text, std::uint64_t limit) {
  std::uint64_t number = 0;
  for (const char digit : text) {
    if (digit < '0' || digit > '9') return std::nullopt;
    number = number * 10 + (digit - '0');
    if (number > limit) return std::nullopt;
  }
  return text.empty() ? std::nullopt : std::optional{number};
}

template <const char* profpack_options::* kMember>
Status set_text(profpack_options& options, const char* /*flag*/, const char* value) {
  options.*kMember = value;
  return PROFPACK_OK;
}

template <std::uint64_t profpack_options::* kMember, std::uint64_t kLimit>
Status set_rate(profpack_options& options, const char* flag, const char* value) {
  const auto rate = whole_number(value, kLimit);
  if (!rate) {
    return fail(PROFPACK_BAD_INPUT, "-%s: '%s' is not a whole number from 0 to %" PRIu64, flag,
                value, kLimit);
  }
  options.*kMember = *rate;
  return PROFPACK_OK;
}

// Not by strtod, which follows the program's locale.
Status set_interval(profpack_options& options, const char* flag, const char* value) {
  constexpr std::uint64_t kLongest = 1'000'000'000;
  constexpr std::size_t kMostDecimals = 9;
  const bool is_negative = *value == '-';
  const char* digits = is_negative ? value + 1 : value;
  const char* point = strchrnul(digits, '.');
  const std::string_view decimals = *point == '.' ? point + 1 : "0";
  const auto seconds = whole_number({digits, point}, kLongest);
  auto fraction = whole_number(decimals, kSecond);
  if (!seconds || !fraction || decimals.size() > kMostDecimals) {
    return fail(PROFPACK_BAD_INPUT,
                "-%s: '%s' is not a number of seconds; write one like 60 or 0.5", flag, value);
  }
  for (std::size_t count = decimals.size(); count < kMostDecimals; ++count) *fraction *= 10;
  options.profile_interval_ns = is_negative ? 0 : *seconds * kSecond + *fraction;
  return PROFPACK_OK;
}

struct Flag {
  const char* name;
  Status (*set)(profpack_options& options, const char* flag, const char* value);
};

using profpack::region::kMaxRates;
constexpr std::array<Flag, 9> kFlags{{
    {"pprof", set_text<&profpack_options::pprof>},
    {"cpu-profile", set_text<&profpack_options::cpu_profile>},
    {"heap-profile", set_text<&profpack_options::heap_profile>},
    {"thread-create-profile", set_text<&profpack_options::thread_create_profile>},
    {"block-profile", set_text<&profpack_options::block_profile>},
    {"mutex-profile", set_text<&profpack_options::mutex_profile>},
    {"block-profile-rate", set_rate<&profpack_options::block_profile_rate_ns, kMaxRates.block_ns>},
    {"mutex-profile-rate",
     set_rate<&profpack_options::mutex_profile_rate, kMaxRates.mutex_fraction>},
    {"profile-interval-s", set_interval},
}};

const Flag* flag_in(const char* argument) {
  if (*argument != '-') return nullptr;
  const char* start = argument + (argument[1] == '-' ? 2 : 1);
  const std::string_view name{start, strchrnul(start, '=')};
  const auto* found =
      std::ranges::find_if(kFlags, [&](const Flag& flag) { return name == flag.name; });
  return found != kFlags.end() ? found : nullptr;
}

// Sets the options, and calls `keep` with each argument that is the program's.
Status scan(int argc, char** argv, profpack_options& options, auto keep) {
  bool are_flags_over = false;
  for (int at = 0; at < argc; ++at) {
    are_flags_over = are_flags_over || std::strcmp(argv[at], "--") == 0;
    const Flag* flag = at == 0 || are_flags_over ? nullptr : flag_in(argv[at]);
    if (flag == nullptr) {
      keep(argv[at]);
      continue;
    }
    const char* equals = std::strchr(argv[at], '=');
    if (equals == nullptr && ++at == argc) {
      return fail(PROFPACK_BAD_INPUT, "-%s needs a value", flag->name);
    }
    if (const Status status =
            flag->set(options, flag->name, equals != nullptr ? equals + 1 : argv[at])) {
      return status;
    }
  }
  return PROFPACK_OK;
}

}  // namespace

profpack_status profpack_options_from_flags(profpack_options* options, int* argc, char** argv) {
  if (options == nullptr || argc == nullptr || argv == nullptr) return null_argument(__func__);
  profpack_options trial = PROFPACK_OPTIONS_INIT;
  if (const Status status = read_sized(options, ~std::uint64_t{0}, trial)) return status;
  if (const Status status = scan(*argc, argv, trial, [](char* /*argument*/) {})) return status;

  int kept = 0;
  scan(*argc, argv, *options, [&](char* argument) { argv[kept++] = argument; });
  if (kept < *argc) argv[kept] = nullptr;
  *argc = kept;
  return PROFPACK_OK;
}
