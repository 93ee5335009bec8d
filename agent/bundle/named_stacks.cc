// Text whose frames have names: folded stacks, and what `perf script` prints.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "agent/bundle/legacy_forms.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr auto kNowhere = std::string_view::npos;

bool is_remark(std::string_view line) {
  return line.empty() || line.starts_with("# ") || line == "#";
}

std::string_view first_record_of(std::string_view text) {
  std::string_view line;
  while (is_remark(line) && !text.empty()) line = take_line(text);
  return line;
}

struct FoldedLine {
  std::string_view frames;  // the root first
  std::int64_t value;
};

std::optional<FoldedLine> parse_folded_line(std::string_view line) {
  const std::size_t space = line.find_last_of(" \t");
  const auto value = parse_number<std::int64_t>(line.substr(space + 1));
  if (space == kNowhere || !value || *value < 0) return std::nullopt;
  return FoldedLine{trimmed(line.substr(0, space)), *value};
}

// `COMMAND [PID/]TID [[CPU]] TIME: [PERIOD] EVENT: [FRAME]`. The command may hold spaces.
struct Header {
  std::string_view command;
  std::string_view tid;
  std::optional<std::int64_t> period;
  std::string_view event;
  std::string_view rest;
};

bool consists_of(std::string_view word, std::string_view letters) {
  return !word.empty() && word.find_first_not_of(letters) == kNowhere;
}

std::optional<Header> parse_header(std::string_view line) {
  constexpr std::size_t kMostWords = 16;
  std::vector<std::string_view> before;
  for (std::string_view rest = line; !rest.empty() && before.size() < kMostWords;) {
    const std::string_view word = take_word(rest);
    if (!word.ends_with(':') || !consists_of(word, "0123456789.:") || before.size() < 2) {
      before.push_back(word);
      continue;
    }
    if (before.back().starts_with('[')) before.pop_back();
    const std::string_view ids = before.back();
    if (!consists_of(ids, "-0123456789/")) return std::nullopt;
    Header header{trimmed(line.substr(0, ids.data() - line.data())), ids.substr(ids.find('/') + 1)};
    header.event = take_word(rest);
    header.period = parse_number<std::int64_t>(header.event);
    if (header.period) header.event = take_word(rest);
    if (!header.event.ends_with(':')) return std::nullopt;
    header.event.remove_suffix(1);
    header.rest = trimmed(rest);
    return header;
  }
  return std::nullopt;
}

// `ADDRESS NAME[+0xOFFSET] (FILE)`
std::optional<std::uint64_t> add_frame(std::string_view line, LegacyBuilder& builder) {
  const auto address = parse_number<std::uint64_t>(take_word(line), 16);
  if (line.ends_with(" (deleted))")) line.remove_suffix(std::string_view{"(deleted))"}.size());
  const std::size_t open = line.rfind(" (");
  if (!address || open == kNowhere) return std::nullopt;
  const std::string_view file = line.substr(open + 2, line.size() - open - 3);
  std::string_view name = trimmed(line.substr(0, open));
  name = name.substr(0, name.rfind("+0x"));
  if (name == "[unknown]") name = {};
  return builder.location_in(file == "inlined" || file == "[unknown]" ? "" : file, *address, name);
}

ProfileShape shape_for(const Header& header) {
  const ValueType samples{"samples", "count"};
  if (!header.period) return {.sample_types = {samples}, .period_type = samples};
  const std::string_view event = header.event;
  const bool is_time = event.starts_with("cpu-clock") || event.starts_with("task-clock");
  const ValueType type = is_time ? ValueType{"cpu", "nanoseconds"}
                                 : ValueType{printable(event.substr(0, event.find(':'))), "count"};
  return {.sample_types = {samples, type}, .period_type = type};
}

// Hybrid processors have an event for each kind of core, such as cpu_atom/cycles/P.
std::string_view plain_name_of(std::string_view event) {
  if (!event.starts_with("cpu_")) return event;
  return event.substr(event.find('/') + 1);
}

}  // namespace

std::optional<ParsedProfile> parse_folded(std::string_view text, ProfileQuotas& quotas) {
  // Without any stack, it may be any list of words and numbers.
  if (!as_plain_text(text) || !parse_folded_line(first_record_of(text)) ||
      text.find(';') == kNowhere)
    return std::nullopt;
  const ValueType type{"units", "count"};  // samples, nanoseconds or bytes: the text does not say
  std::int64_t total = 0;
  LegacyBuilder builder{{.sample_types = {type}, .period_type = type}, quotas};
  std::string gap;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const bool is_unended = text.find_first_of("\r\n") == kNowhere;
    const std::string_view line = take_line(text);
    if (is_remark(line)) continue;
    auto folded = parse_folded_line(line);
    if (folded && __builtin_add_overflow(total, folded->value, &total))
      refuse_line(number, line, "a count that can be added to the others");
    if (!folded && !is_unended) refuse_line(number, line, "a stack and its count");
    if (!folded) {
      gap = fmt::format("it is cut short in line {}", number);
      break;
    }
    std::vector<std::uint64_t> stack;
    while (folded->frames.find_first_not_of(';') != kNowhere) {
      const std::string_view name = take_word(folded->frames, ";");
      stack.push_back(builder.location(0, {name, name}));
    }
    std::ranges::reverse(stack);
    builder.add_sample(stack, std::array{folded->value});
  }
  return ParsedProfile{std::move(builder).finish(""), "folded", gap};
}

std::optional<ParsedProfile> parse_perf_script(std::string_view text, ProfileQuotas& quotas) {
  const std::optional<Header> first = parse_header(first_record_of(text));
  if (!first) return std::nullopt;
  LegacyBuilder builder{shape_for(*first), quotas};
  std::optional<Header> header;
  std::vector<std::uint64_t> stack;
  std::size_t left_out = 0;
  const auto add_sample = [&] {
    if (!header) return;
    if (plain_name_of(header->event) != plain_name_of(first->event)) return void(++left_out);
    // Without -g, the only frame is on the header's line.
    if (const auto only = stack.empty() ? add_frame(header->rest, builder) : std::nullopt) {
      stack.push_back(*only);
    }
    const std::array values{std::int64_t{1}, header->period.value_or(0)};
    builder.add_sample(stack, std::span{values}.first(first->period ? 2 : 1),
                       std::array{Label{"tid", std::string{header->tid}},
                                  Label{"thread", std::string{header->command}}});
  };
  std::string gap;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = take_line(text);
    if (is_remark(line)) continue;
    if (const auto next = parse_header(line)) {
      add_sample();
      header = next;
      stack.clear();
    } else if (const auto frame = line.ends_with(')') ? add_frame(line, builder) : std::nullopt) {
      stack.push_back(*frame);
    } else if (text.empty()) {
      gap = fmt::format("it is cut short in line {}", number);
    } else {
      refuse_line(number, line, "a sample or a frame in perf script's default form");
    }
  }
  add_sample();
  const std::string note = fmt::format("{} samples of other events than {} are left out", left_out,
                                       printable(first->event));
  const bool is_cpu =
      first->event.find("cycles") != kNowhere || first->event.find("-clock") != kNowhere;
  return ParsedProfile{std::move(builder).finish(""), is_cpu ? "cpu" : "perf", gap,
                       left_out > 0 ? note : ""};
}

}  // namespace profpack
