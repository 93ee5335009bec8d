#include "collectors/base/io.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <array>
#include <climits>
#include <memory>
#include <system_error>

#include "collectors/base/obstacle.h"
#include "collectors/base/text.h"

namespace profpack {

void throw_errno(const std::string& what) {
  throw std::system_error{errno, std::generic_category(), what};
}

std::string error_text(int error) { return std::generic_category().message(error); }

UniqueFd open_at(int directory, const std::string& path, int flags) {
  return UniqueFd{openat(directory, path.c_str(), flags | O_CLOEXEC)};
}

UniqueFd open_for_reading(int directory, const std::string& path, int flags) {
  UniqueFd fd = open_at(directory, path, O_RDONLY | flags);
  if (!fd && (errno == EMFILE || errno == ENFILE)) {
    throw_errno("raise ulimit -n; cannot read " + path);
  }
  return fd;
}

bool is_past_share_of_limit(const UniqueFd& fd, double share) {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
         fd.get() > share * static_cast<double>(limit.rlim_cur);
}

bool share::may_keep(const UniqueFd& fd, double share) {
  constexpr int kAlwaysKept = 32;
  return fd.get() < kAlwaysKept || !is_past_share_of_limit(fd, share);
}

UniqueFd reopen_regular(const UniqueFd& fd, int flags) {
  struct stat file{};
  if (!fd || fstat(fd.get(), &file) != 0 || !S_ISREG(file.st_mode)) return {};
  return open_at(AT_FDCWD, fmt::format("/proc/self/fd/{}", fd.get()), flags | O_NONBLOCK);
}

std::optional<std::string> read_file_at(int directory, const std::string& path) {
  const UniqueFd fd = open_for_reading(directory, path, 0);
  if (!fd) return std::nullopt;
  std::string text;
  std::array<char, 16'384> buffer;
  while (true) {
    const ssize_t count = read(fd.get(), buffer.data(), buffer.size());
    if (count == 0) return text;
    if (count > 0) {
      text.append(buffer.data(), count);
    } else if (errno != EINTR) {
      return std::nullopt;
    }
  }
}

std::optional<std::string> read_link_at(int directory, const std::string& path) {
  std::array<char, PATH_MAX> buffer;
  const ssize_t count = readlinkat(directory, path.c_str(), buffer.data(), buffer.size());
  if (count < 0) return std::nullopt;
  return std::string(buffer.data(), count);
}

std::vector<std::string> read_words(const std::string& path, const std::string& what) {
  const UniqueFd place = open_at(AT_FDCWD, path, O_PATH);
  if (place) errno = EINVAL;
  const UniqueFd file = reopen_regular(place, O_RDONLY);
  if (!file) {
    throw Unavailable{fmt::format("cannot read {} {}: {}", what, path,
                                  errno == EINVAL ? "not a regular file" : error_text(errno)),
                      "check its path and permissions"};
  }
  constexpr std::size_t kLimit = 65'536;
  const std::string bytes = read_start(file, kLimit);
  const std::optional<std::string_view> text = as_plain_text(bytes);
  if (!text) {
    throw Unavailable{fmt::format("{} {} is UTF-16 or binary", what, path),
                      "save it as plain ASCII or UTF-8"};
  }
  if (bytes.size() == kLimit) {
    throw Unavailable{fmt::format("{} {} has 64 KiB or more", what, path),
                      "check that it is the right file"};
  }
  std::vector<std::string> words;
  for (const std::string_view line : words_of(*text, "\r\n")) {
    if (trimmed(line).starts_with('#')) continue;
    for (const std::string_view word : words_of(line)) words.emplace_back(word);
  }
  return words;
}

std::vector<int> list_numbers_at(int directory, const std::string& path) {
  std::vector<int> numbers;
  const UniqueFd fd = open_for_reading(directory, path, O_DIRECTORY);
  alignas(dirent64) std::array<char, 32'768> buffer;
  for (ssize_t size = 0; fd && (size = getdents64(fd.get(), buffer.data(), buffer.size())) > 0;) {
    for (ssize_t offset = 0; offset < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(&buffer[offset]);
      if (const auto number = parse_number<int>(entry->d_name)) numbers.push_back(*number);
      offset += entry->d_reclen;
    }
  }
  return numbers;
}

std::size_t read_at(int fd, std::uint64_t offset, std::span<std::byte> out) {
  std::size_t done = 0;
  while (done < out.size()) {
    const ssize_t count =
        pread(fd, &out[done], out.size() - done, static_cast<off_t>(offset + done));
    if (count > 0) {
      done += count;
    } else if (count == 0 || errno != EINTR) {
      break;
    }
  }
  return done;
}

std::string read_start(const UniqueFd& file, std::size_t limit) {
  std::string text(file ? limit : 0, '\0');
  text.resize(read_at(file.get(), 0, std::as_writable_bytes(std::span{text})));
  return text;
}

bool write_at(int fd, std::uint64_t offset, std::span<const std::byte> bytes) {
  return std::cmp_equal(pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset)),
                        bytes.size());
}

std::optional<ucred> peer_of(int socket) {
  int family = AF_UNSPEC;
  ucred peer{};
  socklen_t family_size = sizeof family;
  socklen_t peer_size = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &family, &family_size) != 0 || family != AF_UNIX ||
      getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &peer_size) != 0) {
    return std::nullopt;
  }
  return peer;
}

std::string to_hex(std::span<const std::byte> bytes) {
  std::string text;
  for (const std::byte byte : bytes) text += fmt::format("{:02x}", std::to_integer<int>(byte));
  return text;
}

}  // namespace profpack
