#include "collectors/threads/view_reader.h"

#include <algorithm>

#include "collectors/linux/rights.h"
#include "collectors/threads/futex_locks.h"

namespace profpack {
namespace {

using Method = DumpedThread::Method;

constexpr std::uint64_t kMaxStackBytes = 1 << 20;

std::string state_name(char state) {
  switch (state) {
    case 'R': return "running";
    case 'S': return "sleeping";
    case 'D': return "uninterruptible";
    case 'T': return "stopped";
    case 't': return "traced";
    default: return {state};
  }
}

}  // namespace

Obstacle no_right_to_read_stacks() {
  return {"no permission to read the stacks of sleeping threads",
          Rights::own().remedy_to_trace() + "; with the probe, --signal-threads also dumps them"};
}

ViewReader::ViewReader(std::shared_ptr<const ProcessView> view, AddressSpace space,
                       StackWalker& walker, std::function<bool()> may_read)
    : view_(std::move(view)),
      space_(std::move(space)),
      walker_(walker),
      may_read_(std::move(may_read)) {}

bool ViewReader::refresh(Duration max_age) {
  if (memory_ && Clock::now() - refreshed_at_ < max_age) return true;
  // Open first and check afterwards: the handle cannot follow an exec that comes after the check.
  memory_ = view_->open_memory(ProcessView::Access::kRead);
  mappings_ = view_->mappings();
  space_ = AddressSpace{space_.catalog(), space_.origin(), mappings_};
  refreshed_at_ = Clock::now();
  if (!may_read_ || may_read_()) return true;
  memory_ = nullptr;
  return false;
}

void ViewReader::rest() {
  if (!memory_ || memory_->may_stay_open()) return;
  memory_ = nullptr;
  is_resting_ = true;
}

void ViewReader::reopen_after_rest() {
  if (std::exchange(is_resting_, false)) refresh(Duration::max());
}

LockHolder ViewReader::holder_of(const Wait& wait) {
  reopen_after_rest();
  return memory_ ? inspector_.holder_of(wait, *memory_) : LockHolder{};
}

bool ViewReader::read_if_asleep(DumpedThread& thread) {
  const auto now = view_->thread(thread.label.tid);
  thread.state = now ? state_name(now->state) : "";
  if (!now) return true;
  thread.label.name = now->name;
  if (!now->registers && !now->is_forbidden) return false;

  reopen_after_rest();
  if (!now->registers || !memory_) {
    thread.why_no_stack = no_right_to_read_stacks();
    return true;
  }
  const auto stack = copy_stack(now->registers->sp(), kMaxStackBytes);
  // If the thread ran during the copy, the copy may mix two different stacks.
  if (view_->has_run_since(thread.label.tid, *now)) return false;
  // A 32-bit program numbers its system calls differently.
  const Module* code = space_.find(now->registers->pc());
  const bool is_32_bit = code != nullptr && code->image && code->image->is_32_bit();
  if (now->blocked)
    thread.wait = inspector_.describe(is_32_bit ? BlockedAt{} : *now->blocked, *memory_);
  thread.holder = holder_of(thread.wait);
  unwind_into(thread, Method::kProc, *now->registers, stack);
  thread.seen = *now;
  return true;
}

std::vector<DumpedThread> ViewReader::read_threads(const ProcessLabel& process) {
  return read_threads(process, view_->threads());
}

std::vector<DumpedThread> ViewReader::read_threads(const ProcessLabel& process,
                                                   std::span<const pid_t> tids) {
  std::vector<DumpedThread> threads;
  for (const pid_t tid : tids) {
    read_if_asleep(threads.emplace_back(DumpedThread{{process, tid}}));
    if (threads.back().state.empty()) threads.pop_back();
  }
  if (memory_) identify_futexes(threads, *view_, space_, {*memory_, mappings_});
  return threads;
}

void ViewReader::unwind_into(DumpedThread& thread, Method method,
                             const unwind::Registers& registers, const unwind::MemoryView& stack) {
  thread.stack = walker_.walk(space_, registers, stack);
  thread.method = method;
  if (method != Method::kProc) thread.state = state_name('R');
}

unwind::MemoryView ViewReader::copy_stack(std::uint64_t sp, std::uint64_t limit) {
  if (!memory_) return {sp, sp};
  const auto after = std::ranges::upper_bound(mappings_, sp, {}, &Mapping::start);
  if (after != mappings_.begin() && sp < after[-1].end) limit = std::min(limit, after[-1].end - sp);
  if (copy_.size() < limit) copy_.resize(limit);
  return {sp, sp + memory_->read(sp, std::span{copy_}.first(limit)), copy_.data()};
}

}  // namespace profpack
