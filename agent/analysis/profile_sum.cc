#include "agent/analysis/profile_sum.h"

#include <algorithm>

namespace profpack {
namespace {

constexpr std::uint64_t kPageBytes = 4096;
constexpr int kMostComments = 100;

// Adds the absolute values of a column, saturating at UINT64_MAX.
std::uint64_t add_magnitudes(std::uint64_t sum, const pprof::Profile& profile, int column) {
  for (const pprof::Sample& sample : profile.sample()) {
    const auto bits = static_cast<std::uint64_t>(sample.value(column));
    if (__builtin_add_overflow(sum, sample.value(column) < 0 ? -bits : bits, &sum)) {
      return UINT64_MAX;
    }
  }
  return sum;
}

// Returns the entry of `table` that has this key, after adding `entry` if there was none.
template <typename Message, typename Index>
Message& find_or_add(google::protobuf::RepeatedPtrField<Message>& table, Index& index,
                     const Message& key, const Message& entry) {
  const auto [known, is_new] = index.try_emplace(key.SerializeAsString(), table.size());
  if (is_new) {
    *table.Add() = entry;
    if constexpr (requires { entry.id(); }) table.rbegin()->set_id(table.size());
  }
  return table[static_cast<int>(known->second)];
}

template <typename Field>
void keep_columns(Field& field, const std::vector<ColumnPair>& columns) {
  Field kept;
  for (const ColumnPair& column : columns) *kept.Add() = field[column.left];
  field = std::move(kept);
}

}  // namespace

// Translates one part's ids into the sum's, as they come to be needed.
class ProfileSum::Copier {
 public:
  Copier(ProfileSum& owner, const pprof::Profile& part)
      : owner_(owner),
        sum_(owner.sum_),
        part_(part),
        strings_(part.string_table_size()),
        mappings_(part.mapping_size()),
        functions_(part.function_size()),
        locations_(part.location_size()) {
    if (sum_.mapping().empty() && !part.mapping().empty()) mapping(1);  // the program stays first
  }

  void add(const pprof::Sample& sample, const std::vector<ColumnPair>& columns,
           const std::string& host) {
    pprof::Sample copy;
    for (const std::uint64_t id : sample.location_id()) copy.add_location_id(location(id));
    bool needs_host = !host.empty();
    for (const pprof::Label& label : sample.label()) {
      pprof::Label& out = *copy.add_label();
      out.set_key(text(label.key()));
      out.set_str(text(label.str()));
      out.set_num(label.num());
      out.set_num_unit(text(label.num_unit()));
      if (text_at(part_, label.key()) == "host") needs_host = false;
    }
    if (needs_host) {
      pprof::Label& out = *copy.add_label();
      out.set_key(owner_.intern("host"));
      out.set_str(owner_.intern(host));
    }
    auto& sums = *find_or_add(*sum_.mutable_sample(), owner_.samples_, copy, copy).mutable_value();
    sums.Resize(sum_.sample_type_size(), 0);
    for (int column = 0; column < sums.size(); ++column) {
      sums[column] += sample.value(columns[column].right);
    }
  }

 private:
  std::int64_t text(std::int64_t index) {
    std::int64_t& known = strings_[index];
    if (known == 0 && index != 0) known = owner_.intern(text_at(part_, index));
    return known;
  }

  const pprof::Mapping& mapping(std::uint64_t id) {
    const pprof::Mapping*& known = mappings_[id - 1];
    if (known != nullptr) return *known;
    pprof::Mapping copy = part_.mapping(static_cast<int>(id - 1));
    copy.set_filename(text(copy.filename()));
    copy.set_build_id(text(copy.build_id()));

    pprof::Mapping key;
    key.set_memory_limit((copy.memory_limit() - copy.memory_start() + kPageBytes - 1) / kPageBytes);
    key.set_file_offset(copy.file_offset());
    key.set_build_id(copy.build_id());
    if (copy.build_id() == 0) key.set_filename(copy.filename());
    if (owner_.addresses_ == Addresses::kKept) key.set_id(id);

    pprof::Mapping& out = find_or_add(*sum_.mutable_mapping(), owner_.mappings_, key, copy);
    out.set_has_functions(out.has_functions() || copy.has_functions());
    out.set_has_filenames(out.has_filenames() || copy.has_filenames());
    out.set_has_line_numbers(out.has_line_numbers() || copy.has_line_numbers());
    out.set_has_inline_frames(out.has_inline_frames() || copy.has_inline_frames());
    return *(known = &out);
  }

  std::uint64_t function(std::uint64_t id) {
    std::uint64_t& known = functions_[id - 1];
    if (known != 0) return known;
    pprof::Function copy = part_.function(static_cast<int>(id - 1));
    copy.clear_id();
    copy.set_name(text(copy.name()));
    copy.set_system_name(text(copy.system_name()));
    copy.set_filename(text(copy.filename()));
    return known = find_or_add(*sum_.mutable_function(), owner_.functions_, copy, copy).id();
  }

  std::uint64_t location(std::uint64_t id) {
    std::uint64_t& known = locations_[id - 1];
    if (known != 0) return known;
    pprof::Location copy = location_at(part_, id);
    copy.clear_id();
    if (copy.mapping_id() != 0) {
      const pprof::Mapping& from = part_.mapping(static_cast<int>(copy.mapping_id() - 1));
      const pprof::Mapping& to = mapping(copy.mapping_id());
      copy.set_mapping_id(to.id());
      if (copy.address() != 0) {
        copy.set_address(copy.address() - from.memory_start() + to.memory_start());
      }
    }
    for (pprof::Line& line : *copy.mutable_line()) {
      line.set_function_id(function(line.function_id()));
    }
    return known = find_or_add(*sum_.mutable_location(), owner_.locations_, copy, copy).id();
  }

  ProfileSum& owner_;
  pprof::Profile& sum_;
  const pprof::Profile& part_;
  std::vector<std::int64_t> strings_;
  std::vector<const pprof::Mapping*> mappings_;
  std::vector<std::uint64_t> functions_;
  std::vector<std::uint64_t> locations_;
};

ProfileSum::ProfileSum(Addresses addresses) : addresses_(addresses) { intern(""); }

void ProfileSum::add(pprof::Profile part, std::string_view host) {
  if (sum_.sample_type().empty()) take_shape(part);
  const std::vector<ColumnPair> columns = make_room(part);
  keep_only(part, columns);
  add_header(part);
  Copier copier{*this, part};
  const std::string label{host};
  for (const pprof::Sample& sample : part.sample()) copier.add(sample, columns, label);
}

pprof::Profile ProfileSum::finish() && {
  drop_zero_samples(sum_);
  return std::move(sum_);
}

std::int64_t ProfileSum::intern(const std::string& text) {
  const auto [known, is_new] = strings_.try_emplace(text, sum_.string_table_size());
  if (is_new) sum_.add_string_table(text);
  return static_cast<std::int64_t>(known->second);
}

void ProfileSum::take_shape(const pprof::Profile& part) {
  const auto text = [&](std::int64_t index) { return intern(text_at(part, index)); };
  const auto copy = [&](const pprof::ValueType& from, pprof::ValueType& to) {
    to.set_type(text(from.type()));
    to.set_unit(text(from.unit()));
  };
  for (const pprof::ValueType& type : part.sample_type()) copy(type, *sum_.add_sample_type());
  copy(part.period_type(), *sum_.mutable_period_type());
  sum_.set_default_sample_type(text(part.default_sample_type()));
  sum_.set_drop_frames(text(part.drop_frames()));
  sum_.set_keep_frames(text(part.keep_frames()));
  sum_.set_doc_url(text(part.doc_url()));
  magnitudes_.assign(part.sample_type_size(), 0);
}

// Brings both to the same units, and makes sure that no sum can overflow.
std::vector<ColumnPair> ProfileSum::make_room(pprof::Profile& part) {
  const auto types = sum_.sample_type();
  std::vector<ColumnPair> columns = unify_columns(sum_, part);
  for (int column = 0; column < types.size(); ++column) {
    if (types[column].unit() == sum_.sample_type(column).unit()) continue;
    magnitudes_[column] = add_magnitudes(0, sum_, column);
  }
  std::vector<std::uint64_t> magnitudes;
  for (const ColumnPair& column : columns) {
    magnitudes.push_back(add_magnitudes(magnitudes_[column.left], part, column.right));
    if (magnitudes.back() > INT64_MAX) throw Mismatch{"the total would pass 64 bits"};
  }
  magnitudes_ = std::move(magnitudes);
  return columns;
}

// Drops the columns that some part lacks, since their sums would look complete.
void ProfileSum::keep_only(const pprof::Profile& part, const std::vector<ColumnPair>& columns) {
  const auto note_dropped = [&](const pprof::Profile& profile, int ColumnPair::* side) {
    for (int column = 0; column < profile.sample_type_size(); ++column) {
      if (std::ranges::count(columns, column, side) != 0) continue;
      dropped_columns_.insert(text_at(profile, profile.sample_type(column).type()));
    }
  };
  note_dropped(sum_, &ColumnPair::left);
  note_dropped(part, &ColumnPair::right);
  if (std::ssize(columns) == sum_.sample_type_size()) return;
  keep_columns(*sum_.mutable_sample_type(), columns);
  for (pprof::Sample& sample : *sum_.mutable_sample()) {
    keep_columns(*sample.mutable_value(), columns);
  }
  if (dropped_columns_.contains(text_at(sum_, sum_.default_sample_type()))) {
    sum_.clear_default_sample_type();
  }
}

// As pprof has it: the earliest time, the sum of the durations and the longest period.
void ProfileSum::add_header(const pprof::Profile& part) {
  has_mixed_clocks_ = has_mixed_clocks_ || have_different_clocks(sum_, part);
  sum_.set_period(std::max(sum_.period(), part.period()));
  if (sum_.time_nanos() == 0 || (part.time_nanos() != 0 && part.time_nanos() < sum_.time_nanos())) {
    sum_.set_time_nanos(part.time_nanos());
  }
  // Rates are worked out from the duration, so it is given only if every part has one.
  std::int64_t duration = 0;
  has_unknown_duration_ =
      has_unknown_duration_ || part.duration_nanos() <= 0 ||
      __builtin_add_overflow(sum_.duration_nanos(), part.duration_nanos(), &duration);
  sum_.set_duration_nanos(has_unknown_duration_ ? 0 : duration);

  if (text_at(sum_, sum_.drop_frames()) != text_at(part, part.drop_frames())) {
    sum_.clear_drop_frames();
  }
  for (const std::int64_t comment : part.comment()) {
    if (sum_.comment_size() == kMostComments) break;
    const std::int64_t text = intern(text_at(part, comment));
    if (std::ranges::count(sum_.comment(), text) == 0) sum_.add_comment(text);
  }
}

}  // namespace profpack
