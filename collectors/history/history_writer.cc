#include "collectors/history/history_writer.h"

#include <algorithm>
#include <ranges>
#include <thread>

#include "collectors/linux/thread_stop.h"
#include "collectors/model/wall.h"
#include "collectors/threads/view_reader.h"

namespace profpack {
namespace {

constexpr Duration kLastPollPatience = 500ms;
constexpr Duration kSampleDelay = 500ms;  // for which CPU samples may lie in their ring
constexpr Duration kLongestOpen = 10s;    // while a source is stuck
constexpr Duration kLeastUnsampled = 50ms;

std::int64_t second_of(Clock::time_point time) { return time.time_since_epoch() / 1s; }
Clock::time_point start_of(std::int64_t second) { return Clock::time_point{second * 1s}; }

// Sources poll at each whole second, and are a moment late for it.
Clock::time_point snapped(Clock::time_point time) {
  const auto whole = start_of(second_of(time));
  return time - whole < 20ms ? whole : time;
}

// The time that one poll tells of.
class Interval {
 public:
  Interval(Clock::time_point from, Clock::time_point to) : from_(snapped(from)), to_(snapped(to)) {
    if (from_ >= to_) from_ = (to_ = to) - 1ns;
  }

  [[nodiscard]] std::int64_t first_second() const { return second_of(from_); }
  [[nodiscard]] std::int64_t last_second() const { return second_of(to_ - 1ns); }

  // The part of `amount` that falls in a second, if it was spread evenly.
  [[nodiscard]] Duration part_in(std::int64_t second, Duration amount) const {
    const Duration overlap =
        std::min(to_, start_of(second + 1)) - std::max(from_, start_of(second));
    const double share = std::chrono::duration<double>{std::max(overlap, 0ns)} / (to_ - from_);
    return std::chrono::round<Duration>(amount * share);
  }

 private:
  Clock::time_point from_;
  Clock::time_point to_;
};

// The ledger takes its length from the events, which therefore begin at the second's start.
void enter(WallLedger& ledger, std::int64_t second, Clock::time_point time, WallTimes times) {
  times.length = time - start_of(second);
  ledger.fold({std::move(times), time});
}

RawSample work_of(ThreadLabel thread, Stack stack, Duration cpu) {
  return {std::move(thread),
          std::move(stack),
          {cpu.count(), cpu.count()},
          {{"state", std::string{wall::kRunning}}}};
}

Audience audience_of(const Process& process, bool is_public) {
  const auto has = process.credentials();
  if (!has || !has->has_one_user || !has->is_dumpable) return {is_public};
  return {is_public, has->user, has->capabilities};
}

// Sets the kernel's count against the threads' sum, and gives what is missing beyond chance. The
// two are read apart, so a surplus is carried on to the seconds that follow.
Duration take_unsampled(Duration counted, Duration shown, Duration& owed) {
  // The count leaps when a child that was never a member is reaped.
  if (counted > 2s * std::thread::hardware_concurrency()) return 0ns;
  owed += counted - shown;
  if (owed > std::max(kLeastUnsampled, counted / 10)) return std::exchange(owed, 0ns);
  owed = owed > 0ns ? owed / 2 : owed * 9 / 10;
  return 0ns;
}

// A sampler of user time misses at most about one period of it, so a larger rest is the kernel's.
void name_kernel_time(std::vector<RawSample>& samples, Duration period) {
  for (RawSample& sample : samples) {
    if (sample.stack.root == StackRoot::kUnsampled && cpu_in(sample) >= 3 * period) {
      sample.stack.root = StackRoot::kKernel;
    }
  }
}

std::shared_ptr<const Process> root_of(Session& session) {
  const Member& root = session.tree().root();
  return root.process() ? root.process() : Process::gone(root.pid());
}

}  // namespace

HistoryWriter::Tap::Tap(HistoryWriter& writer, Wants wanted)
    : wants(std::move(wanted)),
      events(writer.session_->feed(), std::bind_front(&HistoryWriter::fold, &writer),
             writer.end_.get_token()) {
  wants.is_patient = true;
}

void HistoryWriter::Tap::open(bool awaits_start) try {
  if (awaits_start) {
    events.start(wants);
  } else {
    events.add(wants);
  }
} catch (const Unavailable& error) {
  refusal = error.obstacle();
}

std::optional<Obstacle> HistoryWriter::Tap::failure() const try {
  events.check();
  return refusal;
} catch (const Unavailable& error) {
  return error.obstacle();
} catch (const std::exception& error) {
  return Obstacle{error.what(), "it is tried again by itself"};
}

HistoryWriter::HistoryWriter(std::shared_ptr<Session> session, std::shared_ptr<History> history,
                             const CpuSettings& cpu, ProcessFilter is_public)
    : session_(std::move(session)),
      history_(std::move(history)),
      is_public_(std::move(is_public)),
      delays_(*root_of(*session_)),
      period_(cpu.period()) {
  const auto never = std::make_shared<ThreadStopper>(false);
  // Only a command that is held before its exec has to wait for the sources.
  const WallSettings wall{.starts_at_exec = cpu.starts_at_exec, .is_in_background = true};
  for (const Wants& wants : {cpu_samples(session_, never, cpu), wall_times(session_, never, wall),
                             tree_usage(session_)}) {
    taps_.emplace_back(*this, wants).open(cpu.starts_at_exec);
  }
  check_sources();
  try {
    resident_.emplace(session_, history_->resident(), ResidentWatch::Span::kAllDay,
                      cpu.starts_at_exec, end_.get_token());
  } catch (const Unavailable& error) {
    why_no_resident_ = error.obstacle();
  }
}

void HistoryWriter::fold(const Event& event) {
  const auto* usage = event.as<TreeUsage>();
  if (usage != nullptr && usage->processes.empty()) return;
  std::optional<Reading> reading;
  if (usage != nullptr) reading = take_reading(*usage, event.time);

  const std::scoped_lock lock{mutex_};
  covered_until_ = snapped(Clock::now());
  if (const auto* sample = event.as<CpuSample>()) add(*sample, event);
  if (const auto* times = event.as<WallTimes>()) add(*times, event.time);
  if (usage == nullptr || !reading) return;
  add(*usage, std::move(*reading));
  const auto told_until = std::max(polled_until_, event.time - kLongestOpen);
  close_steps(second_of(std::min(told_until, event.time - kSampleDelay)));
}

void HistoryWriter::add(const CpuSample& sample, const Event& event) {
  if (event.time < start_) return;
  OpenStep& step = open_[std::max(second_of(event.time), first_open_)];
  step.has_losses |= sample.stack.root == StackRoot::kLost;
  if (sample.thread.tid == 0) return;
  step.ledger.fold(event);
  step.samples.push_back(sample);
}

void HistoryWriter::add(const WallTimes& times, Clock::time_point time) {
  // A poll tells of one process after another, and is surely over only once the next has begun.
  if (time != last_poll_) polled_until_ = std::exchange(last_poll_, time);
  std::map<std::int64_t, WallTimes> parts;
  for (const WallTimes::Thread& thread : times.threads) {
    const Interval interval{time - thread.length, time};
    for (auto second = std::max({interval.first_second(), first_open_, second_of(start_)});
         second <= interval.last_second(); ++second) {
      WallTimes::Thread& part = parts[second].threads.emplace_back(thread);
      for (Duration* each : {&part.length, &part.running, &part.preempted, &part.woken}) {
        *each = interval.part_in(second, *each);
      }
    }
  }
  for (auto& [second, part] : parts) {
    OpenStep& step = open_[second];
    step.is_readable &= times.is_readable;
    for (const WallTimes::Thread& thread : part.threads) step.polled_at[thread.tid] = time;
    part.process = times.process;
    enter(step.ledger, second, time, std::move(part));
  }
}

HistoryWriter::Reading HistoryWriter::take_reading(const TreeUsage& usage,
                                                   Clock::time_point time) const {
  Reading reading{time, usage.cpu, delays_.read()};
  for (const auto& [member, process] : session_->tree().live_members()) {
    reading.audiences[member->pid()] = audience_of(*process, !is_public_ || is_public_(*process));
  }
  return reading;
}

// A process counts for a caller only if they could ask about it both before and after.
void HistoryWriter::add(const TreeUsage& usage, Reading now) {
  history_->note_audiences(now.audiences);
  now.levels.resident_bytes = history_->resident_bytes_in(usage);
  for (const TreeUsage::Process& process : usage.processes) {
    now.levels.threads += process.threads;
    now.levels.descriptors += process.descriptors;
  }
  const Reading before = last_reading_.value_or(now);
  if (now.levels.resident_bytes == 0) now.levels = before.levels;  // it is exiting
  const Interval interval{before.time, now.time};
  const Audience unknown{.is_public = !is_public_};
  for (auto second = std::max(interval.first_second(), first_open_);
       second <= interval.last_second(); ++second) {
    OpenStep& step = open_[second];
    step.counted_cpu += interval.part_in(second, std::max(now.cpu - before.cpu, 0ns));
    // On a busy host a poll comes late, and a second may have none.
    const auto end = start_of(second + 1);
    Readings readings{.levels = end - before.time < now.time - end ? before.levels : now.levels};
    for (std::size_t index = 0; index < now.delays.size(); ++index) {
      const auto &was = before.delays.at(index), &is = now.delays.at(index);
      if (was && is)
        readings.delays.at(index) = interval.part_in(second, std::max(*is - *was, 0ns));
    }
    step.readings.append(readings);
    for (auto& [pid, audience] : step.audiences) {
      if (!now.audiences.contains(pid)) audience = audience.and_also(unknown);
    }
    for (const auto& [pid, audience] : now.audiences) {
      const auto earlier = before.audiences.find(pid);
      Audience& so_far = step.audiences.try_emplace(pid, audience).first->second;
      so_far = so_far.and_also(audience).and_also(
          earlier != before.audiences.end() ? earlier->second : unknown);
    }
  }
  last_reading_ = std::move(now);
}

void HistoryWriter::close_steps(std::int64_t before) {
  note_refusals();
  for (; !open_.empty() && open_.begin()->first < before; open_.erase(open_.begin())) {
    history_->add(settle(open_.begin()->first, open_.begin()->second, owed_cpu_));
    first_open_ = open_.begin()->first + 1;
  }
}

// What a thread did between its last poll and its end is known only from its samples.
void HistoryWriter::add_last_work(std::int64_t second, const OpenStep& step,
                                  std::vector<RawSample>& samples) {
  const auto end = std::min(start_of(second + 1), Clock::now() - 10ms);
  std::map<pid_t, Duration> unpolled;
  for (const CpuSample& sample : step.samples) {
    const auto polled = step.polled_at.find(sample.thread.tid);
    if (polled != step.polled_at.end() && polled->second < end)
      unpolled[polled->first] += sample.cpu;
  }
  for (const RawSample& sample : samples) {
    if (unpolled.contains(sample.owner.tid)) unpolled[sample.owner.tid] -= cpu_in(sample);
  }
  for (const CpuSample& sample : step.samples | std::views::reverse) {
    Duration& left = unpolled[sample.thread.tid];
    const Duration cpu = std::min(left, sample.cpu);
    if (cpu <= 0ns) continue;
    samples.push_back(work_of(sample.thread, program_part_of(sample.stack), cpu));
    left -= cpu;
  }
}

RawStep HistoryWriter::settle(std::int64_t second, const OpenStep& step, Duration& owed) const {
  RawStep raw{second,
              step.readings,
              step.ledger.samples(samples_cover_kernel_, true),
              step.audiences,
              {.is_public = !is_public_},
              gaps_};
  raw.readings.length = std::max(
      0ns, std::min(covered_until_, start_of(second + 1)) - std::max(start_, start_of(second)));
  if (!step.is_readable) raw.gaps.push_back(no_right_to_read_stacks());

  add_last_work(second, step, raw.samples);
  if (!samples_cover_kernel_ && raw.gaps.empty() && !step.has_losses) {
    name_kernel_time(raw.samples, period_);
  }
  std::erase_if(raw.samples, [&](const RawSample& each) { return refused_.contains(each.pid()); });
  Duration shown{};
  for (const RawSample& sample : raw.samples) shown += cpu_in(sample);
  // All of a refused child's CPU time enters the count at once, when it is reaped.
  const Duration rest = refused_.empty() ? take_unsampled(step.counted_cpu, shown, owed) : 0ns;
  if (rest > 0ns) raw.samples.push_back(work_of({}, {.root = StackRoot::kUnsampled}, rest));

  Audience& of_root =
      raw.audiences.try_emplace(session_->tree().root().pid(), raw.of_others).first->second;
  of_root.is_public = true;
  Audience of_all = of_root;
  for (const auto& [pid, audience] : raw.audiences) of_all = of_all.and_also(audience);
  raw.audiences[0] = of_all;
  return raw;
}

// The tree forgets a refused process soon after its end, when its samples may still be here.
void HistoryWriter::note_refusals() {
  const auto now = Clock::now();
  for (const pid_t pid : session_->tree().refused()) refused_[pid] = now;
  std::erase_if(refused_, [&](const auto& each) { return now - each.second > 2 * kLongestOpen; });
}

bool HistoryWriter::check_sources() {
  std::vector<Obstacle> gaps;
  for (Tap& tap : taps_) {
    if (const auto failure = tap.failure()) gaps.push_back(*failure);
  }
  const Coverage coverage = taps_.front().events.coverage_so_far();
  if (!coverage.has_stacks && coverage.why_not_perf) {
    gaps.push_back({"running time has no stacks: " + coverage.why_not_perf->reason,
                    coverage.why_not_perf->remedy});
  }
  const bool all_work = gaps.empty();
  if (!coverage.blind_spots.empty()) gaps.push_back(coverage.blind_spots.front());
  const std::scoped_lock lock{mutex_};
  note_refusals();
  samples_cover_kernel_ = coverage.sees_kernel_time;
  gaps_ = std::move(gaps);
  return all_work;
}

RawProfile HistoryWriter::read(Past what, const HistoryFilter& may_see) {
  const std::scoped_lock control{control_};
  if (what == Past::kResident && !resident_) throw Unavailable{why_no_resident_};
  // The pages come first, so that the polls tell who may see their processes.
  std::optional<RawProfile> resident;
  if (what == Past::kResident && resident_) resident = resident_->read();
  if (!end_.stop_requested()) {
    std::vector<Wants> sources;
    for (const Tap& tap : taps_) {
      if (!tap.failure()) sources.push_back(tap.wants);
    }
    session_->feed().poll_now(sources, kLastPollPatience);
    check_sources();
  }
  return resident ? history_->visible_part(std::move(*resident), may_see) : read_recent(may_see);
}

RawProfile HistoryWriter::read_recent(const HistoryFilter& may_see) {
  std::unique_lock lock{mutex_};
  std::vector<RawStep> open;
  open.reserve(open_.size());
  Duration owed = owed_cpu_;
  for (const auto& [second, step] : open_) open.push_back(settle(second, step, owed));
  History::Copy copy = history_->copy(open);
  lock.unlock();  // or the sampler's rings would overflow meanwhile
  return std::move(copy).profile(may_see);
}

void HistoryWriter::finish() {
  const std::scoped_lock control{control_};
  end_.request_stop();
  for (Tap& tap : taps_) {
    std::ignore = tap.events.drains_within(kLastPollPatience);
    tap.events.cancel();
  }
  if (resident_) resident_->finish();
  const std::scoped_lock lock{mutex_};
  close_steps(INT64_MAX);
}

}  // namespace profpack
