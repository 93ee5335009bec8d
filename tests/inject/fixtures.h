#pragma once

#include "testing.h"

namespace profpack::test::inject {

// Gives the process the probe, and fails the test if that does not work.
OpenedBundle inject(const Child& program, const Arguments& options = {},
                    const Confinement& confinement = {});

// The reason why the heap profile is missing, from a capture that must still give a bundle and must
// leave the process as it was.
std::string refusal(const Child& program, const Arguments& options = {"--inject"});

std::string maps_of(const Child& program);
bool is_sampling(const Child& program);

// Of blocks that are small against the default rate.
double sampling_error(double bytes);

}  // namespace profpack::test::inject
