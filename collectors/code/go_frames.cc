#include <array>

#include "collectors/code/frame_size.h"

namespace profpack {
namespace {

using unwind::Cursor;
using unwind::Rule;

constexpr std::uint32_t kMagic118 = 0xfffffff0;
constexpr std::uint32_t kMagic120 = 0xfffffff1;
constexpr std::uint8_t kTopFrame = 1;
constexpr std::uint8_t kSwitchesStack = 2;

struct Header {
  std::uint32_t magic;
  std::uint32_t sizes;
  std::uint64_t function_count;
  std::uint64_t file_count;
  std::uint64_t text_start;
  std::array<std::uint64_t, 3> name_tables;
  std::uint64_t value_tables;
  std::uint64_t functions;
};

struct IndexEntry {
  std::uint32_t start;
  std::uint32_t record;
};

// Go's pc-value table: pairs of a zigzag-encoded change, and the bytes of code that it holds for.
std::optional<std::int32_t> value_at(Cursor in, std::uint64_t offset) {
  std::int64_t value = -1;
  for (std::uint64_t end = 0; in.ok();) {
    const std::uint64_t change = in.uleb();
    if (change == 0 && end != 0) break;
    value += static_cast<std::int32_t>(change >> 1 ^ -(change & 1));
    end += in.uleb();
    if (offset < end && in.ok() && value >= 0 && value < INT32_MAX / 2) {
      return static_cast<std::int32_t>(value);
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<unwind::Row> find_go_row(const unwind::MemoryView& table, std::uint64_t pc) {
  if (unwind::kIsAarch64) return std::nullopt;  // its frames are laid out differently
  const Header header = table.read<Header>(table.start).value_or(Header{});
  if ((header.magic != kMagic118 && header.magic != kMagic120) || header.text_start == 0) {
    return std::nullopt;
  }
  const std::uint64_t functions = table.start + header.functions;
  const auto entry = [&](std::uint64_t index) {
    return table.read<IndexEntry>(functions + index * sizeof(IndexEntry)).value_or(IndexEntry{});
  };
  const std::uint64_t offset = pc - header.text_start;
  if (offset < entry(0).start || offset >= entry(header.function_count).start) return std::nullopt;
  std::uint64_t low = 0;
  for (std::uint64_t high = header.function_count; high - low > 1;) {
    const std::uint64_t middle = low + (high - low) / 2;
    (entry(middle).start <= offset ? low : high) = middle;
  }

  const std::uint64_t record = functions + entry(low).record;
  const auto depths = table.read<std::uint32_t>(record + 16);
  const auto flags = table.read<std::uint8_t>(record + (header.magic == kMagic120 ? 41 : 37));
  if (!depths || !flags) return std::nullopt;
  unwind::Row row;
  row.rules[unwind::kFp].kind = Rule::Kind::kUndefined;
  if ((*flags & kTopFrame) != 0) {
    row.rules[unwind::kPc].kind = Rule::Kind::kUndefined;
    return row;
  }
  const auto depth =
      value_at({table, table.start + header.value_tables + *depths}, offset - entry(low).start);
  if (!depth || *depths == 0 || (*flags & kSwitchesStack) != 0) return std::nullopt;
  row.cfa.operand = *depth + 8;
  row.rules[unwind::kPc] = {Rule::Kind::kAtCfaOffset, -8};
  return row;
}

}  // namespace profpack
