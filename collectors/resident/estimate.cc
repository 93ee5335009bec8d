// From one process's sampled pages to its part of the profile.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "collectors/resident/claims.h"
#include "collectors/resident/process_pages.h"

namespace profpack {

class ProcessPages::Estimate {
 public:
  struct Entry : Claim {
    std::uint64_t block;
    const Touch* touch;
  };

  explicit Estimate(const ProcessPages& pages) : pages_(pages) {
    for (const auto& [index, block] : pages.blocks_) {
      for (const Touch& touch : block.touches) {
        const double released = touch.toucher->released_bytes / touch.toucher->touched_bytes;
        auto& list = touch.use == Use::kCopy ? copies : growth;
        list.push_back({{touch.bytes, touch.variance(), released}, index, &touch});
      }
    }
    find_covered_stacks();
    fit_to_pages();
    discount_false_survivors();
    const double net_growth = pages.levels_.back().bytes - pages.levels_.front().bytes;
    fill_gaps(net_growth);
    const std::vector<Claim*> claims = claims_in(growth);
    if (share_out(claims, net_growth, Room::kNetGrowth)) correct_to(net_growth, claims);
  }

  std::vector<Entry> growth;  // by block, and then by time
  std::vector<Entry> copies;

 private:
  static std::vector<Claim*> claims_in(std::span<Entry> entries) {
    std::vector<Claim*> claims(entries.size());
    std::ranges::transform(entries, claims.begin(), [](Entry& entry) { return &entry; });
    return claims;
  }

  static double new_bytes_in(const Block& block) {
    return static_cast<double>(block.new_pages().count() * unwind::page_bytes());
  }

  // A release that is followed at once by another's touch is seen by no look. It shows in that the
  // later samples in a block, of stacks that are in no more doubt, would fill that block.
  void find_covered_stacks() {
    constexpr double kCovered = 0.8;
    std::map<const Toucher*, std::pair<double, double>> depths;  // their sum, and its weight
    std::map<std::pair<std::uint64_t, int>, double> later;       // by block and doubt
    for (const Entry& entry : growth | std::views::reverse) {
      double& above = later[{entry.block, doubt_of(entry)}];
      auto& [sum, weight] = depths[entry.touch->toucher.get()];
      sum += entry.bytes * above / std::max(new_bytes_in(pages_.blocks_.at(entry.block)), 1.0);
      weight += entry.bytes;
      above += entry.bytes;
    }
    for (Entry& entry : growth) {
      const auto [sum, weight] = depths[entry.touch->toucher.get()];
      entry.is_covered = sum > kCovered * weight;
    }
  }

  // Samples that lie near each other share the new pages of their stretch of addresses.
  void fit_to_pages() {
    struct Stretch {
      unwind::AddressRange blocks;
      std::size_t first;  // in `growth`
    };
    std::vector<Stretch> stretches;
    for (std::size_t at = 0; at < growth.size(); ++at) {
      Stretch next{blocks_near(growth[at].block, growth[at].bytes), at};
      for (; !stretches.empty() && stretches.back().blocks.end >= next.blocks.start;
           stretches.pop_back()) {
        const auto [blocks, first] = stretches.back();
        next = {{std::min(blocks.start, next.blocks.start), std::max(blocks.end, next.blocks.end)},
                first};
      }
      stretches.push_back(next);
    }
    std::span rest{growth};
    for (const auto& [blocks, first] : stretches | std::views::reverse) {
      std::vector<double> new_bytes(blocks.size());
      for (auto at = pages_.blocks_.lower_bound(blocks.start);
           at != pages_.blocks_.end() && at->first < blocks.end; ++at) {
        new_bytes[at->first - blocks.start] = new_bytes_in(at->second);
      }
      const double room = std::reduce(new_bytes.begin(), new_bytes.end());
      if (share_out(claims_in(rest.subspan(first)), room, Room::kLimit)) {
        give_pages_to_nearest(rest.subspan(first), blocks.start, std::move(new_bytes));
        explained_[blocks.end] = blocks.start;
      }
      rest = rest.first(first);
    }
  }

  // Calls `visit` with each block near the entry, and the bytes that it would have there if its
  // faults thinned out with their distance.
  static void spread(const Entry& entry, const auto& visit) {
    const auto size = static_cast<double>(block_bytes());
    const double place =
        static_cast<double>(entry.touch->is_huge ? kBlockPages / 2 : entry.touch->page) /
        kBlockPages * size;
    const auto share_below = [&](double offset) {
      const double tail = std::exp(-2 * std::abs(offset - place) / entry.touch->bytes) / 2;
      return offset < place ? tail : 1 - tail;
    };
    const unwind::AddressRange near = blocks_near(entry.block, entry.touch->bytes);
    for (std::uint64_t block = near.start; block < near.end; ++block) {
      const double start =
          static_cast<double>(static_cast<std::int64_t>(block - entry.block)) * size;
      visit(block, entry.bytes * (share_below(start + size) - share_below(start)));
    }
  }

  // The samples explain these blocks, so the pages give the amounts and the samples only the
  // names. That is exact wherever one stack has a region to itself.
  static void give_pages_to_nearest(std::span<Entry> entries, std::uint64_t first_block,
                                    std::vector<double> new_bytes) {
    std::vector<double> claimed(new_bytes.size());
    for (const Entry& entry : entries) {
      if (entry.variance == 0) {
        new_bytes[entry.block - first_block] -= entry.bytes;
      } else {
        spread(entry, [&](auto block, double bytes) { claimed[block - first_block] += bytes; });
      }
    }
    for (Entry& entry : entries) {
      if (entry.variance == 0) continue;
      double sum = 0;
      spread(entry, [&](auto block, double bytes) {
        const std::size_t at = block - first_block;
        if (bytes > 0) sum += std::max(new_bytes[at], 0.0) * bytes / claimed[at];
      });
      entry.bytes = sum;
      entry.variance = 0;
    }
  }

  // A stack that releases memory, and has lost most of its claims to others, has probably lost the
  // rest too, in places where no sample shows it.
  void discount_false_survivors() {
    std::map<const Toucher*, std::pair<double, double>> sums;  // as they stand, and at first
    for (const Entry& entry : growth) {
      auto& [standing, claimed] = sums[entry.touch->toucher.get()];
      standing += entry.bytes;
      claimed += entry.touch->bytes;
    }
    for (Entry& entry : growth) {
      const auto [standing, claimed] = sums[entry.touch->toucher.get()];
      if (is_mostly_released(entry) && standing < claimed / 2) entry.bytes *= standing / claimed;
    }
  }

  // What is still unexplained goes to the stacks that swept across it.
  void fill_gaps(double net_growth) {
    std::map<const Touch*, double> swept;  // by the sample below
    for (const Gap& gap : pages_.gaps_between_samples()) {
      for (auto at = pages_.blocks_.lower_bound(gap.blocks.start); at->first < gap.blocks.end;
           ++at) {
        const auto stretch = explained_.upper_bound(at->first);
        const bool is_explained = stretch != explained_.end() && stretch->second <= at->first;
        if (!is_explained && at->second.new_pages().all())
          swept[gap.below] += new_bytes_in(at->second);
      }
    }
    double unexplained = net_growth;
    double total = 0;
    for (const Entry& entry : growth) {
      if (is_mostly_released(entry)) swept.erase(entry.touch);
      unexplained -= entry.bytes;
      total += swept.contains(entry.touch) ? swept[entry.touch] : 0;
    }
    if (unexplained <= 0) return;
    for (Entry& entry : growth) {
      if (swept.contains(entry.touch))
        entry.bytes += swept[entry.touch] * std::min(unexplained / total, 1.0);
    }
  }

  const ProcessPages& pages_;
  std::map<std::uint64_t, std::uint64_t> explained_;  // stretches of blocks: starts by their ends
};

void ProcessPages::add_to(RawProfile& profile, const ProcessLabel& label,
                          bool has_fork_relative) const {
  if (levels_.size() < 2) return;
  const Level last = levels_.back();
  const auto halfway = start_ + (last.time - start_) / 2;
  const auto after = std::ranges::upper_bound(levels_, halfway, {}, &Level::time);
  const Level middle = after == levels_.begin() ? *after : after[-1];

  Estimate estimate{*this};
  double unexplained = last.bytes - levels_.front().bytes;
  for (const Estimate::Entry& entry : estimate.growth) unexplained -= entry.bytes;
  if (!has_fork_relative) estimate.copies.clear();
  std::map<std::pair<const KeptStack*, Use>, std::pair<double, double>> sums;  // all, and earlier
  for (const auto* entries : {&estimate.growth, &estimate.copies}) {
    for (const Estimate::Entry& entry : *entries) {
      auto& [all, earlier] = sums[{entry.touch->toucher->stack.get(), entry.touch->use}];
      all += entry.bytes;
      earlier += entry.touch->time <= middle.time ? entry.bytes : 0;
    }
  }
  for (const auto& [key, bytes] : sums) {
    const auto [kept, use] = key;
    RawSample sample{{label}, kept->stack, {std::llround(bytes.first)}};
    if (sample.values[0] == 0) continue;
    if (use == Use::kCopy) sample.stack.root = StackRoot::kCopiedAfterFork;
    if (use == Use::kShared) sample.labels = {{"memory", "shared"}};
    if (use == Use::kWidelyShared) sample.labels = {{"memory", kSharedWithOthers}};
    profile.modules.insert(kept->modules.begin(), kept->modules.end());
    profile.samples.push_back(sample);
    sample.values = {std::llround(bytes.second)};
    if (sample.values[0] > 0) profile.baseline->samples.push_back(std::move(sample));
  }
  if (unexplained >= static_cast<double>(unwind::page_bytes())) {
    profile.samples.push_back(
        {{label}, {.root = StackRoot::kUnsampled}, {std::llround(unexplained)}});
  }
  profile.resident_checks[label.pid] = {label, last.time - start_,
                                        last.bytes - levels_.front().bytes,
                                        last.bytes - middle.bytes, includes_start_up_};
}

}  // namespace profpack
