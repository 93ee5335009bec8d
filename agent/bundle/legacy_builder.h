#pragma once

#include <map>
#include <tuple>

#include "agent/formats/profile_builder.h"
#include "agent/formats/read_limits.h"

namespace profpack {

// Builds a profile from the forms before pprof's own, whose stacks are bare addresses and whose
// memory map comes last. Throws TooLarge.
class LegacyBuilder {
 public:
  LegacyBuilder(ProfileShape shape, ProfileQuotas& quotas);

  // Each call counts as one frame. The line's text must outlive the builder.
  std::uint64_t location(std::uint64_t address, const ProfileBuilder::Line& line = {});

  void add_sample(std::span<const std::uint64_t> stack, std::span<const std::int64_t> values,
                  std::span<const Label> labels = {});

  // Takes lines of /proc/PID/maps, and the brief form `START-END: PATH`.
  pprof::Profile finish(std::string_view memory_map) &&;

 private:
  ProfileBuilder builder_;
  ProfileQuotas& quotas_;
  std::map<std::tuple<std::uint64_t, std::string_view, std::int64_t>, std::uint64_t> locations_;
};

}  // namespace profpack
