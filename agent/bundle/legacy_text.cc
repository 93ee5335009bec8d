#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "agent/bundle/legacy_forms.h"
#include "collectors/base/clock.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr auto kNowhere = std::string_view::npos;
constexpr std::string_view kBlanks = " \t";
constexpr std::string_view kHeapStart = "heap profile:";
constexpr std::string_view kCountMiddle = " profile: total ";

using Numbers = std::vector<std::int64_t>;

std::int64_t to_integer(double number) {
  constexpr double kMost = 9e18;
  return std::isnan(number) ? 0 : static_cast<std::int64_t>(std::clamp(number, -kMost, kMost));
}

// What a header says about the records below it.
struct Form {
  ProfileShape shape;
  std::string kind;
  std::size_t numbers = 1;  // before a record's @
  std::function<Numbers(const Numbers&)> values = std::identity{};
  std::int64_t promised = 0;  // the sum of the records' first numbers
  std::string note;
};

Form count_form(std::string_view name, std::int64_t total) {
  const ValueType type{printable(name), "count"};
  return {
      .shape = {.sample_types = {type}, .period_type = type}, .kind = type.type, .promised = total};
}

// `tag` is what follows the header's @.
std::optional<Form> heap_form(const Numbers& totals, std::string_view tag) {
  const std::string_view name = take_word(tag, "/ \t");
  const std::string_view period = take_word(tag, "/ \t");
  std::optional<std::int64_t> rate = period.empty() ? 1 : parse_number<std::int64_t>(period);
  if (!rate) return std::nullopt;
  Form form{.kind = "heap", .numbers = 4, .promised = totals[0]};
  if (name == "heap") {
    *rate /= 2;
  } else if (name == "heapprofile") {
    rate = 1;
  } else if (name.starts_with("growth") || name.starts_with("fragmentation")) {
    form.kind = name.starts_with("growth") ? "growth" : "fragmentation";
    rate = 1;
  } else if (name != "heap_v2" && name != "heapz_v2") {
    return std::nullopt;
  }
  const auto adds_news = [&](int live) {
    return totals[live + 2] != totals[live] && totals[live + 2] != 0;
  };
  const bool has_allocs = form.kind == "heap" && (adds_news(0) || adds_news(1));
  form.shape = {.sample_types = {{"objects", "count"}, {"space", "bytes"}},
                .period_type = {"space", "bytes"},
                .period = *rate};
  if (has_allocs) {
    form.shape.sample_types = {{"alloc_objects", "count"},
                               {"alloc_space", "bytes"},
                               {"inuse_objects", "count"},
                               {"inuse_space", "bytes"}};
  }
  form.values = [has_allocs, mean = *rate](const Numbers& raw) {
    Numbers values;
    if (has_allocs) add_unsampled(values, raw[2], raw[3], mean);
    add_unsampled(values, raw[0], raw[1], mean);
    return values;
  };
  return form;
}

// Records give cycles, then a count.
Form contention_form(std::string_view title, const std::map<std::string_view, std::int64_t>& keys) {
  const auto key = [&](std::string_view name, std::int64_t otherwise) {
    return keys.contains(name) ? keys.at(name) : otherwise;
  };
  const std::int64_t period = key("sampling period", 1);
  const double gigahertz = static_cast<double>(key("cycles/second", 0)) / 1e9;
  Form form{
      .shape = {.sample_types = {{"contentions", "count"}, {"delay", "nanoseconds"}},
                .period_type = {"contentions", "count"},
                .period = period,
                .duration =
                    Duration{to_integer(static_cast<double>(key("ms since reset", 0)) * 1e6)}},
      .kind = title.starts_with("--- contention:") ? "block" : "mutex",
      .numbers = 2};
  form.values = [gigahertz, scale = static_cast<double>(period)](const Numbers& raw) {
    if (scale <= 0) return Numbers{raw[1], raw[0]};
    return Numbers{
        to_integer(static_cast<double>(raw[1]) * scale),
        gigahertz > 0 ? to_integer(static_cast<double>(raw[0]) * scale / gigahertz) : raw[0]};
  };
  if (title.starts_with("--- mutex:") && period > 1) {
    form.note = fmt::format(
        "the values are multiplied by the text's sampling period of {}, as pprof does; recent "
        "versions of Go have done that already, so prefer the binary form",
        period);
  }
  return form;
}

// After a line's #: `0xADDRESS NAME+0xOFFSET FILE:LINE`, or less. Names and files may hold spaces.
ProfileBuilder::Line parse_frame(std::string_view text) {
  for (std::size_t plus = 0; (plus = text.find("+0x", plus)) != kNowhere; ++plus) {
    const std::size_t end = text.find_first_not_of("0123456789abcdef", plus + 3);
    if (end == kNowhere || kBlanks.find(text[end]) == kNowhere) continue;
    const std::string_view place = trimmed(text.substr(end));
    const std::size_t colon = place.rfind(':');
    const std::string_view file = place.substr(0, colon);
    const std::string_view name = text.substr(0, plus);
    return {name, name, file == "?" ? "" : file,
            parse_number<std::int64_t>(place.substr(colon + 1)).value_or(0)};
  }
  return {text, text};
}

// Removes the next string in Go's quotes. Escapes other than \" and \\ stay as they are written.
std::optional<std::string> take_quoted(std::string_view& text) {
  const std::size_t open = text.find('"');
  if (open == kNowhere) return std::nullopt;
  std::string value;
  for (std::size_t at = open + 1; at < text.size(); ++at) {
    if (text[at] == '"') {
      text.remove_prefix(at + 1);
      return value;
    }
    const std::string_view pair = text.substr(at, 2);
    if (pair == "\\\"" || pair == "\\\\") ++at;
    value += text[at];
  }
  return std::nullopt;
}

class TextParser {
 public:
  TextParser(std::string_view text, ProfileQuotas& quotas) : text_(text), quotas_(quotas) {}

  std::optional<ParsedProfile> parse() && {
    const std::optional<Form> form = take_header();
    if (!form) return std::nullopt;
    LegacyBuilder builder{form->shape, quotas_};
    double sum = 0;
    while (skip_comments() && !ends_records(peek())) {
      const std::optional<Record> record = take_record(form->numbers);
      if (!record) break;
      sum += static_cast<double>(record->numbers[0]);
      add(*record, *form, builder);
    }
    if (gap_.empty() && sum < static_cast<double>(form->promised)) {
      gap_ = fmt::format("it is cut short: its header counts {}, and its records only {}",
                         form->promised, sum);
    }
    return ParsedProfile{std::move(builder).finish(text_), form->kind, gap_, form->note};
  }

 private:
  struct Record {
    Numbers numbers;
    std::vector<std::uint64_t> return_addresses;
  };

  [[nodiscard]] std::string_view peek() const {
    std::string_view rest = text_;
    return take_line(rest);
  }

  std::string_view take() {
    ++line_number_;
    return line_ = take_line(text_);
  }

  // Returns whether anything is left.
  bool skip_comments() {
    while (!text_.empty() && (peek().empty() || peek().starts_with('#'))) take();
    return !text_.empty();
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    refuse_line(line_number_, line_, expected);
  }

  bool ends_records(std::string_view line) {
    if (line.starts_with("--- mutex:") || line.starts_with("--- contention")) {
      take();
      refuse("part of one profile");
    }
    return line.starts_with("---") || line.starts_with("MAPPED_LIBRARIES:");
  }

  std::optional<Form> take_header() {
    skip_comments();
    const std::string_view line = take();
    if (const std::size_t middle = line.find(kCountMiddle);
        middle != kNowhere && middle == line.find(' ')) {
      const auto total = parse_number<std::int64_t>(line.substr(middle + kCountMiddle.size()));
      if (total) return count_form(line.substr(0, middle), *total);
    } else if (line.starts_with(kHeapStart)) {
      std::string_view rest = line.substr(kHeapStart.size());
      const auto totals = parse_numbers(take_word(rest, "@"), 4);
      auto form = totals ? heap_form(*totals, trimmed(take_word(rest, "@"))) : std::nullopt;
      if (!form) refuse("a heap profile's header");
      return form;
    } else if (line.starts_with("--- mutex:") || line.starts_with("--- contention")) {
      return contention_form(line, take_keys());
    }
    return std::nullopt;
  }

  std::map<std::string_view, std::int64_t> take_keys() {
    constexpr std::array<std::string_view, 4> kKnown{"cycles/second", "sampling period",
                                                     "ms since reset", "discarded samples"};
    std::map<std::string_view, std::int64_t> keys;
    while (skip_comments() && peek().find('=') != kNowhere) {
      std::string_view line = take();
      const std::string_view key = trimmed(take_word(line, "="));
      const auto value = parse_number<std::int64_t>(trimmed(take_word(line, "=")));
      if (!value || std::ranges::count(kKnown, key) == 0) refuse("a known setting");
      keys[key] = *value;
    }
    return keys;
  }

  // Empty if the text ends in the middle of the record.
  std::optional<Record> take_record(std::size_t count) {
    const bool is_unended = text_.find_first_of("\r\n") == kNowhere;
    std::optional<Record> record = parse_record(take(), count);
    if (!record && !is_unended) refuse("a record of this profile");
    if (!record) gap_ = fmt::format("it is cut short in line {}", line_number_);
    return record;
  }

  [[nodiscard]] std::optional<Record> parse_record(std::string_view line, std::size_t count) const {
    const std::size_t at = line.find('@');
    std::optional<Numbers> numbers = parse_numbers(line.substr(0, at), count);
    if (at == kNowhere || !numbers) return std::nullopt;
    Record record{std::move(*numbers)};
    Quota frames = quotas_.frames;
    for (line.remove_prefix(at + 1); !line.empty(); frames.spend()) {
      const std::string_view word = take_word(line);
      const auto address = parse_number<std::uint64_t>(word, 16);
      if (!address || !word.starts_with("0x")) return std::nullopt;
      record.return_addresses.push_back(*address);
    }
    return record;
  }

  // Go's comments name the frames, but for the runtime's own. They win over the addresses.
  void add(const Record& record, const Form& form, LegacyBuilder& builder) {
    std::vector<std::uint64_t> stack;
    std::vector<Label> labels;
    while (peek().starts_with('#')) {
      std::string_view comment = take().substr(1);
      const std::string_view first = take_word(comment);
      if (first == "labels:") {
        take_labels(comment, labels);
      } else if (const auto address = parse_number<std::uint64_t>(first, 16);
                 address && first.starts_with("0x")) {
        stack.push_back(builder.location(*address, parse_frame(trimmed(comment))));
      }
    }
    if (stack.empty()) {
      for (const std::uint64_t address : record.return_addresses) {
        if (address != 0) stack.push_back(builder.location(address - 1));
      }
    }
    builder.add_sample(stack, form.values(record.numbers), labels);
  }

  void take_labels(std::string_view text, std::vector<Label>& labels) {
    while (std::optional<std::string> key = take_quoted(text)) {
      quotas_.records.spend();
      labels.push_back({std::move(*key), take_quoted(text).value_or("")});
    }
  }

  std::string_view text_;
  ProfileQuotas& quotas_;
  std::string_view line_;
  std::size_t line_number_ = 0;
  std::string gap_;
};

}  // namespace

std::optional<Numbers> parse_numbers(std::string_view text, std::size_t count) {
  Numbers numbers(count);
  for (std::int64_t& number : numbers) {
    const auto parsed = parse_number<std::int64_t>(take_word(text, " \t:[]"));
    if (!parsed) return std::nullopt;
    number = *parsed;
  }
  return take_word(text, " \t:[]").empty() ? std::optional{numbers} : std::nullopt;
}

// An object of s bytes was sampled with the chance 1 - exp(-s / rate).
void add_unsampled(Numbers& values, std::int64_t objects, std::int64_t bytes, std::int64_t rate) {
  if (rate > 1) {
    const auto count = static_cast<double>(objects);
    const auto size = static_cast<double>(bytes);
    const double scale = objects == 0 || bytes == 0
                             ? 0
                             : 1 / (1 - std::exp(-size / count / static_cast<double>(rate)));
    objects = to_integer(count * scale);
    bytes = to_integer(size * scale);
  }
  values.insert(values.end(), {objects, bytes});
}

void refuse_line(std::size_t number, std::string_view line, std::string_view expected) {
  throw Malformed{fmt::format("line {} is not {}: '{}'; keep the text just as it was written",
                              number, expected, printable(line.substr(0, 60)))};
}

std::optional<ParsedProfile> parse_legacy_text(std::string_view text, ProfileQuotas& quotas) {
  return TextParser{text, quotas}.parse();
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return trimmed(line);
}

}  // namespace profpack
