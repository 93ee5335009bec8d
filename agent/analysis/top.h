// One profile, as `show --profile` prints it.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "agent/report/stacks.h"
#include "proto/views.pb.h"

namespace profpack {

// Which figures to list, and how many.
struct Listing {
  std::optional<std::string> sample_type;  // otherwise the one that pprof opens on
  Ranking ranking = Ranking::kFlat;
  std::size_t most_functions = SIZE_MAX;
};

// The name under which `contents` has the profile that was asked for, perhaps by an alias.
// Throws, with the manifest's reason or a list of what there is, if it has no such pprof profile.
std::string find_profile(const Contents& contents, const std::string& asked);

// Throws BadInput if there is no such sample type.
std::size_t column_of(const Stacks& stacks, const Listing& listing);

views::Top top_of(const std::string& name, const Stacks& stacks, const Listing& listing);
std::string top_text(const views::Top& top);

// Writes "root;caller;leaf 123\n" for each distinct stack, in order of names.
void fold(const Stacks& stacks, std::size_t column,
          const std::function<void(std::string_view)>& write);

}  // namespace profpack
