#include "settings.h"

#include <unistd.h>

#include <algorithm>
#include <string_view>

#include "engine_layout.h"

namespace profpack::probe {
namespace {

constinit std::string_view first_settings_entry;
constinit std::string_view first_engine_entry;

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

template <typename Visitor>
void for_each_entry(char** environment, Visitor visit) {
  for (; environment != nullptr && *environment != nullptr; ++environment) visit(*environment);
}

bool consume_name(std::string_view& entry, std::string_view name) {
  std::string_view rest = entry;
  if (!consume(rest, name) || !consume(rest, "=")) return false;
  entry = rest;
  return true;
}

template <typename Visitor>
void for_each_setting(std::string_view entry, Visitor visit) {
  if (!consume_name(entry, region::kSettingsVariable)) return;
  while (!entry.empty()) {
    const std::string_view item{entry.begin(), std::ranges::find(entry, ',')};
    visit(item);
    entry.remove_prefix(std::min(item.size() + 1, entry.size()));
  }
}

// Each is null unless the entry has that digit.
char* sandbox_digit(std::string_view entry) {
  char* digit = nullptr;
  for_each_setting(entry, [&](std::string_view item) {
    if (consume(item, "sandboxed=") && !item.empty()) digit = const_cast<char*>(item.data());
  });
  return digit;
}

char* engine_digit(std::string_view entry) {
  const bool has_one = consume_name(entry, region::kEngineVariable) && entry.size() == 1;
  return has_one ? const_cast<char*>(entry.data()) : nullptr;
}

// The program may pass on the entry that it started with, or a copy. One that sets its title has
// made such a copy, and written over the first.
void set_digit(std::string_view first_entry, char* (*digit_in)(std::string_view), char value) {
  const auto set = [&](std::string_view entry) {
    if (char* digit = digit_in(entry); digit != nullptr && *digit != value) *digit = value;
  };
  set(first_entry);
  for_each_entry(environ, set);
}

}  // namespace

Settings read_settings(char** environment) {
  Settings settings;
  for_each_entry(environment, [&](std::string_view entry) {
    for_each_setting(entry, [&](std::string_view item) {
      read_number(item, "heap=", settings.rates.heap_bytes, region::kMaxRates.heap_bytes);
      read_number(item, "block=", settings.rates.block_ns, region::kMaxRates.block_ns);
      read_number(item, "mutex=", settings.rates.mutex_fraction, region::kMaxRates.mutex_fraction);
      read_number(item, "inbox=", settings.inbox);
      read_number(item, "token=", settings.token);
    });
    read_number(entry, "TCMALLOC_SAMPLE_PARAMETER=", settings.tcmalloc_rate, INT32_MAX);
    if (const char* digit = sandbox_digit(entry)) {
      settings.is_sandboxed = *digit != '0';
      first_settings_entry = entry;
    }
    if (const char* digit = engine_digit(entry)) {
      settings.wants_engine = *digit == '1';
      first_engine_entry = entry;
    }
    if (consume(entry, "LD_PRELOAD=")) settings.preloads = const_cast<char*>(entry.data());
  });
  return settings;
}

void mark_sandboxed_for_next_image() { set_digit(first_settings_entry, sandbox_digit, '1'); }
void mark_engine_off_for_next_image() { set_digit(first_engine_entry, engine_digit, '0'); }

}  // namespace profpack::probe
