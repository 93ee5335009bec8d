// How a wall profile is shown, so that sleeping threads do not bury the busy ones.
#pragma once

#include "agent/report/facts.h"
#include "collectors/model/wall.h"

namespace profpack {

// Whether it is a wall profile of profpack's.
bool has_states(const Stacks& stacks);

// The time of one state. Other samples stay with no time, since sites depend on them.
Stacks only(const Stacks& stacks, std::string_view state);
double time_in(const Stacks& stacks, std::string_view state);

// Less than this is not worth showing first.
double least_busy_time(const ShownProfile& profile);

// Makes busy time the default column, if there is enough of it. Other profiles stay as they are.
void open_on_busy_time(ShownProfile& profile);
bool opens_on_busy_time(const Stacks& stacks);

// "; 1.20s running, 8.80s idle". Empty for other profiles.
std::string states_text(const Stacks& stacks);

}  // namespace profpack
