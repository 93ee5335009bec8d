#include "agent/formats/legacy_cpu.h"

#include <algorithm>
#include <bit>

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
std::optional<std::chrono::microseconds> take_header(Words& words) {
  if (words.left() < 5 || words.take() != 0 || words.take() != 3 || words.take() != 0) return {};
  const std::uint64_t period = words.take();
  if (period == 0 || period > UINT32_MAX || words.take() != 0) return {};
  return std::chrono::microseconds{period};
}

void take_records(Words words, LegacyCpu& profile, ProfileQuotas& quotas) {
  while (words.left() >= 2) {
    LegacyCpu::Record record{.count = words.take()};
    const std::uint64_t depth = words.take();
    if (depth > words.left()) return;
    quotas.records.spend();
    quotas.frames.spend(depth);
    auto& stack = record.addresses;
    stack.resize(depth);
    std::ranges::generate(stack, [&] { return words.take(); });
    if (record.count == 0 && depth == 1 && stack[0] == 0) {
      profile.memory_map = words.bytes;
      profile.is_whole = true;
      return;
    }
    // The interrupted address may come both from the signal's context and from the unwinder.
    if (depth > 1 && stack[0] == stack[1]) stack.erase(stack.begin());
    profile.records.push_back(std::move(record));
  }
}

}  // namespace

std::optional<LegacyCpu> parse_legacy_cpu(std::string_view bytes, ProfileQuotas quotas) {
  for (const std::size_t width : {8, 4}) {
    for (const std::endian order : {std::endian::little, std::endian::big}) {
      Words words{bytes, width, order};
      const auto period = take_header(words);
      if (!period) continue;
      LegacyCpu profile{.period = *period};
      take_records(words, profile, quotas);
      return profile;
    }
  }
  return std::nullopt;
}

}  // namespace profpack
