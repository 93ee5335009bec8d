#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "proto/profile.pb.h"

namespace profpack {

namespace pprof = perftools::profiles;

// A pprof profile, or none, used like a std::optional. A sample takes ten times the memory as a
// message that it takes on the wire, so a capture's samples stay packed until `*` or `->` asks for
// the whole message. Not thread-safe, even if it is const.
class PackedProfile {
 public:
  PackedProfile() = default;
  PackedProfile(pprof::Profile whole) : message_(std::move(whole)) {}
  // `samples` is a serialized profile that has no other field.
  PackedProfile(pprof::Profile tables, std::string samples)
      : message_(std::move(tables)), packed_samples_(std::move(samples)) {}

  explicit operator bool() const { return message_.has_value(); }

  // These leave the samples packed. The tables are the message, perhaps without its samples.
  [[nodiscard]] const pprof::Profile& tables() const { return message(); }
  [[nodiscard]] pprof::Profile& tables() { return message(); }
  [[nodiscard]] std::size_t sample_count() const;
  void for_each_sample(const std::function<void(const pprof::Sample&)>& visit) const;
  [[nodiscard]] std::string serialized() const;

  const pprof::Profile& operator*() const { return unpacked(); }
  pprof::Profile& operator*() { return unpacked(); }
  const pprof::Profile* operator->() const { return &unpacked(); }
  pprof::Profile* operator->() { return &unpacked(); }
  [[nodiscard]] pprof::Profile value_or(const pprof::Profile& other) const {
    return *this ? **this : other;
  }

 private:
  [[nodiscard]] pprof::Profile& message() const;
  [[nodiscard]] pprof::Profile& unpacked() const;

  mutable std::optional<pprof::Profile> message_;
  mutable std::string packed_samples_;
};

// Appends one serialized sample to a serialized profile.
void append_sample(std::string& profile, std::string_view sample);

}  // namespace profpack
