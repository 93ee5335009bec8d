// What a program sees is the same with the probe as without it.
#include "comparison.h"
#include "repeats.h"

namespace profpack::test {
namespace {

const Arguments kAllocators{"", "libjemalloc.so.2", "libtcmalloc.so.4"};

void check_on_each_allocator(const std::string& scene) {
  for (const std::string& allocator : kAllocators) check_unchanged({scene}, {.behind = allocator});
}

struct Variable {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  Variable(const char* variable, const char* value) : name(variable) { setenv(name, value, 1); }
  ~Variable() { unsetenv(name); }
  // NOLINTEND(concurrency-mt-unsafe)
  const char* name;
};

}  // namespace

TEST_SUITE_BEGIN("harmless");

TEST_CASE("each way to set or ask for a signal's action gives the same answers") {
  check_unchanged({each_of({"dispositions", "masks_of_handlers", "resets_every_signal"})});
}

TEST_CASE("a bad pointer to a signal's action gives EFAULT, as from the kernel") {
  check_unchanged({"bad_action_pointers"});
}

TEST_CASE("a program that takes SIGURG, in any way, gets only its own") {
  check_unchanged({"takes_the_signal"});
}

TEST_CASE("a signal that is left at its default does what it would, and urgent data nothing") {
  check_unchanged({each_of({"gets_every_signal", "gets_urgent_data"})});
}

TEST_CASE("a child that asks to be traced shows its parent no tick") {
  check_unchanged({"traces_its_child"});
}

TEST_CASE("the timers go on once libc has started a thread of its own") {
  check_unchanged({"has_libc_start_a_thread"});
}

TEST_CASE("a sleep that the kernel would have resumed unnoticed is not failed by a tick") {
  const Result result = run(probed({"is_woken_for_nothing", std::to_string(repeats(5, 50))}));
  CHECK_MESSAGE(result.status == 0, result.err);
}

TEST_CASE("all threads follow a change of group, and are sampled afterwards") {
  check_unchanged({"changes_its_group"});
}

TEST_CASE("handlers run where they would, and a program's alternate stack is its own") {
  check_unchanged({each_of({"own_alternate_stack", "deep_handler", "recovers_from_overflow",
                            "handlers_keep_registers", "suspends_for_a_collector",
                            "two_signals_at_once", "preempts_a_fiber"})});
}

TEST_CASE("a thread that waits for signals gets none of the probe's") {
  check_unchanged({"waits_for_signals"});
}

TEST_CASE("a wait that unblocks signals is not cut short by a pending sample") {
  check_unchanged({"unblocks_while_waiting"});
}

TEST_CASE("samples keep errno and the floating-point state") { check_unchanged({"keeps_errno"}); }

TEST_CASE("a handler on a minimal alternate stack is not overrun") {
  check_unchanged({"small_alternate_stack"});
}

TEST_CASE("timers do not make a long fork start again") {
  check_unchanged({"forks_a_large_process"});
}

TEST_CASE("an exec under timers passes on no signal, mask, timer or action") {
  check_unchanged({"execs_itself", std::to_string(repeats(20, 400))});
}

TEST_CASE("allocation gives the same results, errors and handlers on each allocator") {
  check_on_each_allocator(each_of({"allocation_results", "new_handlers", "optional_functions"}));
}

TEST_CASE("glibc's debugging allocator is not bypassed") {
  const Variable checks{"MALLOC_CHECK_", "3"};
  check_unchanged({"allocation_results"}, {.behind = "libc_malloc_debug.so.0"});
}

TEST_CASE("glibc is not asked about a block of the program's own allocator") {
  check_unchanged({"grows_an_array"}, {.program = "scenes-own-malloc"});
}

TEST_CASE("a constructor may allocate, look up symbols and start threads, before or after") {
  const std::string library = target(each_of({"early-library.so", "earliest-library.so"}));
  check_unchanged({"uses_early_blocks"}, {.ahead = library});
  check_unchanged({"uses_early_blocks"}, {.behind = library});
}

TEST_CASE("an allocator may lock and look up symbols in its first call, in any link order") {
  const std::string allocator = target("locking-allocator.so");
  check_unchanged({"waits_for_the_allocator"}, {.ahead = allocator});
  check_unchanged({"waits_for_the_allocator"}, {.behind = allocator});
  check_unchanged({"mutual_exclusion"}, {.program = "scenes-own-malloc"});
}

TEST_CASE("another interposer sees each of the program's calls, and none of the probe's") {
  check_unchanged({"counts_inner_calls"}, {.behind = target("interposer.so")});
}

TEST_CASE("two copies of the probe are as harmless as one") {
  fs::copy_file(probe_library(), "copy.so");
  for (const std::string scene : {"mutexes", "allocation_results", "makes_children"}) {
    check_unchanged({scene}, {.behind = fs::absolute("copy.so")});
  }
}

TEST_CASE("exceptions, backtraces, the loader's list and unloading all go on under sampling") {
  // By libunwind, tcmalloc takes the loader's lock under its own, and deadlocks with no probe too.
  const Variable unwinder{"TCMALLOC_STACKTRACE_METHOD", "libgcc"};
  check_on_each_allocator("takes_loader_locks");
}

TEST_CASE("each lock and wait gives the same results, for every kind and wrong argument") {
  const std::string scene =
      each_of({"mutexes", "rwlocks", "conditions", "semaphores_and_futexes", "barriers_and_once",
               "c11_threads", "mutual_exclusion", "frees_locks_at_once"});
  check_unchanged({scene});
  check_unchanged({scene}, {.rates = "heap=0,block=0,mutex=0"});
}

TEST_CASE("callers of the old condition variables keep them") {
  check_unchanged({"old_conditions", each_of({"old-conditions.so", "unversioned-conditions.so"})});
}

TEST_CASE("cancellation and exits unwind through each wait, and no cancellation point is added") {
  check_unchanged({each_of({"cancels_waits", "cancellation_points"})});
}

TEST_CASE("threads get the same keys, errors and smallest stack, and may outlive main") {
  check_unchanged({"creates_threads"});
}

TEST_CASE("a fiber between guard pages may allocate and be sampled") {
  check_on_each_allocator("fibers");
}

TEST_CASE("children start and end, however they are made") {
  check_on_each_allocator("makes_children");
  for (const std::string scene :
       {"keeps_timers_after_children", "forks_in_a_handler", "forks_in_a_handler_while_waiting",
        "forks_without_a_wipe", "has_fork_handlers"}) {
    check_unchanged({scene});
  }
}

TEST_CASE("a program may close every descriptor and reuse the numbers") {
  // tcmalloc's usual unwinder hangs by itself in a program that reuses its descriptors.
  const Variable unwinder{"TCMALLOC_STACKTRACE_METHOD", "libgcc"};
  check_on_each_allocator("reuses_descriptors");
  check_unchanged({"closes_standard_input"});
}

TEST_CASE("a tight limit on descriptors, address space or file size is all the program's") {
  check_unchanged({"uses_every_descriptor"}, {.confinement = {.limits = {{RLIMIT_NOFILE, 16}}}});
  check_unchanged({"fills_its_address_space"});
  check_unchanged({"forbids_files"});
}

TEST_CASE("a program runs on when any of the probe's first system calls is refused") {
  for (const int call : {SYS_memfd_create, SYS_madvise, SYS_ftruncate, SYS_mremap, SYS_prlimit64}) {
    CAPTURE(call);
    check_unchanged({"forbids_files"}, {.confinement = {.refused_syscalls = {call}}});
  }
}

TEST_CASE("a seccomp filter never has cause to kill for the probe") {
  const std::string scene =
      each_of({"allows_only_its_own_calls", "strict_sandbox", "confines_running_threads",
               "confines_a_vfork_child", "execs_in_a_sandbox", "execs_in_a_sandbox_with_a_title",
               "asks_about_seccomp"});
  check_unchanged({scene});
  if (scene == "strict_sandbox") check_unchanged({scene}, {.rates = "heap=1000"});
}

TEST_SUITE_END();

}  // namespace profpack::test
