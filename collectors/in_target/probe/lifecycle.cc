#include "collectors/in_target/probe/lifecycle.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "collectors/in_target/libc/libc.h"
#include "collectors/in_target/probe/arena.h"
#include "collectors/in_target/probe/backtrace.h"
#include "collectors/in_target/probe/cpu_timer.h"
#include "collectors/in_target/probe/crash_handler.h"
#include "collectors/in_target/probe/hook.h"
#include "collectors/in_target/probe/loaded_modules.h"
#include "collectors/in_target/probe/proc_files.h"
#include "collectors/in_target/probe/redirection.h"
#include "collectors/in_target/probe/sandbox.h"
#include "collectors/in_target/probe/side_stack.h"
#include "collectors/in_target/probe/signal_stack.h"
#include "collectors/in_target/probe/thread_tracker.h"
#include "collectors/region/region_handover.h"

namespace profpack::probe {
namespace {

constinit Settings settings{};
constinit bool is_wiped_by_fork = false;

// Never waits: if `profpack run` is gone or far behind, the region is simply not handed over.
void hand_over_region() {
  if (!may_call(set_of({SYS_socket, SYS_connect, SYS_sendmsg, SYS_close}))) return;
  const long sender =
      system_call(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (sender < 0) return;
  auto address = region::AgentAddress::of_inbox(settings.inbox);
  system_call(SYS_connect, sender, address.get(), address.size());
  iovec token{&settings.token, sizeof settings.token};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> attachment{};
  const msghdr message{nullptr, 0, &token, 1, attachment.data(), attachment.size()};
  auto* rights = reinterpret_cast<cmsghdr*>(attachment.data());
  *rights = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  const int fd = arena::descriptor();
  std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
  system_call(SYS_sendmsg, sender, &message, MSG_NOSIGNAL);
  system_call(SYS_close, sender);
}

void describe_process(region::Header& header) {
  const long pid = system_call(SYS_getpid);
  header.pid = static_cast<pid_t>(pid > 0 ? pid : status_number("NSpid:").value_or(0));
  if (system_call(SYS_prctl, PR_GET_NAME, header.name.data()) != 0) {
    read_first_line("/proc/self/comm", header.name);
  }
  // The clock of file timestamps, so that a later change to a module never seems earlier. In a new
  // child the system call is cheaper than the three page faults on the way through the vdso.
  timespec now{};
  header.start_unix_ns = system_call(SYS_clock_gettime, CLOCK_REALTIME_COARSE, &now) == 0
                             ? nanoseconds_in(now)
                             : coarse_unix_ns();
}

void open_region(const region::Rates& rates, const region::Rates& rates_when_on,
                 std::uint32_t flags, const std::optional<region::Injection>& lease = {}) {
  region::Header* header = arena::create();
  if (header == nullptr) return;
  header->version = region::kVersion;
  describe_process(*header);
  header->flags |= flags | (is_wiped_by_fork ? 0 : region::kUnwiped);
  header->cpu_samples.section_table = arena::allocate_from_reserve(sizeof(region::SectionTable));
  process.seccomp = arena::allocate_from_reserve(sizeof(region::SeccompSection));
  describe_filters(*header);
  header->control.rates = rates;
  header->control.lowest_rates = rates;
  header->control.rates_when_on = rates_when_on;
  if (lease) {
    header->injection = arena::allocate_from_reserve(sizeof *lease);
    process.injection = &arena::at<region::Injection>(header->injection);
    *process.injection = *lease;
    process.injection->lapse_unix_ns = std::max(lease->lapse_unix_ns, header->start_unix_ns);
  }
  store(header->magic, region::kMagic);

  // The thread's sampling starts afresh, with a seed of its own.
  this_thread.heap_countdown = this_thread.heap_after_countdown = this_thread.heap_rate = 0;
  this_thread.random = 0;
  this_thread.creator = 0;
  this_thread.tid = header->pid;
  store(process.header, header);
  // Yama forgets this at a fork, so each process says it for itself.
  if (settings.admits_any_ptracer) system_call(SYS_prctl, PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  if (settings.inbox != 0 && arena::descriptor() >= 0) hand_over_region();
  arena::close_descriptor_if_in_the_way();
}

void reopen_region(const region::Header& parent) {
  const region::Rates rates = parent.control.rates;
  const region::Rates rates_when_on = parent.control.rates_when_on;
  const std::uint32_t flags = parent.flags & ~(region::kNoFile | region::kDroppedEvents);
  std::optional<region::Injection> lease;
  if (parent.injection != 0) {
    const auto& inherited = arena::at<region::Injection>(parent.injection);
    lease = {.lapse_unix_ns = inherited.lapse_unix_ns,
             .stays = inherited.stays,
             .older_bytes = inherited.older_bytes};
  }
  arena::abandon();
  forget_starting_threads();
  open_region(rates, rates_when_on, flags, lease);
}

void restart_in_child() {
  this_thread.lock_owner = 0;
  store(process.stage, Stage::kLiving);  // if the wiped page were read first, it would fault twice
  // A filter may forbid MADV_WIPEONFORK, and qemu-user grants it and then wipes nothing.
  if (has_region()) std::memset(static_cast<void*>(&process), 0, sizeof process);
  const region::Header* parent = arena::latest_header();
  if (parent == nullptr || load(parent->magic) == 0) return;
  // A fork from a signal handler may return into a hook that is using the parent's region.
  if (this_thread.guard_depth != 0) return arena::replace_with_scratch();
  release_side_stacks_of_other_threads();
  on_side_stack([=] { reopen_region(*parent); });
  begin_thread_timers();
}

void prepare_process() {
  static constinit bool is_prepared = false;
  if (std::exchange(is_prepared, true)) return;
  is_wiped_by_fork = system_call(SYS_madvise, &process, sizeof process, MADV_WIPEONFORK) == 0;
  arena::learn_host();
  learn_main_path();
  learn_main_stack();
  start_watching_threads();
  if (libc::is_musl()) {
    call_libc<"pthread_atfork">(nullptr, nullptr, &restart_in_child);
  } else {
    call_libc<"__register_atfork">(nullptr, nullptr, &restart_in_child, nullptr);
  }
}

}  // namespace

// An injected probe has no timers, since its hooks have not seen the existing threads and handlers.
const char* attach(const region::Rates& rates, const region::Injection& lease) {
  if (has_region()) return nullptr;
  if (!is_behind_libc() || has_sanitizer() || arena::latest_header() != nullptr) {
    return "it has a probe already, which stands back";
  }
  allowed_calls = kAllCalls;  // under a filter, injection needs --inject=force
  note_program_handler();
  prepare_process();

  // Until there is a region the hooks only forward, so no block is sampled whose free is unseen.
  std::uint32_t flags = 0;
  if (!redirect_calls_to_hooks()) flags |= region::kPartlyRedirected;
  if (in_same_module(find_first_definition("malloc"), libc::first_module()->l_ld)) {
    flags |= region::kAllocatorBypassed;
  }
  open_region(rates, rates.or_else({}), flags, lease);
  this_thread.tid = own_tid();
  return has_region() ? nullptr : "it may not make the probe's shared memory";
}

void start_profiling(const Settings& given) {
  settings = given;
  learn_inherited_filters(settings);
  prepare_process();
  std::uint32_t flags = 0;
  if (is_malloc_defined_earlier) flags |= region::kAllocatorBypassed;
  redirect_libc_allocator();
  if (settings.wants_timers && turn_timers_on()) flags |= region::kHasTimers;
  if (may_call(kCallsToDie)) start_moving_signal_frames();
  if (settings.wants_engine) flags |= region::kEngineWanted;
  open_region(settings.rates, settings.rates.or_else({}), flags);
}

void before_main() {
  announce_inherited_filters();
  start_catching_crashes();
  begin_thread_timers();
}

}  // namespace profpack::probe
