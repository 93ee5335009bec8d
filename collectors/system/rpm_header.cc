#include "collectors/system/rpm_header.h"

#include <fmt/format.h>

#include "collectors/system/database_file.h"

namespace profpack {
namespace {

enum class Tag : std::uint16_t {
  kName = 1000,
  kVersion = 1001,
  kRelease = 1002,
  kEpoch = 1003,
  kFileSizes = 1028,
  kFileStates = 1029,
  kFileMtimes = 1034,
  kDirIndexes = 1116,
  kBaseNames = 1117,
  kDirNames = 1118,
  kLongFileSizes = 5008,
};

struct Entry {
  std::uint32_t count = 0;
  std::string_view data;  // up to the end of the header

  template <typename T>
  [[nodiscard]] T number(std::size_t index) const {
    require_intact(index < count);
    return big_endian_at<T>(data, index * sizeof(T));
  }

  [[nodiscard]] std::vector<std::string_view> strings() const {
    std::vector<std::string_view> all;
    for (std::string_view rest = data; all.size() < count;) {
      all.push_back(slice(rest, 0, rest.find('\0')));
      rest.remove_prefix(all.back().size() + 1);
    }
    return all;
  }

  [[nodiscard]] std::string_view text() const {
    require_intact(count == 1);
    return strings()[0];
  }
};

// Two counts, an index of (tag, type, offset, count), and the data. What rpm changes as it installs
// a package, such as relocated paths, is appended. So the last entry with a tag is the one in
// force.
Entry find_entry(std::string_view header, Tag tag) {
  constexpr std::uint64_t kEntrySize = 16;
  constexpr std::uint32_t kLongestArray = 0xfffff;  // as in rpm
  const auto word = [&](std::size_t offset) {
    return big_endian_at<std::uint32_t>(header, offset);
  };
  const std::uint64_t data_start = 8 + word(0) * kEntrySize;
  const std::string_view data = slice(header, data_start, word(4));
  Entry found;
  for (std::size_t at = 8; at < data_start; at += kEntrySize) {
    if (word(at) != static_cast<std::uint32_t>(tag)) continue;
    found = {word(at + 12), slice(data, word(at + 8))};
  }
  require_intact(found.count <= kLongestArray);
  return found;
}

// The other states are for a file that was left out, or that another package's has displaced.
bool is_installed(std::uint8_t state) {
  constexpr std::uint8_t kNormal = 0, kNetShared = 3;
  return state == kNormal || state == kNetShared;
}

}  // namespace

RpmHeader parse_rpm_header(std::string_view bytes, const std::set<std::string_view>& file_names) {
  const auto entry = [&](Tag tag) { return find_entry(bytes, tag); };
  const Entry epoch = entry(Tag::kEpoch);
  RpmHeader header{entry(Tag::kName).text()};
  if (epoch.count != 0) header.version = fmt::format("{}:", epoch.number<std::uint32_t>(0));
  header.version += fmt::format("{}-{}", entry(Tag::kVersion).text(), entry(Tag::kRelease).text());

  const std::vector<std::string_view> names = entry(Tag::kBaseNames).strings();
  const std::vector<std::string_view> folders = entry(Tag::kDirNames).strings();
  const Entry folder_indexes = entry(Tag::kDirIndexes);
  const Entry states = entry(Tag::kFileStates);
  const Entry sizes = entry(Tag::kFileSizes);
  const Entry long_sizes = entry(Tag::kLongFileSizes);
  const Entry times = entry(Tag::kFileMtimes);
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (!file_names.contains(names[index])) continue;
    if (states.count != 0 && !is_installed(states.number<std::uint8_t>(index))) continue;
    const auto folder = folder_indexes.number<std::uint32_t>(index);
    require_intact(folder < folders.size());
    const std::uint64_t size = long_sizes.count != 0 ? long_sizes.number<std::uint64_t>(index)
                                                     : sizes.number<std::uint32_t>(index);
    header.files.push_back(
        {folders[folder], names[index], size, times.number<std::uint32_t>(index)});
  }
  return header;
}

}  // namespace profpack
