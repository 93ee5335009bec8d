#pragma once

#include <bitset>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "collectors/linux/page_table.h"
#include "collectors/model/kept_stacks.h"
#include "collectors/model/raw_profile.h"

namespace profpack {

// The sampled pages of one process, since it was first seen or its last exec. Not thread-safe.
class ProcessPages {
 public:
  struct Fault {
    std::shared_ptr<const KeptStack> stack;
    Clock::time_point time;
    std::uint64_t address;
    std::uint64_t page_bytes;
    std::uint64_t count;
  };

  enum class Look : std::uint8_t {
    kQuick,  // at the pages around new faults, and at all others if that is cheap enough
    kWhole,
    kAgain,  // only takes away, so that memory which is about to be released does not count
  };

  // After an exec the process has nothing. Otherwise the first look finds what it has.
  ProcessPages(Clock::time_point start, bool is_after_exec);

  void add(Fault fault);
  void note_fork() { may_refault_ = true; }

  // Reads the page table. It changes nothing if the process has ended, so its last state stays.
  void look(const Process& process, Look how, Clock::time_point scan_deadline);

  // Whether some of what it counts may be gone in a moment.
  [[nodiscard]] bool has_passing_memory() const;
  [[nodiscard]] bool has_samples() const { return touch_count_ > 0; }
  [[nodiscard]] bool has_overflowed() const { return has_overflowed_; }
  [[nodiscard]] std::uint64_t image_mark() const { return image_mark_; }

  // Adds its samples, the earlier half of them to the baseline, and its check. Copies count only
  // while another process of the same fork has the originals.
  void add_to(RawProfile& profile, const ProcessLabel& label, bool has_fork_relative) const;

 private:
  static constexpr std::size_t kBlockPages = 512;  // the usual huge page
  using Bits = std::bitset<kBlockPages>;

  enum class Use : std::uint8_t { kPrivate, kShared, kWidelyShared, kCopy };
  struct Toucher {
    std::shared_ptr<const KeptStack> stack;
    double touched_bytes = 0;
    double released_bytes = 0;
    Clock::time_point touched_at;
  };
  struct Touch {
    std::shared_ptr<Toucher> toucher;
    Clock::time_point time;
    float bytes;  // that it stands for
    std::uint16_t page;
    bool is_huge;
    Use use;

    [[nodiscard]] double unit() const;  // the bytes of one fault
    [[nodiscard]] double variance() const;
    void count_as_released() const;
  };
  struct Block {
    Bits resident;  // at the last look
    Bits zeros;     // of those; they were only read, and take no memory
    Bits older;     // resident ever since before the first
    Clock::time_point touched_at;
    Clock::time_point unfilled_until;  // at the latest
    std::vector<Touch> touches;        // the oldest first

    [[nodiscard]] Bits new_pages() const { return resident & ~older & ~zeros; }
  };
  // Blocks with no sample, between two samples of one stack that stand for skipped faults.
  struct Gap {
    unwind::AddressRange blocks;
    const Touch* below = nullptr;
  };
  struct Seen {
    Bits resident;
    Bits shared;
    Bits exclusive;
  };
  using Reading = std::map<std::uint64_t, Seen>;  // by block
  struct Level {
    Clock::time_point time;
    double bytes;
  };
  class Estimate;

  static std::uint64_t block_bytes();
  static unwind::AddressRange blocks_near(std::uint64_t block, double bytes);

  void start_from(const Process& process, Clock::time_point deadline);
  [[nodiscard]] std::set<std::uint64_t> blocks_to_read(Look how) const;
  [[nodiscard]] Reading read(const Process& process, const std::set<std::uint64_t>& blocks) const;
  void enter(const Fault& fault, const Seen& seen);
  void apply(const Reading& reading, Look how);
  std::set<std::uint64_t> find_huge_pages(Clock::time_point settled);
  [[nodiscard]] std::vector<Gap> gaps_between_samples() const;
  void thin_out(Block& block);
  void note_level(double bytes, Look how);

  Clock::time_point start_;
  bool includes_start_up_;
  std::uint64_t image_mark_ = 0;
  // A fork or NUMA balancing makes pages fault although they are resident.
  bool may_refault_ = false;
  bool has_overflowed_ = false;
  std::vector<Fault> faults_;  // since the last look
  std::map<std::uint64_t, Block> blocks_;
  std::set<std::uint64_t> unsized_;  // blocks that may turn out to be huge pages
  std::map<const KeptStack*, std::shared_ptr<Toucher>> touchers_;
  std::size_t touch_count_ = 0;
  std::vector<Level> levels_;  // the kernel's count: its first, ever sparser ones, and its last
  Clock::time_point next_whole_look_;
  double level_at_whole_look_ = 0;
};

}  // namespace profpack
