#include "collectors/in_target/probe/crash_handler.h"

#include <utility>

#include "collectors/in_target/libc/libc.h"
#include "collectors/in_target/probe/crash_record.h"
#include "collectors/in_target/probe/crash_watchers.h"
#include "collectors/in_target/probe/side_stack.h"
#include "collectors/unwind/processor_fault.h"

namespace profpack::probe {

// What the kernel gave the handler.
struct Delivery {
  const siginfo_t& info;
  const ucontext_t& context;
  bool is_first;  // of the threads that crash
};

namespace {

constexpr std::array kSignals{SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGSYS};

// A child inherits these, as it does the actions.
constinit bool is_on = false;
constinit std::array<KernelAction, SIGSYS + 1> defaults{};

void on_crash(int signal, siginfo_t* info, void* raw_context);

bool is_own(const void* handler) { return handler == reinterpret_cast<void*>(&on_crash); }

KernelAction exchange_action(const Permit& permit, int signal, const KernelAction* action) {
  KernelAction previous{};
  permit.call(SYS_rt_sigaction, signal, action, &previous, sizeof previous.mask);
  return previous;
}

std::uint64_t bit_of(int signal) { return std::uint64_t{1} << (signal - 1); }

// The kernel logs a crash only when an instruction faults with no handler. So the instruction is
// run again wherever nothing can have cured its fault meanwhile.
bool is_sure_to_recur(const siginfo_t& info, const ucontext_t& context) {
  constexpr std::uint64_t kNeverMapped = 4096;
  const bool is_page_fault =
      info.si_signo == SIGSEGV && (info.si_code == SEGV_MAPERR || info.si_code == SEGV_ACCERR);
  if (!is_at_fault(context)) return false;
  if (is_page_fault && address_of(info.si_addr) < kNeverMapped) return true;
  return libc::is_single_threaded() &&
         (is_page_fault || (info.si_signo == SIGILL && info.si_code > 0));
}

// The first process of a pid namespace dies only of a signal that an instruction causes.
bool is_init() { return system_call(SYS_getpid) == 1; }

// The process ends as the handler returns.
void prepare_to_die(const siginfo_t& info, ucontext_t& context) {
  const int signal = info.si_signo;
  constexpr KernelAction kDefault{};
  exchange_action(Permit{}, signal, &kDefault);
  context.uc_sigmask.__val[0] &= ~bit_of(signal);  // it may be the mask from before a sigsuspend
  if (is_init()) {
    step_back_to_trap(context, info);
  } else if (!is_sure_to_recur(info, context)) {
    system_call(SYS_rt_tgsigqueueinfo, system_call(SYS_getpid), own_tid(), signal, &info);
  }
}

// Many a handler restores the default action, raises its signal and returns. The signal then finds
// the thread back at the fault, which is the one to record.
siginfo_t original_of(const Delivery& delivery) {
  siginfo_t info = delivery.info;
  if (info.si_code > 0 || info.si_pid != system_call(SYS_getpid)) return info;
  const auto fault = unwind::fresh_fault(delivery.context.uc_mcontext, info.si_signo);
  if (fault && fault->signal == info.si_signo) {
    info.si_code = fault->code;
    info.si_addr = reinterpret_cast<void*>(fault->address);
  }
  return info;
}

// The walk reads the loader's lists, which lie in a heap that may be corrupt. A fault in it comes
// back to the handler, if that has room to nest, and costs only the stack.
void record(const RegionGuard& guard, const Delivery& delivery, const unwind::Registers& at) {
  region::HaltedThread* thread = record_crash(guard, original_of(delivery), at, delivery.is_first);
  if (thread == nullptr) return;
  const bool may_nest = this_thread.side_stack != 0 &&
                        range_of(this_thread.side_stack).contains(address_of(&delivery.context)) &&
                        is_own(exchange_action(Permit{}, SIGSEGV, nullptr).handler);
  const std::uint64_t faults = may_nest ? bit_of(SIGSEGV) : 0;
  store(this_thread.walking_for, &delivery);
  system_call(SYS_rt_sigprocmask, SIG_UNBLOCK, &faults, nullptr, sizeof faults);
  record_stack(guard, at, *thread);
  system_call(SYS_rt_sigprocmask, SIG_BLOCK, &faults, nullptr, sizeof faults);
  store(this_thread.walking_for, nullptr);
}

void await_end(const Delivery& delivery) {
  if (!delivery.is_first) return yield_to_crash();
  await_watchers();
  release_halted_threads();
}

void on_crash(int /*signal*/, siginfo_t* info, void* raw_context) {
  auto& context = *static_cast<ucontext_t*>(raw_context);
  const RegionGuard guard;
  if (const Delivery* outer = std::exchange(this_thread.walking_for, nullptr)) {
    // The outer handler is never resumed: this one returns to where that one would have.
    context.uc_mcontext = outer->context.uc_mcontext;
    context.uc_sigmask.__val[0] = outer->context.uc_sigmask.__val[0];
    await_end(*outer);
    return prepare_to_die(outer->info, context);
  }
  if (info->si_code <= 0 && is_init()) return;
  if (guard && !is_vfork_child(guard)) {
    const Delivery delivery{*info, context, begin_dying()};
    const unwind::Registers at = interrupted_registers(context);
    on_side_stack([&] {
      record(guard, delivery, at);
      await_end(delivery);
    });
  }
  prepare_to_die(*info, context);
}

}  // namespace

bool is_crash_signal(int signal) { return std::ranges::find(kSignals, signal) != kSignals.end(); }

bool catches_crashes() { return load(is_on); }

void start_catching_crashes() {
  if (!has_region() || !may_call(kCallsToDie)) return;
  store(is_on, true);
  for (const int signal : kSignals) catch_if_default(signal);
}

void stop_catching_crashes(const Permit& permit) {
  if (!std::atomic_ref{is_on}.exchange(false)) return;
  await_other_permits();  // one of them may be installing the handler
  for (const int signal : kSignals) {
    if (is_own(exchange_action(permit, signal, nullptr).handler)) {
      exchange_action(permit, signal, &defaults[signal]);
    }
  }
}

void catch_if_default(int signal) {
  if (!is_crash_signal(signal)) return;
  const Permit permit;
  if (!catches_crashes() || !permit.covers(kCallsToDie) || is_dying()) return;
  KernelAction action = exchange_action(permit, signal, nullptr);
  if (action.handler != nullptr || is_vfork_child(RegionGuard{})) return;
  defaults[signal] = action;
  action = own_action(on_crash);
  // Another thread may have set an action since.
  action = exchange_action(permit, signal, &action);
  if (action.handler != nullptr) exchange_action(permit, signal, &action);
}

const KernelAction* default_behind(int signal, const void* handler) {
  return is_own(handler) && is_crash_signal(signal) ? &defaults[signal] : nullptr;
}

}  // namespace profpack::probe
