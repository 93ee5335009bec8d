// The forms of profiles other than pprof's message.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <tuple>

#include "agent/bundle/profile_parser.h"
#include "agent/formats/profile_builder.h"
#include "agent/formats/read_limits.h"

namespace profpack {

// Builds a profile from the forms before pprof's own, whose stacks are bare addresses and whose
// memory map comes last. Throws TooLarge.
class LegacyBuilder {
 public:
  LegacyBuilder(const ProfileShape& shape, ProfileQuotas& quotas);

  // Each call counts as one frame. The line's text must outlive the builder.
  std::uint64_t location(std::uint64_t address, const ProfileBuilder::Line& line = {});

  // The same for an address in a file that has no memory map. `name` may be empty.
  std::uint64_t location_in(std::string_view file, std::uint64_t address, std::string_view name);

  void add_sample(std::span<const std::uint64_t> stack, std::span<const std::int64_t> values,
                  std::span<const Label> labels = {});

  // Takes lines of /proc/PID/maps, and the brief form `START-END: PATH`.
  pprof::Profile finish(std::string_view memory_map) &&;

 private:
  ProfileBuilder builder_;
  ProfileQuotas& quotas_;
  std::map<std::tuple<std::uint64_t, std::string_view, std::int64_t>, std::uint64_t> locations_;
  std::map<std::string_view, std::uint64_t> files_;
  std::map<std::tuple<std::uint64_t, std::uint64_t, std::string_view>, std::uint64_t> in_files_;
};

// The binary CPU profile that gperftools' ProfilerStart writes, of either word size and byte order.
// Empty if the bytes are in another format. Throws TooLarge.
std::optional<ParsedProfile> parse_legacy_cpu(std::string_view bytes, ProfileQuotas& quotas);

// Go's debug=1, and gperftools' heap, growth and contention.
// Values are scaled as pprof scales them. Unlike pprof, this keeps the names and labels that Go
// writes in comments. Empty if the text is in no such form. Throws Malformed and TooLarge.
std::optional<ParsedProfile> parse_legacy_text(std::string_view text, ProfileQuotas& quotas);

// The same for jemalloc's heap_v2, which is scaled as jeprof scales it, for folded stacks, and for
// the text of `perf script`.
std::optional<ParsedProfile> parse_jemalloc_text(std::string_view text, ProfileQuotas& quotas);
std::optional<ParsedProfile> parse_folded(std::string_view text, ProfileQuotas& quotas);
std::optional<ParsedProfile> parse_perf_script(std::string_view text, ProfileQuotas& quotas);

// Parses `count` numbers out of text such as `1: 2 [3: 4]`.
std::optional<std::vector<std::int64_t>> parse_numbers(std::string_view text, std::size_t count);

// Appends the objects and the bytes that these samples stand for.
void add_unsampled(std::vector<std::int64_t>& values, std::int64_t objects, std::int64_t bytes,
                   std::int64_t rate);

[[noreturn]] void refuse_line(std::size_t number, std::string_view line, std::string_view expected);

// Removes the first line, however it ends, and returns it without the white space around it.
std::string_view take_line(std::string_view& text);

}  // namespace profpack
