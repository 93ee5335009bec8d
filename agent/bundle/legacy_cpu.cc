#include <algorithm>
#include <array>
#include <bit>

#include "agent/bundle/legacy_forms.h"

namespace profpack {
namespace {

struct Words {
  std::string_view bytes;
  std::size_t width;
  std::endian order;

  [[nodiscard]] std::size_t left() const { return bytes.size() / width; }

  std::uint64_t take() {
    std::uint64_t word = 0;
    for (std::size_t index = 0; index < width; ++index) {
      const char byte = bytes[order == std::endian::big ? index : width - 1 - index];
      word = word << 8 | static_cast<std::uint8_t>(byte);
    }
    bytes.remove_prefix(width);
    return word;
  }
};

// The header is 0, 3, 0, the period, 0.
std::optional<std::chrono::nanoseconds> take_header(Words& words) {
  if (words.left() < 5 || words.take() != 0 || words.take() != 3 || words.take() != 0) return {};
  const std::uint64_t period = words.take();
  if (period == 0 || period > UINT32_MAX || words.take() != 0) return {};
  return std::chrono::microseconds{period};
}

// A record is a count, a depth and that many addresses. The memory map follows the last.
ParsedProfile take_records(Words words, std::int64_t period_ns, ProfileQuotas& quotas) {
  LegacyBuilder builder{{.sample_types = {{"samples", "count"}, {"cpu", "nanoseconds"}},
                         .period_type = {"cpu", "nanoseconds"},
                         .period = period_ns},
                        quotas};
  while (words.left() >= 2) {
    const std::uint64_t count = words.take();
    const std::uint64_t depth = words.take();
    if (depth > words.left()) break;
    Quota{quotas.frames}.spend(depth);
    std::vector<std::uint64_t> stack(depth);
    std::ranges::generate(stack, [&] { return words.take(); });
    if (count == 0 && depth == 1 && stack[0] == 0)
      return {std::move(builder).finish(words.bytes), "cpu"};
    // The interrupted address may come both from the signal's context and from the unwinder.
    if (depth > 1 && stack[0] == stack[1]) stack.erase(stack.begin());
    // The others are return addresses, which point past their calls.
    for (std::size_t at = 0; at < stack.size(); ++at)
      stack[at] = builder.location(stack[at] - (at > 0 ? 1 : 0));
    builder.add_sample(stack, std::array{static_cast<std::int64_t>(count),
                                         static_cast<std::int64_t>(count * period_ns)});
  }
  return {std::move(builder).finish(""), "cpu",
          "it is cut short, or its profiler was never stopped"};
}

}  // namespace

std::optional<ParsedProfile> parse_legacy_cpu(std::string_view bytes, ProfileQuotas& quotas) {
  for (const std::size_t width : {8, 4}) {
    for (const std::endian order : {std::endian::little, std::endian::big}) {
      Words words{bytes, width, order};
      if (const auto period = take_header(words))
        return take_records(words, period->count(), quotas);
    }
  }
  return std::nullopt;
}

}  // namespace profpack
