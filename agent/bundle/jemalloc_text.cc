// jemalloc's heap_v2 dumps. Each stack is a line of addresses, then its totals, then each thread's.
#include <fmt/format.h>

#include "agent/bundle/legacy_forms.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr std::string_view kStart = "heap_v2/";
constexpr std::string_view kTotals = "t*:";
constexpr std::string_view kMap = "MAPPED_LIBRARIES:";

// Empty unless each word is an address. jemalloc records return addresses.
std::optional<std::vector<std::uint64_t>> parse_stack(std::string_view line,
                                                      LegacyBuilder& builder) {
  std::vector<std::uint64_t> stack;
  while (!trimmed(line).empty()) {
    const auto address = parse_number<std::uint64_t>(take_word(line), 16);
    if (!address) return std::nullopt;
    if (*address != 0) stack.push_back(builder.location(*address - 1));
  }
  return stack;
}

}  // namespace

std::optional<ParsedProfile> parse_jemalloc_text(std::string_view text, ProfileQuotas& quotas) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  if (!text.starts_with(kStart)) return std::nullopt;
  std::string_view line = take_line(text);
  const auto rate = parse_number<std::int64_t>(line.substr(kStart.size()));
  if (!rate || *rate < 0) refuse_line(1, line, "a heap profile's header");
  LegacyBuilder builder{{.sample_types = {{"alloc_objects", "count"},
                                          {"alloc_space", "bytes"},
                                          {"inuse_objects", "count"},
                                          {"inuse_space", "bytes"}},
                         .period_type = {"space", "bytes"},
                         .period = *rate,
                         .default_sample_type = "inuse_space"},
                        quotas};
  std::optional<std::vector<std::uint64_t>> stack;
  for (std::size_t number = 2; !text.empty() && (line = take_line(text)) != kMap; ++number) {
    bool is_good = true;
    if (line.starts_with('@')) {
      is_good = !stack && (stack = parse_stack(line.substr(1), builder));
    } else if (stack && line.starts_with(kTotals)) {
      const auto counts = parse_numbers(line.substr(kTotals.size()), 4);
      is_good = counts.has_value();
      if (counts) {
        std::vector<std::int64_t> values;
        add_unsampled(values, (*counts)[2], (*counts)[3], *rate);
        add_unsampled(values, (*counts)[0], (*counts)[1], *rate);
        builder.add_sample(*stack, values);
        stack.reset();
      }
    } else {
      is_good = line.empty() || line.find(':') != std::string_view::npos;
    }
    if (!is_good && !text.empty()) refuse_line(number, line, "a record of this profile");
  }
  return ParsedProfile{std::move(builder).finish(text), "heap",
                       line == kMap ? "" : "it is cut short before its memory map"};
}

}  // namespace profpack
