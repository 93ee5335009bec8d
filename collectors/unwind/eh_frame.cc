#include "collectors/unwind/eh_frame.h"

#include <array>

#include "collectors/unwind/architecture.h"

namespace profpack::unwind {
namespace {

// A pointer encoding (DW_EH_PE_*) gives the format in its low half and the base in its high half.
constexpr std::uint8_t kFormatMask = 0x0f;
constexpr std::uint8_t kPcRelative = 0x10;
constexpr std::uint8_t kIndexEncoding = 0x3b;  // 4 signed bytes from the header: all linkers use it
constexpr std::uint32_t kDebugCieMark = 0xffffffff;

// Far above what compilers write. These limits bound the work that a forged table can cause.
constexpr int kMaxLetters = 8;
constexpr std::uint64_t kMaxRecordBytes = std::uint64_t{256} * 1024;

std::uint64_t read_number(Cursor& in, std::uint8_t encoding) {
  switch (encoding & kFormatMask) {
    case 0x00:
    case 0x04:
    case 0x0c: return in.fixed<std::uint64_t>();
    case 0x01: return in.uleb();
    case 0x02: return in.fixed<std::uint16_t>();
    case 0x03: return in.fixed<std::uint32_t>();
    case 0x09: return in.sleb();
    case 0x0a: return in.fixed<std::int16_t>();
    case 0x0b: return in.fixed<std::int32_t>();
    default: in.fail(); return 0;
  }
}

std::uint64_t read_pointer(Cursor& in, std::uint8_t encoding) {
  const std::uint64_t place = in.address();
  const std::uint64_t number = read_number(in, encoding);
  const int base = encoding & ~kFormatMask;
  if (base == kPcRelative) return place + number;
  if (base != 0) in.fail();
  return number;
}

// Reads a record's length, confines the cursor to the record, and returns its end.
std::uint64_t enter_record(Cursor& in) {
  std::uint64_t length = in.fixed<std::uint32_t>();
  if (length == 0xffffffff) length = in.fixed<std::uint64_t>();
  if (length == 0) in.fail();
  in.limit_to(length);
  return in.address() + length;
}

struct FdeFormat {
  std::uint8_t pointer_encoding = 0;
  bool has_augmentation = false;
};

std::optional<FdeFormat> parse_cie(const MemoryView& eh_frame, std::uint64_t address,
                                   Dialect dialect, Fde& fde) {
  Cursor in{eh_frame, address};
  const std::uint64_t end = enter_record(in);
  const bool is_debug = dialect == Dialect::kDebugFrame;
  if (in.fixed<std::uint32_t>() != (is_debug ? kDebugCieMark : 0) ||
      end - address > kMaxRecordBytes)
    return std::nullopt;
  const auto version = in.fixed<std::uint8_t>();
  if (version != 1 && version != 3 && (version != 4 || !is_debug)) return std::nullopt;

  Cursor letters = in;
  for (int count = 0; in.fixed<char>() != '\0'; ++count) {
    if (count == kMaxLetters) return std::nullopt;
  }
  // The sizes of an address and of a segment selector.
  if (version == 4 && in.fixed<std::uint16_t>() != sizeof address) return std::nullopt;
  fde.code_alignment = in.uleb();
  fde.data_alignment = in.sleb();
  if (in.uleb() != kReturnAddress) return std::nullopt;  // as in aarch64's rawmemchr

  FdeFormat format;
  const char first = letters.fixed<char>();
  if (first == 'z') {
    format.has_augmentation = true;
    const std::uint64_t size = in.uleb();
    Cursor data = in;
    in.skip(size);
    for (char letter = letters.fixed<char>(); letter != '\0'; letter = letters.fixed<char>()) {
      switch (letter) {
        case 'R': format.pointer_encoding = data.fixed<std::uint8_t>(); break;
        case 'P': read_number(data, data.fixed<std::uint8_t>()); break;
        case 'L': data.skip(1); break;
        case 'S': fde.is_signal_frame = true; break;
        case 'B':         // return addresses are signed with aarch64's second key
        case 'G': break;  // the frame has memory tags
        default: return std::nullopt;
      }
    }
  } else if (first != '\0') {
    return std::nullopt;
  }
  fde.common_instructions = {in.address(), end};
  return in.ok() ? std::optional{format} : std::nullopt;
}

struct Index {
  std::uint64_t eh_frame = 0;
  std::uint64_t entries = 0;
  std::uint64_t count = 0;
};

// Offsets from the header: of a function, and of its FDE.
using IndexEntry = std::array<std::int32_t, 2>;

std::optional<Index> parse_index(const MemoryView& tables, std::uint64_t header) {
  Cursor in{tables, header};
  const auto [version, pointer_encoding, count_encoding, entry_encoding] =
      in.fixed<std::array<std::uint8_t, 4>>();
  if (version != 1 || entry_encoding != kIndexEncoding) return std::nullopt;
  Index index;
  index.eh_frame = read_pointer(in, pointer_encoding);
  index.count = read_number(in, count_encoding);
  index.entries = in.address();
  return in.ok() ? std::optional{index} : std::nullopt;
}

}  // namespace

std::optional<Fde> parse_fde(const MemoryView& eh_frame, std::uint64_t address, Dialect dialect) {
  Cursor in{eh_frame, address};
  const std::uint64_t end = enter_record(in);
  const std::uint64_t place = in.address();
  const bool is_debug = dialect == Dialect::kDebugFrame;
  const auto cie = in.fixed<std::uint32_t>();
  if (cie == (is_debug ? kDebugCieMark : 0) || end - address > kMaxRecordBytes) return std::nullopt;

  Fde fde;
  const auto format =
      parse_cie(eh_frame, is_debug ? eh_frame.start + cie : place - cie, dialect, fde);
  if (!format) return std::nullopt;
  fde.function.start = read_pointer(in, format->pointer_encoding);
  fde.function.end = fde.function.start + read_number(in, format->pointer_encoding);
  if (format->has_augmentation) in.skip(in.uleb());
  fde.instructions = {in.address(), end};
  // A linker leaves the entries of the functions that it drops, at address 0.
  if (is_debug && fde.function.start == 0) return std::nullopt;
  return in.ok() ? std::optional{fde} : std::nullopt;
}

std::optional<std::uint64_t> next_record(const MemoryView& eh_frame, std::uint64_t address) {
  Cursor in{eh_frame, address};
  const std::uint64_t end = enter_record(in);
  return in.ok() ? std::optional{end} : std::nullopt;
}

std::optional<std::uint64_t> eh_frame_address(const MemoryView& tables, std::uint64_t header) {
  const auto index = parse_index(tables, header);
  return index ? std::optional{index->eh_frame} : std::nullopt;
}

std::optional<Fde> find_fde(const MemoryView& tables, std::uint64_t header, std::uint64_t pc) {
  const auto index = parse_index(tables, header);
  if (!index) return std::nullopt;

  std::uint64_t candidate = 0;
  for (std::uint64_t low = 0, high = index->count; low < high;) {
    const std::uint64_t middle = low + (high - low) / 2;
    const auto entry = tables.read<IndexEntry>(index->entries + middle * sizeof(IndexEntry));
    if (!entry) return std::nullopt;
    const auto [function, fde] = *entry;
    if (header + function <= pc) {
      candidate = header + fde;
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  if (candidate == 0) return std::nullopt;
  const auto fde = parse_fde(tables, candidate);
  return fde && fde->function.contains(pc) ? fde : std::nullopt;
}

}  // namespace profpack::unwind
