#include "collectors/resident/claims.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <vector>

namespace profpack {
namespace {

constexpr std::array kReleasedShares{0.0, 1.0 / 64, 1.0 / 16, 1.0 / 4};  // the ranks' bounds
constexpr int kMostlyReleased = 2 * kReleasedShares.size();

struct Sum {
  double bytes = 0;
  double variance = 0;

  void add(const Claim& claim) {
    bytes += claim.bytes;
    variance += claim.variance;
  }
};

double noise(double variance) { return 3 * std::sqrt(variance); }

// The share of a rank's claims that stands, after those that are `accepted`.
double share_for(int doubt, Sum rank, Sum accepted, double room, Room kind) {
  const double left = room - accepted.bytes;
  const bool is_full = left <= noise(accepted.variance);
  // If these skipped faults, so did the surer stacks around them, which may have the little left.
  const double variance = accepted.variance + (rank.bytes < accepted.bytes ? rank.variance : 0);
  if (doubt >= kMostlyReleased && left <= noise(variance)) return 0;
  if (rank.bytes <= left + noise(accepted.variance + rank.variance)) return 1;
  if (doubt == 0 && kind == Room::kNetGrowth) return 1;
  return is_full ? 0 : left / rank.bytes;
}

// Too few samples also understate their own variance, and a loop can fall in step with the period
// for a while. So this goes by the variance that `room` would have had, and allows more of it.
bool may_be_undersampled(Sum claims, double room) {
  const double ratio = room / claims.bytes;
  return ratio > 1 && ratio < 3 && room - claims.bytes <= 5 * std::sqrt(claims.variance * ratio);
}

}  // namespace

int doubt_of(const Claim& claim) {
  const auto rank = std::ranges::lower_bound(kReleasedShares, claim.released_share);
  return 2 * static_cast<int>(rank - kReleasedShares.begin()) + (claim.is_covered ? 1 : 0);
}

bool is_mostly_released(const Claim& claim) { return doubt_of(claim) >= kMostlyReleased; }

bool share_out(std::span<Claim* const> claims, double room, Room kind) {
  std::map<int, std::vector<Claim*>> ranks;
  for (Claim* claim : claims) {
    if (claim->bytes > 0) ranks[doubt_of(*claim)].push_back(claim);
  }
  Sum accepted;
  for (const auto& [doubt, members] : ranks) {
    Sum rank;
    for (const Claim* claim : members) rank.add(*claim);
    const double share = share_for(doubt, rank, accepted, room, kind);
    for (Claim* claim : members) {
      claim->bytes *= share;
      claim->variance *= share * share;
      accepted.add(*claim);
    }
  }
  if (accepted.variance == 0) return false;
  return std::abs(room - accepted.bytes) <= noise(accepted.variance) ||
         (kind == Room::kLimit && may_be_undersampled(accepted, room));
}

void correct_to(double room, std::span<Claim* const> claims) {
  Sum all;
  for (const Claim* claim : claims) all.add(*claim);
  for (Claim* claim : claims) {
    claim->bytes =
        std::max(0.0, claim->bytes + (room - all.bytes) * claim->variance / all.variance);
  }
}

}  // namespace profpack
