// Look-ups and sums in a canonical profile, as ProfileBuilder and decode_profile give.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "agent/formats/profile_builder.h"

namespace profpack {

// The column that pprof opens on.
int shown_column(const pprof::Profile& profile);

double total_of(const pprof::Profile& profile, int column);
double total_of(const PackedProfile& profile, int column);

inline const std::string& text_at(const pprof::Profile& profile, std::int64_t index) {
  return profile.string_table(static_cast<int>(index));
}

inline const pprof::Location& location_at(const pprof::Profile& profile, std::uint64_t id) {
  return profile.location(static_cast<int>(id - 1));
}
inline const pprof::Function& function_of(const pprof::Profile& profile, const pprof::Line& line) {
  return profile.function(static_cast<int>(line.function_id() - 1));
}

// Adds to the string table, and returns the index.
std::int64_t append_text(pprof::Profile& profile, std::string text);
void drop_zero_samples(pprof::Profile& profile);

// std::erase_if for a repeated field.
void erase_where(auto* field, const auto& is_unwanted) {
  field->erase(std::remove_if(field->begin(), field->end(), is_unwanted), field->end());
}

// A weighted mean of shares, such as the manifest's `rooted` and `named`.
class Share {
 public:
  void add(double weight, double share) {
    whole_ += weight;
    part_ += weight * share;
  }
  // To four places, and rounded down so that 1 means all. Empty if nothing had weight.
  [[nodiscard]] std::optional<double> value() const {
    return whole_ > 0 ? std::optional{std::floor(part_ / whole_ * 1e4) / 1e4} : std::nullopt;
  }

 private:
  double part_ = 0;
  double whole_ = 0;
};

}  // namespace profpack
