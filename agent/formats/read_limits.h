// What one input may cost. Each limit is checked before the memory is taken.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace profpack {

// Why one profile cannot be read. The others of its bundle still can.
class Malformed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Why a whole input is refused.
class TooLarge : public std::runtime_error {
 public:
  explicit TooLarge(const std::string& limit)
      : std::runtime_error{"it holds more than " + limit + ", which is the limit"} {}
};

class Quota {
 public:
  constexpr Quota(std::uint64_t amount, const char* text) : left_(amount), text_(text) {}

  [[nodiscard]] std::uint64_t left() const { return left_; }

  // Throws TooLarge.
  void spend(std::uint64_t amount = 1) {
    if (amount > left_) throw TooLarge{text_};
    left_ -= amount;
  }

 private:
  std::uint64_t left_;
  const char* text_;
};

// These apply to a file as it is stored, and again to each layer that is unpacked from it.
inline constexpr Quota kArchiveBytes{1U << 30, "1 GiB"};
inline constexpr Quota kArchiveEntries{10'000, "10,000 entries"};

// For all the profiles of one input together.
struct ProfileQuotas {
  Quota bytes{512U << 20, "512 MiB of unpacked profiles"};
  Quota records{10'000'000, "10 million samples, labels, locations and names"};
  Quota frames{100'000'000, "100 million frames and values"};
};

}  // namespace profpack
