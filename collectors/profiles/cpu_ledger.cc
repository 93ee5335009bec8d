#include "collectors/profiles/cpu_ledger.h"

#include <fcntl.h>

#include <algorithm>
#include <cmath>

namespace profpack {
namespace {

constexpr Duration kCountResolution = 20ms;  // /proc rounds user and system time to 10 ms each

Duration stolen_time() {
  return parse_stolen_time(read_file_at(AT_FDCWD, "/proc/stat").value_or(""));
}

}  // namespace

CpuLedger::CpuLedger(ProcessTree& tree, bool by_thread)
    : tree_(tree), by_thread_(by_thread), stolen_at_start_(stolen_time()) {
  read();
  is_open_ = true;
}

void CpuLedger::read() {
  auto members = tree_.live_members();
  // A zombie still has its count.
  if (tree_.root().has_ended()) {
    members.push_back({tree_.members().front(), tree_.root().process()});
  }

  // Parents come before their children, so one that is reaped meanwhile is never counted twice.
  Duration sum{};
  for (const auto& [member, process] : members) {
    const auto stat = process ? process->stat() : std::nullopt;
    if (!stat) continue;
    sum += stat->user_time + stat->system_time;
    if (tree_.has_children()) sum += stat->reaped_children_time;
    if (by_thread_) read_threads({process->pid(), stat->name}, *process, *stat);
  }
  for (const auto& zombie : tree_.unreaped()) {
    const TaskStat stat = zombie->stat().value_or(TaskStat{});
    sum += stat.user_time + stat.system_time + stat.reaped_children_time;
  }
  if (!is_open_) at_start_ = sum;
  total_ = std::max(total_, sum - at_start_);
}

void CpuLedger::read_threads(const ProcessLabel& label, const Process& process,
                             const TaskStat& stat) {
  note(processes_[label.pid], {label}, {stat.user_time + stat.system_time, stat.system_time});
  for (const pid_t tid : process.threads()) {
    if (const auto thread = process.thread_stat(tid)) {
      note(threads_[tid], {label, tid, thread->name},
           {thread->user_time + thread->system_time, thread->system_time});
    }
  }
}

void CpuLedger::note(Account& account, ThreadLabel label, Usage usage) const {
  account.label = std::move(label);
  account.last = usage;
  if (!is_open_) account.first = usage;
}

void CpuLedger::credit(const CpuSample& sample) {
  sampled_ += sample.cpu;
  if (!by_thread_) return;
  processes_[sample.thread.process.pid].sampled += sample.cpu;
  threads_[sample.thread.tid].sampled += sample.cpu;
}

// The samples and the kernel's ticks each split the time by chance. Where they differ by no more
// than that, all that has no sample was in the kernel.
Duration CpuLedger::Account::unseen_in_kernel(Duration period) const {
  constexpr int kFewSamples = 20;
  constexpr Duration kLongestTick = 10ms;
  const Duration missing = used() - sampled;
  if (missing <= in_kernel() || sampled < kFewSamples * period)
    return std::min(missing, in_kernel());
  const auto ns = [](Duration time) { return static_cast<double>(time.count()); };
  const double variance =
      ns(in_kernel()) * (1 - ns(in_kernel()) / ns(used())) * ns(period + kLongestTick);
  return ns(missing - in_kernel()) <= 4 * std::sqrt(variance) ? missing : in_kernel();
}

Duration CpuLedger::stolen_part(Duration sampled) const {
  const Duration excess = sampled - total_;
  if (excess <= total_ / 20 || excess <= kCountResolution) return {};
  const Duration part = std::min(excess, stolen_time() - stolen_at_start_);
  return part > kCountResolution ? part : Duration{};
}

std::vector<CpuSample> CpuLedger::shortfall(Duration period) const {
  std::vector<CpuSample> samples;
  Duration rest = total_ - sampled_;
  std::map<pid_t, Duration> explained;
  // Threads first; what then remains of a process is from threads that came and went unseen.
  for (const auto* accounts : {&threads_, &processes_}) {
    for (const auto& [id, account] : *accounts) {
      Duration& so_far = explained[account.label.process.pid];
      const Duration unseen =
          account.unseen_in_kernel(period) - (accounts == &processes_ ? so_far : 0ns);
      if (unseen < period) continue;
      samples.push_back({account.label, {.root = StackRoot::kKernel}, unseen});
      so_far += unseen;
      rest -= unseen;
    }
  }
  if (rest > total_ / 20 && rest > kCountResolution + 2 * period) {
    samples.push_back({{tree_.root().label()}, {.root = StackRoot::kUnsampled}, rest});
  }
  return samples;
}

}  // namespace profpack
