// Reading a stranger's database a page at a time. Whatever lies out of bounds, or is asked for
// after the deadline, throws std::runtime_error.
#pragma once

#include <sys/stat.h>

#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>

#include "collectors/base/clock.h"
#include "collectors/base/io.h"

namespace profpack {

inline void require_intact(bool is_intact) {
  if (!is_intact) throw std::runtime_error{"the package database is damaged"};
}

inline void require_before(Clock::time_point deadline) {
  if (Clock::now() > deadline) throw std::runtime_error{"the package database took too long"};
}

inline std::string_view slice(std::string_view bytes, std::uint64_t offset, std::uint64_t size) {
  require_intact(offset <= bytes.size() && size <= bytes.size() - offset);
  return bytes.substr(offset, size);
}

inline std::string_view slice(std::string_view bytes, std::uint64_t offset) {
  return slice(bytes, offset, bytes.size() - offset);
}

template <typename T>
T native_at(std::string_view bytes, std::uint64_t offset) {
  T value;
  std::memcpy(&value, slice(bytes, offset, sizeof value).begin(), sizeof value);
  return value;
}

template <typename T>
T big_endian_at(std::string_view bytes, std::uint64_t offset, std::size_t size = sizeof(T)) {
  std::uint64_t value = 0;
  for (const unsigned char byte : slice(bytes, offset, size)) value = value << 8 | byte;
  return static_cast<T>(value);
}

class DatabaseFile {
 public:
  // The headers of packages with 100,000 files fit in this.
  static constexpr std::uint64_t kLongestValue = 32 << 20;

  // A file that is not open reads as an empty one.
  DatabaseFile(UniqueFd file, Clock::time_point deadline)
      : file_(std::move(file)), deadline_(deadline) {
    fstat(file_.get(), &opened_);
  }

  [[nodiscard]] std::uint64_t size() const { return opened_.st_size; }

  [[nodiscard]] std::string read(std::uint64_t offset, std::size_t count) const {
    require_before(deadline_);
    std::string bytes(count, '\0');
    require_intact(read_at(file_.get(), offset, std::as_writable_bytes(std::span{bytes})) == count);
    return bytes;
  }

  // No lock keeps a writer out, so pages that were read across a write may not belong together.
  [[nodiscard]] bool has_changed() const {
    struct stat now{};
    fstat(file_.get(), &now);
    return now.st_size != opened_.st_size || now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
           now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec;
  }

 private:
  UniqueFd file_;
  Clock::time_point deadline_;
  struct stat opened_{};
};

}  // namespace profpack
