#include "collectors/linux/file_locks.h"

#include <fcntl.h>
#include <sys/sysmacros.h>

#include <array>
#include <optional>

#include "collectors/base/io.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

std::optional<FileLock::Type> type_named(std::string_view name) {
  if (name == "FLOCK") return FileLock::Type::kFlock;
  if (name == "POSIX") return FileLock::Type::kPosix;
  if (name == "OFDLCK") return FileLock::Type::kOfd;
  return std::nullopt;
}

// "3: POSIX  ADVISORY  WRITE 812 fd:01:2531452 0 EOF". A waiter has "->" before its type.
std::optional<FileLock> parse_line(std::string_view line) {
  if (line.starts_with("lock:")) take_word(line);
  const auto next = [&] { return take_word(line, " \t:"); };
  next();
  const auto type = type_named(next());
  next();
  const std::string_view mode = next();
  const auto pid = parse_number<pid_t>(next());
  const auto major = parse_number<unsigned>(next(), 16);
  const auto minor = parse_number<unsigned>(next(), 16);
  const auto inode = parse_number<ino_t>(next());
  const auto first = parse_number<std::uint64_t>(next());
  const std::string_view end = next();
  const auto last = end == "EOF" ? UINT64_MAX : parse_number<std::uint64_t>(end);
  if (!type || !pid || !major || !minor || !inode || !first || !last || *first > *last) {
    return std::nullopt;
  }
  return FileLock{*type, mode == "WRITE", *pid, makedev(*major, *minor), *inode, *first, *last};
}

}  // namespace

bool FileLock::conflicts_with(const FileLock& other) const {
  return device == other.device && inode == other.inode &&
         (type == Type::kFlock) == (other.type == Type::kFlock) &&
         (is_exclusive || other.is_exclusive) && first_byte <= other.last_byte &&
         other.first_byte <= last_byte;
}

std::vector<FileLock> parse_file_locks(std::string_view text) {
  std::vector<FileLock> locks;
  for (const std::string_view line : words_of(text, "\n")) {
    if (const auto lock = parse_line(line)) locks.push_back(*lock);
  }
  return locks;
}

std::vector<FileLock> first_file_locks_of_host() {
  constexpr std::size_t kMostBytes = 128 << 10;
  const UniqueFd file = open_for_reading(AT_FDCWD, "/proc/locks", 0);
  std::string text;
  std::array<char, 4096> page;
  while (text.size() < kMostBytes) {
    const ssize_t size = read(file.get(), page.data(), page.size());
    if (size <= 0) break;
    text.append(page.data(), size);
  }
  return parse_file_locks(std::string_view{text}.substr(0, text.rfind('\n') + 1));
}

}  // namespace profpack
