#include "agent/formats/profile_totals.h"

#include <algorithm>

namespace profpack {

int shown_column(const pprof::Profile& profile) {
  const std::string& wanted = text_at(profile, profile.default_sample_type());
  const int last = profile.sample_type_size() - 1;
  for (int column = 0; column < last && !wanted.empty(); ++column) {
    if (text_at(profile, profile.sample_type(column).type()) == wanted) return column;
  }
  return last;
}

double total_of(const pprof::Profile& profile, int column) {
  long double total = 0;  // exact for any sum that fits in 64 bits
  for (const pprof::Sample& sample : profile.sample()) total += sample.value(column);
  return static_cast<double>(total);
}

double total_of(const PackedProfile& profile, int column) {
  long double total = 0;
  profile.for_each_sample([&](const pprof::Sample& sample) { total += sample.value(column); });
  return static_cast<double>(total);
}

std::int64_t append_text(pprof::Profile& profile, std::string text) {
  profile.add_string_table(std::move(text));
  return profile.string_table_size() - 1;
}

void drop_zero_samples(pprof::Profile& profile) {
  erase_where(profile.mutable_sample(), [](const pprof::Sample& sample) {
    return std::ranges::count(sample.value(), 0) == sample.value_size();
  });
}

}  // namespace profpack
