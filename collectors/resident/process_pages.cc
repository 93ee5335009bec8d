#include "collectors/resident/process_pages.h"

#include <fcntl.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "collectors/linux/mapping_survey.h"
#include "collectors/linux/memory_counts.h"
#include "collectors/linux/perf_event.h"

namespace profpack {
namespace {

using unwind::AddressRange;
using unwind::page_bytes;

constexpr std::size_t kMostBlocks = 1 << 17;
constexpr std::size_t kMostTouches = 1 << 19;
constexpr std::size_t kMostTouchesInBlock = 32;
constexpr std::size_t kMostIdleTouchers = 4096;
constexpr std::size_t kMostWaitingFaults = 1 << 16;
constexpr int kRestPerWholeLook = 200;
constexpr Duration kQuiet = 1s;
constexpr Duration kSampleDelay = 250ms;  // from a fault to the ledger

bool host_balances_numa() {
  static const bool does =
      !read_file_at(AT_FDCWD, "/proc/sys/kernel/numa_balancing").value_or("0").starts_with('0');
  return does;
}

std::optional<double> level_of(const Process& process) {
  const auto counts = MemoryCounts::of(process);
  if (!counts) return std::nullopt;
  return counts->resident.anonymous + counts->resident.shared + counts->hugetlb_bytes;
}

// The page table does not tell shared memory from files.
class SharedMappings {
 public:
  explicit SharedMappings(const Process& process) : process_(process) {}

  bool hold(std::uint64_t address) {
    if (!std::exchange(is_read_, true)) {
      for (const Mapping& mapping : process_.mappings()) {
        const MappingKind kind = kind_of(mapping);
        if (kind == MappingKind::kShared || kind == MappingKind::kProbe) {
          starts_by_end_[mapping.end] = mapping.start;
        }
      }
    }
    const auto found = starts_by_end_.upper_bound(address);
    return found != starts_by_end_.end() && found->second <= address;
  }

 private:
  const Process& process_;
  bool is_read_ = false;
  std::map<std::uint64_t, std::uint64_t> starts_by_end_;
};

}  // namespace

std::uint64_t ProcessPages::block_bytes() { return kBlockPages * page_bytes(); }

double ProcessPages::Touch::unit() const {
  return static_cast<double>(is_huge ? block_bytes() : page_bytes());
}

double ProcessPages::Touch::variance() const { return bytes * std::max(bytes - unit(), 0.0); }

// A huge page that was found only later counts as it did when it was touched, as a small one.
void ProcessPages::Touch::count_as_released() const {
  toucher->released_bytes += is_huge && !perf::tells_page_sizes() ? bytes / kBlockPages : bytes;
}

// The faults that a sample stands for are mostly near it.
AddressRange ProcessPages::blocks_near(std::uint64_t block, double bytes) {
  constexpr double kFarthest = 32;
  const double blocks =
      4 * (bytes - static_cast<double>(page_bytes())) / static_cast<double>(block_bytes());
  const auto reach = static_cast<std::uint64_t>(std::clamp(std::ceil(blocks), 0.0, kFarthest));
  return {block - std::min(block, reach), block + reach + 1};
}

ProcessPages::ProcessPages(Clock::time_point start, bool is_after_exec)
    : start_(start), includes_start_up_(is_after_exec) {
  if (is_after_exec) levels_.push_back({start, 0});
}

void ProcessPages::add(Fault fault) {
  if (faults_.size() < kMostWaitingFaults) faults_.push_back(std::move(fault));
}

// What the deadline leaves unread counts as new, which only makes the estimate less sharp.
void ProcessPages::start_from(const Process& process, Clock::time_point deadline) {
  constexpr Duration kStartUp = 30s;
  const auto started = process_start_time(process.stat().value_or(TaskStat{}).start_ticks);
  includes_start_up_ = std::chrono::system_clock::now() - started < kStartUp;
  const PageTable table{process};
  for (const Mapping& mapping : process.mappings()) {
    if (!mapping.is_writable || kind_of(mapping) == MappingKind::kShared) continue;
    for (auto at = mapping.start; at < mapping.end && Clock::now() < deadline;) {
      const std::uint64_t index = at / block_bytes();
      const AddressRange range{at, std::min((index + 1) * block_bytes(), mapping.end)};
      Bits found;
      table.for_each_present(range, [&](const PageTable::Page& page) {
        found[page.address / page_bytes() % kBlockPages] = page.is_anonymous;
      });
      if (found.any() && blocks_.size() < kMostBlocks / 2) {
        blocks_[index].resident = blocks_[index].older |= found;
      }
      at = range.end;
    }
  }
}

void ProcessPages::look(const Process& process, Look how, Clock::time_point scan_deadline) {
  const auto level = level_of(process);
  if (!level) return;
  if (how == Look::kQuick && faults_.empty() && unsized_.empty() && !levels_.empty() &&
      *level == level_at_whole_look_) {
    return note_level(*level, how);
  }
  const TaskStat stat = process.stat().value_or(TaskStat{});
  if (stat.image_mark == 0) return;
  if (image_mark_ != 0 && image_mark_ != stat.image_mark) *this = {Clock::now(), false};
  image_mark_ = stat.image_mark;
  may_refault_ |= stat.is_fork || stat.has_reaped_children || host_balances_numa();
  if (levels_.empty()) {
    start_from(process, scan_deadline);
    levels_.push_back({Clock::now(), level_at_whole_look_ = *level});
    if (faults_.empty()) return;
  }

  const auto begun = Clock::now();
  const auto settled = how == Look::kQuick ? begun - kSampleDelay : begun;
  const bool is_due = begun >= next_whole_look_ || *level < 0.9 * level_at_whole_look_;
  if (how == Look::kQuick && is_due) how = Look::kWhole;
  const Reading reading = read(process, blocks_to_read(how));
  // During an exit or an exec, every page reads as gone.
  if (!level_of(process) || process.image_mark() != image_mark_) return;
  if (how != Look::kAgain) {
    for (const Fault& fault : std::exchange(faults_, {})) {
      enter(fault, reading.at(fault.address / block_bytes()));
    }
  }
  apply(reading, how);
  std::set<std::uint64_t> further = find_huge_pages(settled);
  for (const Gap& gap : how == Look::kWhole ? gaps_between_samples() : std::vector<Gap>{}) {
    for (auto index = gap.blocks.start; index < gap.blocks.end; ++index) {
      if (!reading.contains(index)) further.insert(index);
    }
  }
  if (!further.empty()) {
    const Reading more = read(process, further);
    if (level_of(process)) apply(more, Look::kQuick);
  }
  note_level(*level, how);
  if (how != Look::kWhole) return;
  level_at_whole_look_ = *level;
  next_whole_look_ = Clock::now() + kRestPerWholeLook * (Clock::now() - begun);
}

std::set<std::uint64_t> ProcessPages::blocks_to_read(Look how) const {
  std::set<std::uint64_t> wanted;
  const auto add_near = [&](std::uint64_t block, double bytes) {
    const AddressRange near = blocks_near(block, bytes);
    for (auto index = near.start; index < near.end; ++index) wanted.insert(wanted.end(), index);
  };
  for (const Fault& fault : faults_) {
    add_near(fault.address / block_bytes(), static_cast<double>(fault.count * fault.page_bytes));
  }
  for (const auto& [index, block] : blocks_) {
    if (how == Look::kWhole && block.older.any()) wanted.insert(index);
    double most = 0;
    for (const Touch& touch : block.touches) {
      // What a stack that releases memory has just touched is likely to go next.
      const bool may_go =
          touch.toucher->released_bytes > 0 && levels_.back().time - touch.time < kQuiet;
      // A stack has probably gone on from its latest sample.
      const bool may_grow =
          touch.time == touch.toucher->touched_at && levels_.back().time - touch.time < 2 * kQuiet;
      if (how == Look::kWhole || may_go || may_grow) most = std::max<double>(most, touch.bytes);
    }
    if (most > 0) add_near(index, most);
  }
  return wanted;
}

auto ProcessPages::read(const Process& process, const std::set<std::uint64_t>& blocks) const
    -> Reading {
  const PageTable table{process};
  if (!table && !blocks.empty() && level_of(process)) {
    throw Unavailable{"its page table may not be read", "run profpack as its user, or as root"};
  }
  SharedMappings shared{process};
  Reading reading;
  for (const std::uint64_t index : blocks) {
    Seen& seen = reading[index];
    const AddressRange range{index * block_bytes(), (index + 1) * block_bytes()};
    table.for_each_present(range, [&](const PageTable::Page& page) {
      if (!page.is_anonymous && !shared.hold(page.address)) return;
      const std::size_t number = (page.address - range.start) / page_bytes();
      seen.resident[number] = true;
      seen.shared[number] = !page.is_anonymous;
      seen.exclusive[number] = page.is_exclusive;
    });
  }
  return reading;
}

void ProcessPages::enter(const Fault& fault, const Seen& seen) {
  const std::uint64_t index = fault.address / block_bytes();
  if (blocks_.size() >= kMostBlocks && !blocks_.contains(index)) {
    has_overflowed_ = true;
    return;
  }
  Block& block = blocks_[index];
  const auto page = static_cast<std::uint16_t>(fault.address / page_bytes() % kBlockPages);
  const auto bytes = static_cast<double>(fault.count * fault.page_bytes);
  Use use = Use::kPrivate;
  if (seen.shared[page]) {
    use = seen.exclusive[page] ? Use::kShared : Use::kWidelyShared;
  } else if (seen.resident[page] && !seen.exclusive[page] && !may_refault_) {
    return;  // it was only read, and is the kernel's page of zeros
  } else if (may_refault_ && (block.older[page] ||
                              (block.resident[page] && fault.time - block.touched_at > kQuiet))) {
    if (!seen.exclusive[page]) return;
    use = Use::kCopy;
  }

  auto& toucher = touchers_[fault.stack.get()];
  if (!toucher) toucher = std::make_shared<Toucher>(Toucher{fault.stack});
  toucher->touched_bytes += bytes;
  toucher->touched_at = fault.time;
  const bool is_huge = fault.page_bytes >= block_bytes();
  // A block that had filled before this fault, and not as a huge page, is of small ones.
  const bool may_be_huge =
      !perf::tells_page_sizes() && (fault.time < block.unfilled_until || !block.resident.all() ||
                                    std::ranges::any_of(block.touches, &Touch::is_huge));
  std::erase_if(block.touches, [&](const Touch& old) {
    const bool is_replaced =
        (old.page == page || old.is_huge || is_huge) && (use != Use::kCopy || old.use == use);
    if (is_replaced && use != Use::kCopy) old.count_as_released();
    return is_replaced;
  });
  block.touches.push_back({toucher, fault.time, static_cast<float>(bytes), page, is_huge, use});
  if (use == Use::kCopy) return;
  block.touched_at = fault.time;
  if (may_be_huge && use == Use::kPrivate) unsized_.insert(index);
  // Older memory is being released and used again here.
  if (!block.older[page] || may_refault_) return;
  const AddressRange near = blocks_near(index, bytes);
  for (auto at = blocks_.lower_bound(near.start); at != blocks_.lower_bound(near.end); ++at) {
    at->second.older.reset();
  }
}

void ProcessPages::apply(const Reading& reading, Look how) {
  const auto now = Clock::now();
  for (const auto& [index, seen] : reading) {
    if (!blocks_.contains(index) && (seen.resident.none() || blocks_.size() >= kMostBlocks)) {
      continue;
    }
    Block& block = blocks_[index];
    if (!block.resident.all()) block.unfilled_until = now;
    block.resident = how == Look::kAgain ? block.resident & seen.resident : seen.resident;
    block.zeros = may_refault_ ? Bits{} : seen.resident & ~seen.shared & ~seen.exclusive;
    block.older &= seen.resident;
    std::erase_if(block.touches, [&](const Touch& touch) {
      if (!block.resident[touch.page]) touch.count_as_released();
      return !block.resident[touch.page];
    });
    thin_out(block);
  }
  touch_count_ = 0;
  std::erase_if(blocks_, [&](const auto& entry) {
    const Block& block = entry.second;
    touch_count_ += block.touches.size();
    const bool is_far = how == Look::kWhole && !reading.contains(entry.first);
    return block.touches.empty() && (is_far || block.resident.none());
  });
  if (touchers_.size() > touch_count_ + kMostIdleTouchers) {
    std::erase_if(touchers_, [](const auto& entry) { return entry.second.use_count() == 1; });
  }
}

// Joins the two lightest samples into one of them. The lottery keeps each stack's expected total.
void ProcessPages::thin_out(Block& block) {
  thread_local std::minstd_rand random{std::random_device{}()};
  std::vector<Touch>& touches = block.touches;
  const std::size_t most =
      std::clamp<std::size_t>(kMostTouches / blocks_.size(), 1, kMostTouchesInBlock);
  if (touches.size() <= most) return;
  const auto is_heavier = [](const Touch& one, const Touch& other) {
    return one.bytes > other.bytes;
  };
  std::ranges::make_heap(touches, is_heavier);
  while (touches.size() > most) {
    std::ranges::pop_heap(touches, is_heavier);
    Touch lightest = std::move(touches.back());
    touches.pop_back();
    std::ranges::pop_heap(touches, is_heavier);
    const float sum = lightest.bytes + touches.back().bytes;
    if (std::bernoulli_distribution{lightest.bytes / sum}(random)) {
      touches.back() = std::move(lightest);
    }
    touches.back().bytes = sum;
    std::ranges::push_heap(touches, is_heavier);
  }
  std::ranges::sort(touches, {}, &Touch::time);
  touches.shrink_to_fit();
}

void ProcessPages::note_level(double bytes, Look how) {
  constexpr int kLevelsPerAge = 16;
  if (how == Look::kAgain) {
    if (levels_.size() > 1) levels_.back().bytes = std::min(levels_.back().bytes, bytes);
    return;
  }
  const auto is_close = [&](const Level& last, const Level& before) {
    return last.time - before.time < (last.time - start_) / kLevelsPerAge;
  };
  if (levels_.size() > 1 && is_close(levels_.back(), levels_.end()[-2])) levels_.pop_back();
  levels_.push_back({Clock::now(), bytes});
}

bool ProcessPages::has_passing_memory() const {
  return std::ranges::any_of(blocks_, [](const auto& entry) {
    return std::ranges::any_of(
        entry.second.touches, [](const Touch& touch) { return touch.toucher->released_bytes > 0; });
  });
}

}  // namespace profpack
