// collectors/resident: which stacks touched the memory that is still resident.
//
// A sampled fault stands for the faults around it, and counts while its page is resident. That
// alone would overstate a function whose page was released and then touched by an unsampled fault.
// So a sample is only a claim, and claims share the memory that is really there.
#pragma once

#include <span>

namespace profpack {

struct Claim {
  double bytes = 0;
  double variance = 0;        // from sampling; 0 if every fault was sampled
  double released_share = 0;  // of all that its stack was seen to touch
  bool is_covered = false;    // later samples are enough to explain the pages around its stack's
};

// What `room` is.
enum class Room : bool {
  kLimit,     // the pages that are there
  kNetGrowth  // older memory may have gone meanwhile, so claims that are in no doubt may exceed it
};

// Cuts the claims to fit, those of stacks that are known to release memory first. Returns whether
// what is left differs from `room` only by chance, and so may be corrected to that.
bool share_out(std::span<Claim* const> claims, double room, Room kind);

// Makes them add up to `room`. The least sure change most, which gives the best estimate.
void correct_to(double room, std::span<Claim* const> claims);

// Claims of one rank are cut together. 0 is beyond doubt.
int doubt_of(const Claim& claim);
bool is_mostly_released(const Claim& claim);

}  // namespace profpack
