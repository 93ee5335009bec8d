#include "collectors/system/sqlite_file.h"

#include <array>
#include <set>

namespace profpack {
namespace {

constexpr std::size_t kFileHeader = 100, kLogHeader = 32, kFrameHeader = 24;
constexpr std::uint32_t kSchemaRoot = 1;
constexpr char kIndexInterior = 2, kTableInterior = 5, kIndexLeaf = 10, kTableLeaf = 13;

constexpr auto u16_at = [](std::string_view bytes, std::size_t offset) {
  return big_endian_at<std::uint16_t>(bytes, offset);
};
constexpr auto u32_at = [](std::string_view bytes, std::size_t offset) {
  return big_endian_at<std::uint32_t>(bytes, offset);
};

std::string_view take(std::string_view& bytes, std::uint64_t size) {
  const std::string_view taken = slice(bytes, 0, size);
  bytes.remove_prefix(size);
  return taken;
}

std::uint64_t take_varint(std::string_view& bytes) {
  std::uint64_t value = 0;
  for (int index = 0; index < 8; ++index) {
    const unsigned char byte = take(bytes, 1)[0];
    value = value << 7 | (byte & 0x7f);
    if (byte < 0x80) return value;
  }
  return value << 8 | static_cast<unsigned char>(take(bytes, 1)[0]);
}

std::string take_column(std::string_view& body, std::uint64_t serial_type) {
  constexpr std::uint64_t kConstantOne = 9;
  constexpr std::array<std::uint8_t, 12> kSizes{0, 1, 2, 3, 4, 6, 8, 8};
  if (serial_type == kConstantOne) return "\1";
  return std::string{take(body, serial_type < 12 ? kSizes[serial_type] : (serial_type - 12) / 2)};
}

// It runs on from the log's header through every frame.
struct LogChecksum {
  bool is_big_endian;
  std::uint32_t first = 0;
  std::uint32_t second = 0;

  void add(std::string_view bytes) {
    const auto word = [&](std::size_t offset) {
      return is_big_endian ? u32_at(bytes, offset) : native_at<std::uint32_t>(bytes, offset);
    };
    for (std::size_t offset = 0; offset < bytes.size(); offset += 8) {
      first += word(offset) + second;
      second += word(offset + 4) + first;
    }
  }

  [[nodiscard]] bool is_at(std::string_view bytes, std::size_t offset) const {
    return first == u32_at(bytes, offset) && second == u32_at(bytes, offset + 4);
  }
};

}  // namespace

struct SqliteFile::Cell {
  Cell(char page_type, std::string_view bytes)
      : is_in_table(page_type == kTableInterior || page_type == kTableLeaf) {
    if (page_type < kIndexLeaf) left_child = u32_at(take(bytes, 4), 0);
    if (page_type != kTableInterior) payload_size = take_varint(bytes);
    if (is_in_table) rowid = static_cast<std::int64_t>(take_varint(bytes));
    rest_of_page = bytes;
  }

  bool is_in_table;
  std::uint32_t left_child = 0;
  std::uint64_t payload_size = 0;
  std::int64_t rowid = 0;
  std::string_view rest_of_page;
};

SqliteFile::SqliteFile(DatabaseFile file, DatabaseFile log)
    : file_(std::move(file)), log_(std::move(log)) {
  const std::string header = file_.read(0, kFileHeader);
  require_intact(header.starts_with("SQLite format 3"));
  page_size_ = u16_at(header, 16) == 1 ? 65'536 : u16_at(header, 16);
  require_intact(page_size_ >= 512);
  usable_size_ = page_size_ - native_at<std::uint8_t>(header, 20);
  if (log_.size() >= kLogHeader) read_log();
}

// The log is reused from its start, so it ends at the first frame with an old salt or a wrong
// checksum. Frames after the last commit are of a transaction that has not ended.
void SqliteFile::read_log() {
  constexpr std::uint32_t kMagic = 0x377f0682;
  const std::string header = log_.read(0, kLogHeader);
  if ((u32_at(header, 0) & ~1U) != kMagic || u32_at(header, 8) != page_size_) return;
  LogChecksum sum{.is_big_endian = u32_at(header, 0) != kMagic};
  sum.add(slice(header, 0, 24));
  if (!sum.is_at(header, 24)) return;

  std::map<std::uint32_t, std::uint64_t> pending;
  const std::size_t frame_size = kFrameHeader + page_size_;
  for (std::uint64_t at = kLogHeader; at + frame_size <= log_.size(); at += frame_size) {
    const std::string frame = log_.read(at, frame_size);
    sum.add(slice(frame, 0, 8));
    sum.add(slice(frame, kFrameHeader));
    if (slice(frame, 8, 8) != slice(header, 16, 8) || !sum.is_at(frame, 16)) return;
    pending[u32_at(frame, 0)] = at + kFrameHeader;
    const bool is_commit = u32_at(frame, 4) != 0;
    if (!is_commit) continue;
    for (const auto& [page, offset] : std::exchange(pending, {})) logged_[page] = offset;
  }
}

std::string SqliteFile::read_page(std::uint32_t number) const {
  require_intact(number != 0);
  const auto logged = logged_.find(number);
  return logged != logged_.end() ? log_.read(logged->second, usable_size_)
                                 : file_.read((number - 1) * page_size_, usable_size_);
}

SqliteFile::Row SqliteFile::read_row(const Cell& cell, std::size_t columns) const {
  const std::uint64_t size = cell.payload_size;
  require_intact(size <= std::min(DatabaseFile::kLongestValue, file_.size() + log_.size()));
  // How much stays in the cell is fixed by the file format, which tries to fill overflow pages.
  const std::size_t most =
      cell.is_in_table ? usable_size_ - 35 : (usable_size_ - 12) * 64 / 255 - 23;
  const std::size_t least = (usable_size_ - 12) * 32 / 255 - 23;
  std::size_t local = size <= most ? size : least + (size - least) % (usable_size_ - 4);
  if (local > most) local = least;

  std::string payload{slice(cell.rest_of_page, 0, local)};
  std::uint32_t next = local < size ? u32_at(cell.rest_of_page, local) : 0;
  while (payload.size() < size) {
    const std::string page = read_page(next);
    payload.append(page, 4, size - payload.size());
    next = u32_at(page, 0);
  }
  require_intact(next == 0);

  std::string_view body = payload;
  std::string_view types = payload;
  types = take(body, take_varint(types));
  take_varint(types);  // the size of this header counts itself
  Row row;
  while (row.size() < columns) row.push_back(take_column(body, take_varint(types)));
  return row;
}

void SqliteFile::search(std::uint32_t root,
                        const std::function<std::strong_ordering(const Cell&)>& compare,
                        const std::function<void(const Cell&)>& visit) const {
  std::set<std::uint32_t> seen;
  std::vector<std::uint32_t> pending;
  const auto descend = [&](std::uint32_t number) {
    require_intact(seen.insert(number).second);
    pending.push_back(number);
  };
  for (descend(root); !pending.empty();) {
    const std::string page = read_page(pending.back());
    const std::string_view header = slice(page, pending.back() == kSchemaRoot ? kFileHeader : 0);
    pending.pop_back();
    const char type = header[0];
    const bool is_leaf = type == kIndexLeaf || type == kTableLeaf;
    require_intact(is_leaf || type == kIndexInterior || type == kTableInterior);

    bool is_past = false;
    for (std::size_t index = 0; index < u16_at(header, 3) && !is_past; ++index) {
      const Cell cell{type, slice(page, u16_at(header, (is_leaf ? 8 : 12) + 2 * index))};
      const std::strong_ordering order = compare(cell);
      if (std::is_lt(order)) continue;
      if (!is_leaf) descend(cell.left_child);
      is_past = std::is_gt(order);
      // An index has entries in its interior pages too.
      if (!is_past && type != kTableInterior) visit(cell);
    }
    if (!is_leaf && !is_past) descend(u32_at(header, 8));
  }
}

std::int64_t SqliteFile::integer(const Row& row, std::size_t column) {
  require_intact(column < row.size());
  return big_endian_at<std::int64_t>(row[column], 0, row[column].size());
}

std::uint32_t SqliteFile::root_of(std::string_view name) const {
  std::uint32_t root = 0;
  search(
      kSchemaRoot, [](const Cell&) { return std::strong_ordering::equal; },
      [&](const Cell& cell) {
        const Row entry = read_row(cell, 4);  // type, name, table, root page
        if (entry[1] == name) root = static_cast<std::uint32_t>(integer(entry, 3));
      });
  return root;
}

SqliteFile::Row SqliteFile::row(std::uint32_t table, std::int64_t rowid,
                                std::size_t columns) const {
  Row found;
  search(
      table, [&](const Cell& cell) { return cell.rowid <=> rowid; },
      [&](const Cell& cell) { found = read_row(cell, columns); });
  return found;
}

void SqliteFile::for_each_rowid(std::uint32_t table, const VisitRowid& visit) const {
  search(
      table, [](const Cell&) { return std::strong_ordering::equal; },
      [&](const Cell& cell) { visit(cell.rowid); });
}

void SqliteFile::for_each_match(std::uint32_t index, std::string_view key,
                                const VisitRowid& visit) const {
  search(
      index, [&](const Cell& cell) { return read_row(cell, 1)[0].compare(key) <=> 0; },
      [&](const Cell& cell) { visit(integer(read_row(cell, 2), 1)); });
}

}  // namespace profpack
