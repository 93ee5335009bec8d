// Every way of taking a stack must tell the same truth.
#pragma once

#include <string>
#include <vector>

#include "testing.h"

namespace profpack::test {

// The best perf source that this machine allows, or nothing.
std::string perf_source();

// One subcase for perf events, one for the probe's timers and one for ptrace.
std::string each_way_of_sampling();

// The same in the long form. The quick one takes only the most telling, where the machine has it.
std::string each_way_or_only(const std::string& source);

// Options for a capture that gets enough samples from a few dozen milliseconds.
Arguments dense_samples(const std::string& source);

// The CPU time that gives some samples even on a busy machine, as a target's argument.
std::string ms_for_a_case(const std::string& source);

// A target whose probe samples every allocation.
Arguments fully_probed(const Arguments& command);

// The functions of the namespace `known`, without that, leaf first.
using Chain = std::vector<std::string>;
Chain known_calls(const OpenedSample& sample);

// Checks that each sample's known calls are a stretch of one of the chains, and that each reaches
// its chain's end or is marked as cut short. Gives the share that reaches it.
double check_no_false_stack(const OpenedProfile& profile, const std::vector<Chain>& chains);

void stop_and_wait(const Child& child);

}  // namespace profpack::test
