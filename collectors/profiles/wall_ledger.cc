#include "collectors/profiles/wall_ledger.h"

#include <algorithm>

#include "collectors/model/wall.h"

namespace profpack {
namespace {

constexpr std::size_t kMaxThreads = 50'000;
constexpr std::size_t kMaxEntries = 100'000;
// One chance sighting must not be charged all the time that nothing else explains.
constexpr int kMostScale = 4;

// Hands out `amount` in proportion to weights that add up to `whole`, and loses none to rounding.
class Apportionment {
 public:
  Apportionment(Duration amount, Duration whole) : amount_(amount), whole_(whole) {}

  Duration take(Duration weight) {
    if (weight <= 0ns) return 0ns;
    const auto part = static_cast<std::int64_t>(static_cast<__int128>(amount_.count()) *
                                                weight.count() / whole_.count());
    amount_ -= Duration{part};
    whole_ -= weight;
    return Duration{part};
  }

 private:
  Duration amount_;
  Duration whole_;
};

template <typename Entry>
Duration sum_of(const auto& entries, Duration Entry::* field) {
  Duration sum{};
  for (const auto& [key, entry] : entries) sum += entry.*field;
  return sum;
}

// Draws up the samples of one thread.
class Statement {
 public:
  Statement(const WallAccount& account, bool marks_still, std::vector<RawSample>& samples)
      : account_(account), marks_still_(marks_still), samples_(samples) {}

  void write(const std::set<const Sleep*>& blocked, bool samples_cover_kernel) {
    const Duration sampled = sum_of(account_.work, &WallAccount::Work::cpu);
    const bool was_polled = account_.life > 0ns;
    left_ = was_polled ? account_.life : sampled;
    const Duration running = take(was_polled ? account_.running : sampled);
    // The kernel has yet to count the wait of a thread that is queued now.
    const Duration preempted = take(account_.preempted + (account_.sleep ? 0ns : account_.unmoved));
    const Duration with_stacks =
        std::min(running, sampled * (samples_cover_kernel ? kMostScale : 1));
    write_work(wall::kRunning, running, with_stacks, running);
    write_work(wall::kRunnable, preempted, with_stacks, running);
    write_sleeps(blocked);
    add({.root = StackRoot::kUnsampled}, wall::kSleeping, left_);
  }

 private:
  Duration take(Duration wanted) {
    const Duration taken = std::min(wanted, left_);
    left_ -= taken;
    return taken;
  }

  // A thread is preempted where it runs.
  void write_work(std::string_view state, Duration time, Duration with_stacks, Duration running) {
    const Duration placed = Apportionment{time, running}.take(with_stacks);
    Apportionment parts{placed, sum_of(account_.work, &WallAccount::Work::cpu)};
    for (const auto& [stack, work] : account_.work) add(*stack, state, parts.take(work.cpu));
    add({.root = StackRoot::kUnsampled}, state, time - placed);
  }

  void write_sleeps(const std::set<const Sleep*>& blocked) {
    using Site = WallAccount::Site;
    const auto share_out = [&](Duration Site::* field, int most_scale) {
      const Duration sum = sum_of(account_.sites, field);
      return Apportionment{take(sum * most_scale), sum};
    };
    Apportionment woken = share_out(&Site::woken, 1);
    Apportionment certain = share_out(&Site::certain, 1);
    Apportionment sampled = share_out(&Site::sampled, kMostScale);
    for (const auto& [sleep, site] : account_.sites) {
      const std::string_view state = blocked.contains(sleep)                   ? wall::kBlocked
                                     : sleep->verdict == Sleep::Verdict::kIdle ? wall::kIdle
                                                                               : wall::kSleeping;
      Duration unbroken = certain.take(site.certain);
      if (marks_still_ && state != wall::kIdle && unbroken > 0ns) {
        add(sleep->stack, state, std::exchange(unbroken, 0ns), sleep);
        samples_.back().labels.push_back({std::string{wall::kStillLabel}, "yes"});
      }
      add(sleep->stack, state, unbroken + sampled.take(site.sampled), sleep);
      add(sleep->stack, wall::kRunnable, woken.take(site.woken), sleep);
    }
  }

  void add(const Stack& stack, std::string_view state, Duration time,
           const Sleep* sleep = nullptr) {
    if (time <= 0ns) return;
    const bool is_busy = state != wall::kSleeping && state != wall::kIdle;
    std::vector<Label> labels{{"state", std::string{state}}};
    if (sleep != nullptr) {
      labels.insert(labels.end(), {{"kind", std::string{sleep->kind}}, {"wait", sleep->syscall}});
    }
    samples_.push_back(
        {account_.label, stack, {time.count(), is_busy ? time.count() : 0}, std::move(labels)});
  }

  const WallAccount& account_;
  bool marks_still_;
  std::vector<RawSample>& samples_;
  Duration left_{};  // of its life
};

}  // namespace

void WallLedger::fold(const Event& event) {
  if (const auto* sample = event.as<CpuSample>()) add(*sample);
  const auto* times = event.as<WallTimes>();
  if (times == nullptr) return;
  if (!start_) start_ = event.time - times->length;
  end_ = event.time;
  for (const WallTimes::Thread& thread : times->threads) {
    WallAccount* account = account_of(times->process.pid, thread.tid);
    if (account == nullptr) continue;
    account->label = {times->process, thread.tid, thread.name};
    add(thread, *account);
  }
}

void WallLedger::add(const CpuSample& sample) {
  const ThreadLabel& thread = sample.thread;
  WallAccount* account = thread.tid != 0 ? account_of(thread.process.pid, thread.tid) : nullptr;
  if (account == nullptr) return;
  if (account->life == 0ns) account->label = thread;
  const auto [entry, is_new] =
      account->work.try_emplace(&*stacks_.insert(kept_part(sample.stack)).first);
  entries_ += is_new ? 1 : 0;
  entry->second.cpu += sample.cpu;
  ++entry->second.samples;
}

void WallLedger::add(const WallTimes::Thread& times, WallAccount& account) {
  const bool has_moved = times.has_run;
  const Duration length = std::min(times.length, this->length() - account.life);
  account.life += length;
  account.running += times.running;
  account.preempted += times.preempted;
  (account.site != nullptr ? account.site->woken : account.preempted) += times.woken;

  // A thread that has been woken looks unmoved until it gets a CPU.
  if (has_moved) {
    const Duration counted = times.running + times.preempted + times.woken;
    const Duration unmoved = std::exchange(account.unmoved, 0ns);
    if (account.sleep && account.site != nullptr) {
      account.site->certain -= std::clamp(counted - length, 0ns, unmoved);
      ++account.site->wakeups;
    } else {
      account.preempted += std::max(unmoved - counted, 0ns);
    }
  }
  if (times.sleep != account.sleep) {
    account.sleep = times.sleep;
    account.unmoved = 0ns;
    if (times.sleep) account.site = &site_of(*times.sleep, account);
  }
  if (!has_moved) account.unmoved += length;
  if (!times.sleep || account.site == nullptr) return;
  WallAccount::Site& site = *account.site;
  (has_moved ? site.sampled : site.certain) += length;
  site.sightings += has_moved ? 1 : 0;
  site.last_seen = end_;
}

WallAccount* WallLedger::account_of(pid_t pid, pid_t tid) {
  if (accounts_.size() < kMaxThreads || accounts_.contains({pid, tid}))
    return &accounts_[{pid, tid}];
  ++lost_;
  return nullptr;
}

WallAccount::Site& WallLedger::site_of(const Sleep& sleep, WallAccount& account) {
  Sleep kept = sleep;
  kept.stack = kept_part(sleep.stack);
  const auto [entry, is_new] = account.sites.try_emplace(&*sleeps_.insert(std::move(kept)).first,
                                                         WallAccount::Site{.first_seen = end_});
  entries_ += is_new ? 1 : 0;
  return entry->second;
}

Stack program_part_of(Stack stack) {
  stack.frames.erase_if([](const Frame& frame) {
    return frame.module->kind == Module::Kind::kKernel || frame.is_in_probe();
  });
  return stack;
}

Stack WallLedger::kept_part(const Stack& stack) {
  Stack kept = program_part_of(stack);
  if (entries_ < kMaxEntries || stacks_.contains(kept)) return kept;
  const auto same = sleeps_.lower_bound({kept});
  if (same != sleeps_.end() && same->stack == kept) return kept;
  ++lost_;
  return {.root = StackRoot::kLost};
}

std::vector<RawSample> WallLedger::samples(bool samples_cover_kernel, bool marks_still) const {
  const std::set<const Sleep*> blocked = blocked_sleeps(accounts_);
  std::vector<RawSample> samples;
  for (const auto& [ids, account] : accounts_) {
    Statement{account, marks_still, samples}.write(blocked, samples_cover_kernel);
  }
  return samples;
}

}  // namespace profpack
