// agent/formats: the byte formats that bundles are made of: pprof, gzip, tar and JSON.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "agent/formats/packed_profile.h"
#include "collectors/model/profile_shape.h"
#include "proto/profile.pb.h"

namespace profpack {

// Builds a profile that the strictest readers take: ids run from 1 in table order, all text is
// valid UTF-8, and samples with equal stacks and labels are summed.
class ProfileBuilder {
 public:
  struct Mapping {
    std::string_view path;
    std::string_view build_id;
    std::uint64_t start;
    std::uint64_t end;
    std::uint64_t file_offset;
  };
  struct Line {
    std::string_view name;
    std::string_view system_name;
    std::string_view file;
    std::int64_t number = 0;
  };

  explicit ProfileBuilder(const ProfileShape& shape);

  // Each returns the new entry's id. A location's `mapping_id` may be 0.
  std::uint64_t add_mapping(const Mapping& mapping);
  std::uint64_t add_location(std::uint64_t mapping_id, std::uint64_t address,
                             std::span<const Line> lines);

  void add_sample(std::span<const std::uint64_t> locations, std::span<const std::int64_t> values,
                  std::span<const Label> labels);
  void add_comment(std::string_view text);

  // Leaves out samples whose values are all zero.
  PackedProfile pack() &&;
  pprof::Profile finish() && { return std::move(*std::move(*this).pack()); }

 private:
  struct TextHash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  // A sample's locations and then its labels, serialized, in `keys_`.
  struct Key {
    std::size_t start;
    std::uint32_t location_bytes;
    std::uint32_t bytes;
  };

  [[nodiscard]] std::string_view text_of(const Key& key) const;
  std::uint32_t& slot_of(std::string_view key);
  std::size_t find_or_add(std::size_t location_bytes, std::string_view key);
  std::int64_t intern(std::string_view text);
  void fill(pprof::ValueType& out, const ValueType& type);
  std::uint64_t function_id(const Line& line);

  pprof::Profile profile_;
  std::unordered_map<std::string, std::int64_t, TextHash, std::equal_to<>> strings_;
  std::map<std::array<std::int64_t, 3>, std::uint64_t> functions_;

  // There may be millions of samples, so none has an allocation of its own.
  std::string keys_;
  std::vector<Key> samples_;
  std::vector<std::int64_t> values_;  // a row for each sample
  std::vector<std::uint32_t> slots_;  // an open hash table of the samples' numbers, from 1
  pprof::Sample scratch_;
  std::string scratch_key_;
};

}  // namespace profpack
