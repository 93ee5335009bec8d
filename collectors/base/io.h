// collectors/base: descriptors, clocks, text, units, errors and tasks. This is the file I/O.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace profpack {

class UniqueFd {
 public:
  UniqueFd() = default;
  explicit UniqueFd(int fd) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~UniqueFd() {
    const int saved_errno = errno;
    if (fd_ >= 0) close(fd_);
    errno = saved_errno;
  }

  explicit operator bool() const { return fd_ >= 0; }
  [[nodiscard]] int get() const { return fd_; }
  [[nodiscard]] int release() { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

// Throws std::system_error for `errno`. `what` names the operation and its object.
[[noreturn]] void throw_errno(const std::string& what);
std::string error_text(int error);

UniqueFd open_at(int directory, const std::string& path, int flags);

// Throws if descriptors have run out, so that this is never taken for a process's end.
UniqueFd open_for_reading(int directory, const std::string& path, int flags);

// Opens the file behind `fd` anew, but only a regular one: opening a FIFO or a device has effects.
UniqueFd reopen_regular(const UniqueFd& fd, int flags);

// The whole file; empty, with `errno` set, on failure. Throws as open_for_reading does.
std::optional<std::string> read_file_at(int directory, const std::string& path);
std::optional<std::string> read_link_at(int directory, const std::string& path);

// The words of a small text file, skipping lines that start with #. Throws Unavailable if it cannot
// be read; `what` describes the file in that message.
std::vector<std::string> read_words(const std::string& path, const std::string& what);

// The secret or link in a file, among any comments and empty lines. `what` names the file in the
// errors, which never quote it: BadInput unless it holds one word, or else as read_words.
std::string read_one_word(const std::string& path, const std::string& what);

// The entries whose names are numbers, as in /proc. Throws as open_for_reading does.
std::vector<int> list_numbers_at(int directory, const std::string& path);

// Returns how much could be read.
std::size_t read_at(int fd, std::uint64_t offset, std::span<std::byte> out);

// At most `limit` bytes from the start of the file.
std::string read_start(const UniqueFd& file, std::size_t limit);

// False unless all of it was written.
bool write_at(int fd, std::uint64_t offset, std::span<const std::byte> bytes);

// The peer's credentials. Empty unless it is a Unix socket.
std::optional<ucred> peer_of(int socket);

template <typename T>
std::span<std::byte> bytes_of(T& value) {
  return std::as_writable_bytes(std::span{&value, 1});
}

std::string to_hex(std::span<const std::byte> bytes);

// The shares of `ulimit -n` that descriptors kept per process or thread may reach. Past its share,
// a holder closes the descriptor after each use, so that a large target never exhausts the limit.
namespace share {

// These only save opening the same file again.
inline constexpr double kFolders = 0.125;
inline constexpr double kThreadFiles = 0.5;
// For files that cannot be opened once the process has ended.
inline constexpr double kRemains = 0.75;
// Past this they go on a DescriptorShelf.
inline constexpr double kPerfEvents = 0.9;

// The first few stay under any limit, since opening a file anew takes descriptors too.
bool may_keep(const UniqueFd& fd, double share);

}  // namespace share

bool is_past_share_of_limit(const UniqueFd& fd, double share);

}  // namespace profpack
