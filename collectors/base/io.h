// Descriptors, and the few ways in which the agent reads them.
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

// Whether this descriptor is past that share of the limit. Descriptors that are kept by the
// thousand must leave room for all else.
bool is_past_share_of_limit(const UniqueFd& fd, double share);

// Opens the file behind `fd` anew, but only a regular one: opening a FIFO or a device has effects.
UniqueFd reopen_regular(const UniqueFd& fd, int flags);

// The whole file; empty, with `errno` set, on failure. Running out of descriptors throws instead,
// here and in listing, so that it is never taken for a process's end.
std::optional<std::string> read_file_at(int directory, const std::string& path);
std::optional<std::string> read_link_at(int directory, const std::string& path);

// The words of a small text file, but for lines that start with #. Throws Unavailable, which calls
// the file `what`, if it cannot be read.
std::vector<std::string> read_words(const std::string& path, const std::string& what);

// The entries whose names are numbers, as in /proc.
std::vector<int> list_numbers_at(int directory, const std::string& path);

// Returns how much could be read.
std::size_t read_at(int fd, std::uint64_t offset, std::span<std::byte> out);

// False unless all of it was written.
bool write_at(int fd, std::uint64_t offset, std::span<const std::byte> bytes);

// Who connected. Only a Unix socket knows.
std::optional<ucred> peer_of(int socket);

template <typename T>
std::span<std::byte> bytes_of(T& value) {
  return std::as_writable_bytes(std::span{&value, 1});
}

std::string to_hex(std::span<const std::byte> bytes);

}  // namespace profpack
