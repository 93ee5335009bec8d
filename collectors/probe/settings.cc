#include "settings.h"

#include <algorithm>
#include <string_view>

#include "engine_layout.h"

namespace profpack::probe {
namespace {

bool consume(std::string_view& text, std::string_view prefix) {
  if (text.size() < prefix.size() || !std::equal(prefix.begin(), prefix.end(), text.begin())) {
    return false;
  }
  text.remove_prefix(prefix.size());
  return true;
}

void read_number(std::string_view item, std::string_view key, std::uint64_t& value,
                 std::uint64_t limit = UINT64_MAX) {
  if (!consume(item, key) || item.empty()) return;
  std::uint64_t number = 0;
  for (const char digit : item) {
    if (digit < '0' || digit > '9' || __builtin_mul_overflow(number, 10, &number) ||
        __builtin_add_overflow(number, digit - '0', &number)) {
      return;
    }
  }
  value = std::min(number, limit);
}

void parse(std::string_view text, Settings& settings) {
  while (!text.empty()) {
    const std::string_view item{text.begin(), std::ranges::find(text, ',')};
    read_number(item, "heap=", settings.rates.heap_bytes, region::kMaxRates.heap_bytes);
    read_number(item, "block=", settings.rates.block_ns, region::kMaxRates.block_ns);
    read_number(item, "mutex=", settings.rates.mutex_fraction, region::kMaxRates.mutex_fraction);
    read_number(item, "inbox=", settings.inbox);
    read_number(item, "token=", settings.token);
    if (std::string_view mark = item; consume(mark, "sandboxed=") && !mark.empty()) {
      settings.sandbox_mark = const_cast<char*>(&mark.front());
    }
    text.remove_prefix(std::min(item.size() + 1, text.size()));
  }
}

}  // namespace

Settings read_settings(char** environment) {
  Settings settings;
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    std::string_view entry = *environment;
    read_number(entry, "TCMALLOC_SAMPLE_PARAMETER=", settings.tcmalloc_rate, INT32_MAX);
    if (consume(entry, region::kSettingsVariable)) {
      if (consume(entry, "=")) parse(entry, settings);
    } else if (consume(entry, region::kEngineVariable)) {
      if (consume(entry, "=1") && entry.empty())
        settings.engine_mark = const_cast<char*>(entry.data() - 1);
    } else if (consume(entry, "LD_PRELOAD=")) {
      settings.preloads = const_cast<char*>(entry.data());
    }
  }
  return settings;
}

}  // namespace profpack::probe
