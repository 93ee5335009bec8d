#include "agent/formats/text_forms.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <vector>

#include "agent/formats/profile_totals.h"
#include "collectors/profiles/kinds.h"

namespace profpack {
namespace {

struct Record {
  const pprof::Sample* sample;
  std::array<std::int64_t, 4> values{};
};

class Writer {
 public:
  Writer(const pprof::Profile& profile, FunctionOffsets offsets)
      : profile_(profile), offsets_(offsets) {
    for (const pprof::Sample& sample : profile.sample()) {
      Record& record = records_.emplace_back(Record{&sample});
      std::copy_n(sample.value().begin(),
                  std::min<std::size_t>(sample.value_size(), record.values.size()),
                  record.values.begin());
    }
  }

  std::string counts(std::string_view name) && {
    sort_by(0);
    write("{} profile: total {}\n", name, total(0));
    for (const Record& record : records_) {
      write("{}", record.values[0]);
      write_addresses(record);
      write_labels(record);
      write_frames(record);
    }
    return std::move(text_);
  }

  // Delay comes first, and in cycles.
  std::string contention(bool is_mutex) && {
    sort_by(1);
    write("--- {}:\ncycles/second=1000000000\n{}", is_mutex ? "mutex" : "contention",
          is_mutex ? "sampling period=1\n" : "");
    for (const Record& record : records_) {
      write("{} {}", record.values[1], record.values[0]);
      write_addresses(record);
      write_frames(record);
    }
    return std::move(text_);
  }

  std::string heap() && {
    // gperftools has only one pair of figures, and writes it twice.
    const bool has_one_pair = profile_.sample_type_size() == 2;
    for (Record& record : records_) {
      if (has_one_pair) std::copy_n(record.values.begin(), 2, record.values.begin() + 2);
    }
    give_objects_to_bare_bytes(0, 1);
    give_objects_to_bare_bytes(2, 3);
    sort_by(3);
    // The header holds twice the rate, and a rate of 1 means no scaling. If its two pairs were
    // equal, pprof would read two columns instead of four.
    write("heap profile: {}: {} [{}: {}] @ heap/2\n", total(2), total(3), total(0),
          total(1) + (total(1) == total(3) && !has_one_pair ? 1 : 0));
    for (const Record& record : records_) {
      const auto [objects, bytes, live_objects, live_bytes] = record.values;
      write("{}: {} [{}: {}]", live_objects, live_bytes, objects, bytes);
      write_addresses(record);
      write_frames(record);
    }
    return std::move(text_);
  }

 private:
  template <typename... Arguments>
  void write(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    fmt::format_to(std::back_inserter(text_), format, std::forward<Arguments>(arguments)...);
  }

  [[nodiscard]] std::int64_t total(std::size_t column) const {
    std::uint64_t sum = 0;
    for (const Record& record : records_) sum += record.values[column];
    return static_cast<std::int64_t>(sum);
  }

  void sort_by(std::size_t column) {
    std::ranges::sort(records_, std::greater{},
                      [=](const Record& record) { return record.values[column]; });
  }

  // pprof refuses a record with bytes and no objects, as [allocator rounding] is. It borrows one
  // object from the largest site or, if none can spare one, joins it. Both keep the totals.
  void give_objects_to_bare_bytes(std::size_t objects, std::size_t bytes) {
    sort_by(objects);
    for (Record& record : records_) {
      if (record.values[objects] != 0 || record.values[bytes] == 0) continue;
      Record& largest = records_.front();
      if (largest.values[objects] > 1) {
        --largest.values[objects];
        ++record.values[objects];
      } else {
        largest.values[bytes] += std::exchange(record.values[bytes], 0);
      }
    }
  }

  // As return addresses: pprof takes 1 off each.
  void write_addresses(const Record& record) {
    write(" @");
    for (const std::uint64_t id : record.sample->location_id()) {
      write(" {:#x}", location_at(profile_, id).address() + 1);
    }
    write("\n");
  }

  void write_labels(const Record& record) {
    std::map<std::string_view, std::string> pairs;
    for (const pprof::Label& label : record.sample->label()) {
      const std::string& key = text_at(profile_, label.key());
      pairs[key] = fmt::format("{:?}:{:?}", key, text_at(profile_, label.str()));
    }
    if (!pairs.empty()) write("# labels: {{{}}}\n", fmt::join(std::views::values(pairs), ", "));
  }

  void write_frames(const Record& record) {
    for (const std::uint64_t id : record.sample->location_id()) {
      const pprof::Location& location = location_at(profile_, id);
      for (const pprof::Line& line : location.line()) {
        const pprof::Function& function = function_of(profile_, line);
        const std::string& file = text_at(profile_, function.filename());
        write("#\t{:#x}\t{}", location.address(), text_at(profile_, function.name()));
        if (const std::int64_t offset = offsets_[id - 1]; offset >= 0) {
          write("+{:#x}\t{}:{}", offset, file.empty() ? "?" : file, line.line());
        }
        write("\n");
      }
    }
    write("\n");
  }

  const pprof::Profile& profile_;
  FunctionOffsets offsets_;
  std::vector<Record> records_;
  std::string text_;
};

}  // namespace

std::string to_legacy_text(std::string_view name, const pprof::Profile& profile,
                           FunctionOffsets offsets) {
  using enum ProfileKind::Format;
  const ProfileKind* kind = find_profile_kind(name);
  const ProfileKind::Format format = kind != nullptr ? kind->format : kCounts;
  Writer writer{profile, offsets};
  if (format == kHeap) return std::move(writer).heap();
  if (format == kCounts) return std::move(writer).counts(name);
  return std::move(writer).contention(format == kMutex);
}

}  // namespace profpack
