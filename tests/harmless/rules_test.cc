// What the probe may use and do. A change to any list here is a change to its design.
#include <fstream>
#include <iterator>
#include <regex>
#include <set>
#include <sstream>

#include "comparison.h"

namespace profpack::test {
namespace {

using Names = std::set<std::string>;

constexpr long kHookStackBytes = 256;

Names words_of(const std::string& text) {
  std::istringstream words{text};
  return {std::istream_iterator<std::string>{words}, {}};
}

// Those on the left that are not on the right, as text for a failed check to show.
std::string beyond(const Names& names, const Names& allowed) {
  std::string extra;
  for (const std::string& name : names) extra += allowed.contains(name) ? "" : name + " ";
  return extra;
}

Names matches(const std::string& text, const std::string& pattern) {
  const std::regex expression{pattern};
  Names found;
  for (std::sregex_iterator next{text.begin(), text.end(), expression}, end; next != end; ++next) {
    found.insert((*next)[1]);
  }
  return found;
}

// Every libc has these. None locks, allocates or makes a system call.
const Names kImportsOfHooks = words_of(R"(
  __errno_location __environ memchr memcmp memcpy memmove memset strlen sigfillset
  __stack_chk_fail __stack_chk_guard pthread_self __getauxval getpagesize)");
const Names kImportsAtStart = words_of("dl_iterate_phdr");
const Names kImportsOfEngine = words_of("fflush");
const Names kWeakImports = words_of(
    "__libc_single_threaded _dl_debug_addr _dl_find_object _r_debug getauxval "
    "__dls3 gnu_get_libc_version");

const Names kExports = words_of(R"(
  malloc calloc realloc reallocarray aligned_alloc memalign posix_memalign valloc pvalloc free
  free_sized free_aligned_sized mallocx rallocx xallocx dallocx sdallocx

  _Znwm _ZnwmRKSt9nothrow_t _ZnwmSt11align_val_t _ZnwmSt11align_val_tRKSt9nothrow_t
  _Znam _ZnamRKSt9nothrow_t _ZnamSt11align_val_t _ZnamSt11align_val_tRKSt9nothrow_t
  _ZdlPv _ZdlPvm _ZdlPvRKSt9nothrow_t _ZdlPvSt11align_val_t _ZdlPvmSt11align_val_t
  _ZdaPv _ZdaPvm _ZdaPvRKSt9nothrow_t _ZdaPvSt11align_val_t _ZdaPvmSt11align_val_t
  _ZdlPvSt11align_val_tRKSt9nothrow_t _ZdaPvSt11align_val_tRKSt9nothrow_t

  pthread_mutex_lock pthread_mutex_timedlock pthread_mutex_clocklock pthread_mutex_unlock
  pthread_rwlock_rdlock pthread_rwlock_timedrdlock pthread_rwlock_clockrdlock pthread_rwlock_unlock
  pthread_rwlock_wrlock pthread_rwlock_timedwrlock pthread_rwlock_clockwrlock
  pthread_cond_wait pthread_cond_timedwait pthread_cond_clockwait
  mtx_lock mtx_timedlock mtx_unlock cnd_wait cnd_timedwait
  sem_wait sem_timedwait sem_clockwait pthread_barrier_wait pthread_once
  pthread_create pthread_join pthread_timedjoin_np pthread_clockjoin_np thrd_create thrd_join

  sigaction __sigaction signal bsd_signal ssignal sysv_signal __sysv_signal sigset sigaltstack
  __longjmp_chk ptrace _exit _Exit

  aio_read aio_read64 aio_write aio_write64 getaddrinfo_a mq_notify timer_create

  pthread_cancel pthread_setcanceltype pthread_mutex_trylock pthread_rwlock_trywrlock mtx_trylock
  syscall prctl __libc_start_main unshare setns __asan_default_options
  profpack_probe_rates profpack_probe_attach)");

// Where the vDSO cannot tell the time, the clock is a system call. A timer's tick ends in one.
const Names kCallsOfHooks = words_of("clock_gettime rt_sigreturn");
const Names kCallsToGrow = words_of("clock_gettime rt_sigreturn prlimit64 mremap munmap madvise");
const Names kCallsOfAWholeLife = calls_of_the_probe();

// How often a program made each call, in the part of its trace between two things that it printed.
struct Trace {
  explicit Trace(const Arguments& command) {
    const Result result = run(Arguments{"strace", "-fqqn", "-o", "trace"} + command);
    REQUIRE_MESSAGE(result.status == 0, result.err);
    std::ifstream file{"trace"};
    const std::regex call{R"(^\d+ +\[ *(\d+)\] (\w+)\((1, "(\w+))?)"};
    std::string part;
    std::smatch found;
    for (std::string line; std::getline(file, line);) {
      if (!std::regex_search(line, found, call)) continue;
      if (found[2] == "write" && found[4].matched) part = found[4];
      ++counts[part][found[2]];
      ++counts["all"][found[2]];
      numbers[found[2]] = found[1];
    }
  }

  [[nodiscard]] Names added_to(Trace& other, const std::string& part) const {
    Names added;
    for (const auto& [name, count] : counts.at(part)) {
      if (count > other.counts[part][name]) added.insert(name);
    }
    return added;
  }

  std::map<std::string, std::map<std::string, int>> counts;
  std::map<std::string, std::string> numbers;
};

std::map<std::string, long> stack_depths(const Arguments& command) {
  const Result result = run(command);
  REQUIRE_MESSAGE(result.status == 0, result.err);
  std::istringstream lines{result.out};
  std::map<std::string, long> depths;
  long bytes = 0;
  for (std::string call; lines >> bytes && std::getline(lines, call);) depths[call] = bytes;
  return depths;
}

}  // namespace

TEST_SUITE_BEGIN("harmless");

TEST_CASE("the probe imports only what is listed, and binds it at once") {
  const std::string headers = run({"readelf", "-dW", probe_library()}).out;
  CHECK(std::regex_search(headers, std::regex{R"(FLAGS_1.* NOW NODELETE INITFIRST)"}));

  const std::string symbols = run({"nm", "-D", probe_library()}).out;
  Names allowed = kImportsOfHooks;
  allowed.insert(kImportsAtStart.begin(), kImportsAtStart.end());
  allowed.insert(kImportsOfEngine.begin(), kImportsOfEngine.end());
  const Names imports = matches(symbols, R"( U (\w+))");
  CHECK(imports.contains("pthread_self"));
  CHECK(beyond(imports, allowed) == "");
  CHECK(matches(symbols, R"( [vw] (\w+))") == kWeakImports);
}

TEST_CASE("the probe exports its hooks, and nothing else") {
  const Names exports =
      matches(run({"nm", "-D", "--defined-only", probe_library()}).out, R"( [^A] (\w+))");
  CHECK(beyond(exports, kExports) == "");
  CHECK(beyond(kExports, exports) == "");
}

TEST_CASE("hooks, samples, thread starts and forks allocate nothing") {
  check_unchanged({"counts_inner_calls"}, {.behind = target("locking-allocator.so")});
  // There, even what libc allocated on the probe's behalf would not pass through the hooks.
  check_unchanged({"counts_inner_calls"}, {.ahead = target("locking-allocator.so")});
}

TEST_CASE("allocation and wait hooks make no system call, except to grow the region") {
  Trace without{plain({"marks_its_calls"})};
  const Trace with{probed({"marks_its_calls"})};
  CHECK(beyond(with.added_to(without, "begin"), kCallsOfHooks) == "");
  CHECK(beyond(with.added_to(without, "grow"), kCallsToGrow) == "");
  CHECK(with.counts.at("grow").at("mremap") == 3);
}

TEST_CASE("in a program that has signal handlers, hooks also block signals as they record") {
  Trace without{plain({"marks_its_calls", "with a handler"})};
  const Trace with{probed({"marks_its_calls", "with a handler"})};
  CHECK(beyond(with.added_to(without, "begin"), kCallsOfHooks) == "rt_sigprocmask ");
}

TEST_CASE("the probe makes only the listed system calls, and a filter may forbid any of them") {
  // The socket's name is of no running profpack.
  const Setting setting{.rates = "heap=1,block=1,inbox=1"};
  const Trace with{probed({"lives_a_whole_life"}, setting)};
  const Trace without{plain({"lives_a_whole_life"})};
  // Only the scene with a probe has one to find and to signal.
  const Names of_scene = words_of("getdents64 tgkill");
  Names added;
  for (const auto& [name, number] : with.numbers) {
    if (!without.numbers.contains(name) && !of_scene.contains(name)) added.insert(name);
  }
  CHECK(beyond({"memfd_create", "mremap", "sendmsg", "timer_delete"}, added) == "");
  CHECK(beyond(added, kCallsOfAWholeLife) == "");

  for (const auto& [name, number] : with.numbers) {
    const Arguments scene{"forbids_one_call", number};
    if (!kCallsOfAWholeLife.contains(name) || run(plain(scene)).status != 0) continue;
    CHECK_MESSAGE(run(probed(scene, setting)).status == 0, name);
  }
}

TEST_CASE("a hook takes at most 256 bytes more of the stack, and a sample none") {
  const Arguments scene{"stack_depths", each_of({"with a handler", "without"})};
  const auto without = stack_depths(plain(scene));
  const auto with = stack_depths(probed(scene));
  REQUIRE((with.size() == without.size() && with.size() > 30));
  long deepest = 0;
  for (const auto& [call, bytes] : with) {
    const std::string name = call;
    CHECK_MESSAGE(bytes - without.at(call) <= kHookStackBytes, name);
    deepest = std::max(deepest, bytes - without.at(call));
  }
  CHECK(deepest > 0);
  CHECK(with.at(" samples") == without.at(" samples"));
}

TEST_SUITE_END();

}  // namespace profpack::test
