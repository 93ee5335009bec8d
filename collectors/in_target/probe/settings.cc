#include "collectors/in_target/probe/settings.h"

#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <span>
#include <string_view>

#include "collectors/in_target/probe/hook.h"
#include "collectors/in_target/probe/system_calls.h"
#include "collectors/region/engine_layout.h"

namespace profpack::probe {
namespace {

// A mark is a number of fixed width, so that it can be changed in place.
constexpr std::string_view kMarkKey = "seccomp=";
constexpr std::size_t kMarkDigits = 20;
constexpr unsigned kMarkCountShift = 48;

constinit std::array<char, 512> marked_entry{};
constinit std::string_view first_settings_entry;
constinit std::string_view first_engine_entry;
constinit char** first_environment = nullptr;
constinit char** enlarged_environment = nullptr;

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

std::size_t count_entries(char** environment) {
  std::size_t count = 0;
  for_each_entry(environment, [&](std::string_view) { ++count; });
  return count;
}

// The auxiliary vector follows the initial environment, after any entries that the loader cleared.
std::span<const Elf64_auxv_t> vector_behind(char** environment) {
  char** end = environment + count_entries(environment);
  while (*end == nullptr) ++end;
  const auto* items = reinterpret_cast<const Elf64_auxv_t*>(end);
  std::size_t count = 1;
  while (items[count - 1].a_type != AT_NULL) ++count;
  return {items, count};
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

// Finds a number's digits in an environment entry. Null if the entry does not have that number.
using DigitFinder = char*(std::string_view entry);

char* mark_digits(std::string_view entry) {
  char* digits = nullptr;
  for_each_setting(entry, [&](std::string_view item) {
    if (consume(item, kMarkKey) && item.size() == kMarkDigits)
      digits = const_cast<char*>(item.data());
  });
  return digits;
}

char* engine_digit(std::string_view entry) {
  const bool has_one = consume_name(entry, region::kEngineVariable) && entry.size() == 1;
  return has_one ? const_cast<char*>(entry.data()) : nullptr;
}

// Overwrites the digits in place. False if the entry has none.
bool set_digits(std::string_view entry, DigitFinder* digits_in, std::string_view value) {
  char* digits = digits_in(entry);
  if (digits != nullptr && !std::ranges::equal(value, std::span{digits, value.size()})) {
    std::ranges::copy(value, digits);
  }
  return digits != nullptr;
}

// A program may pass on its original entry or a copy in `environ`, as one that sets its title does.
// So both are changed. False if `environ` has no such digits.
bool set_everywhere(std::string_view original, DigitFinder* digits_in, std::string_view value) {
  set_digits(original, digits_in, value);
  bool is_found = false;
  for_each_entry(__environ, [&](char* entry) { is_found |= set_digits(entry, digits_in, value); });
  return is_found;
}

char** settings_slot() {
  for (char** slot = __environ; slot != nullptr && *slot != nullptr; ++slot) {
    if (std::string_view entry = *slot; consume_name(entry, region::kSettingsVariable)) return slot;
  }
  return nullptr;
}

// Changes the mark that the environment has. If it has none, returns an entry to take its place.
char* entry_with(FilterMark mark) {
  std::array<char, kMarkDigits> digits{};
  std::uint64_t number = std::uint64_t{mark.filters} << kMarkCountShift | mark.allowed;
  for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit, number /= 10) {
    *digit = static_cast<char>('0' + number % 10);
  }
  const std::string_view value{digits.data(), digits.size()};
  set_digits(marked_entry.data(), mark_digits, value);
  if (set_everywhere(first_settings_entry, mark_digits, value)) return nullptr;

  char** slot = settings_slot();
  const std::string_view before = slot != nullptr ? *slot : region::kSettingsVariable;
  if (before.size() + 1 + kMarkKey.size() + value.size() >= marked_entry.size()) return nullptr;
  char* end = marked_entry.data();
  for (const std::string_view part :
       {before, std::string_view{slot != nullptr ? "," : "="}, kMarkKey, value}) {
    end = std::ranges::copy(part, end).out;
  }
  *end = '\0';
  return marked_entry.data();
}

// Some programs look for the auxiliary vector behind their environment, so that is copied too.
void append_to_environment(char* entry) {
  const std::span auxiliary_vector = vector_behind(first_environment);
  const std::size_t count = count_entries(__environ);
  const long memory =
      system_call(SYS_mmap, nullptr, (count + 2) * sizeof entry + auxiliary_vector.size_bytes(),
                  PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory < 0) return;
  char** end = std::copy_n(__environ, count, reinterpret_cast<char**>(memory));
  *end = entry;
  std::ranges::copy(auxiliary_vector, reinterpret_cast<Elf64_auxv_t*>(end + 2));
  __environ = enlarged_environment = reinterpret_cast<char**>(memory);
}

}  // namespace

Settings read_settings(char** environment) {
  Settings settings;
  std::uint64_t timers = 1;
  std::uint64_t sandboxed = 0;
  std::uint64_t mark = 0;
  for_each_entry(environment, [&](std::string_view entry) {
    for_each_setting(entry, [&](std::string_view item) {
      read_number(item, "heap=", settings.rates.heap_bytes, region::kMaxRates.heap_bytes);
      read_number(item, "block=", settings.rates.block_ns, region::kMaxRates.block_ns);
      read_number(item, "mutex=", settings.rates.mutex_fraction, region::kMaxRates.mutex_fraction);
      read_number(item, "inbox=", settings.inbox);
      read_number(item, "token=", settings.token);
      read_number(item, "timers=", timers);
      read_number(item, "sandboxed=", sandboxed);
      read_number(item, kMarkKey, mark);
      if (consume(item, "ptracer=any") && item.empty()) settings.admits_any_ptracer = true;
    });
    read_number(entry, "TCMALLOC_SAMPLE_PARAMETER=", settings.tcmalloc_rate, INT32_MAX);
    if (mark_digits(entry) != nullptr) first_settings_entry = entry;
    if (const char* digit = engine_digit(entry)) {
      settings.wants_engine = *digit == '1';
      first_engine_entry = entry;
    }
    if (consume(entry, "LD_PRELOAD=")) settings.preloads = const_cast<char*>(entry.data());
  });
  settings.wants_timers = timers != 0;
  settings.may_try_calls = sandboxed == 0;
  if (mark != 0) {
    settings.filter_mark = {static_cast<std::uint32_t>(mark >> kMarkCountShift), mark & kAllCalls};
  }
  first_environment = environment;
  return settings;
}

void mark_filters(FilterMark mark) {
  char* entry = entry_with(mark);
  if (entry == nullptr) return;
  // A program that has replaced `environ` may free its entries, so there setenv is needed.
  // Otherwise avoid it: it allocates, with system calls that the program might never make.
  if (__environ != first_environment && __environ != enlarged_environment) {
    const std::string_view name = region::kSettingsVariable;
    call_libc<"setenv">(region::kSettingsVariable, entry + name.size() + 1, 1);
  } else if (char** slot = settings_slot()) {
    *slot = entry;
  } else {
    append_to_environment(entry);
  }
}

void mark_engine_off_for_next_image() { set_everywhere(first_engine_entry, engine_digit, "0"); }

}  // namespace profpack::probe
