#include "comparison.h"

#include <algorithm>
#include <iterator>
#include <sstream>

#include "../libcs/libcs.h"

namespace profpack::test {
namespace {

std::string first_difference(const std::string& expected, const std::string& got) {
  std::istringstream left{expected};
  std::istringstream right{got};
  for (int number = 1; left || right; ++number) {
    std::string without;
    std::string with;
    std::getline(left, without);
    std::getline(right, with);
    // NOLINTNEXTLINE(*-string-concatenation): it runs once
    if (without != with) return "line " + std::to_string(number) + ": " + without + " => " + with;
  }
  return "";
}

void check_on_one_libc(const Arguments& scene, const Setting& setting) {
  INFO(scene.front(), " in ", setting.program, " with ", setting.rates, ", between '",
       setting.ahead, "' and '", setting.behind, "'");
  const Result without = run(plain(scene, setting), setting.confinement);
  REQUIRE_MESSAGE(without.status == 0, without.err);
  const Result with = run(probed(scene, setting), setting.confinement);
  CHECK_MESSAGE(with.status == 0, with.err);
  CHECK(with.err.starts_with("probed\n"));
  CHECK(first_difference(without.out, with.out) == "");
}

// Links the scenes and their neighbours, once, into a folder among the targets. Returns its name.
std::string scenes_for(const Libc& libc) {
  const std::string name = "on-" + std::to_string(std::hash<std::string>{}(libc.name)) + "/";
  const std::string folder = target(name);
  if (fs::exists(folder + "scenes")) return name;
  fs::create_directory(folder);
  for (std::string neighbour : {"early_library", "interposer", "thread_data"}) {
    const std::string source = "tests/harmless/neighbours/" + neighbour + ".c";
    std::ranges::replace(neighbour, '_', '-');
    libc.compile(source, folder + neighbour + ".so",
                 {"-shared", "-fPIC", "-D_GNU_SOURCE", "-fno-builtin", "-pthread", "-ldl"});
  }
  libc.compile(
      "tests/harmless/missing.c", folder + "scenes",
      {target("scenes.o"), "-Wl,-z,now,--eh-frame-hdr", "-pthread", "-ldl", "-lm", "-lrt"});
  return name;
}

// Empty if the setting has a part that is built only for this machine's libc.
std::optional<Setting> setting_on(const Libc& libc, Setting setting) {
  const std::string folder = scenes_for(libc);
  setting.program = folder + setting.program;
  if (!fs::exists(target(setting.program))) return std::nullopt;
  for (std::string* library : {&setting.ahead, &setting.behind}) {
    if (library->empty()) continue;
    *library = target(folder + fs::path{*library}.filename().string());
    if (!fs::exists(*library)) return std::nullopt;
  }
  return setting;
}

}  // namespace

Arguments plain(const Arguments& scene, const Setting& setting) {
  return Arguments{"env", "LD_PRELOAD=" + setting.ahead + ":" + setting.behind,
                   target(setting.program)} +
         scene;
}

Arguments probed(const Arguments& scene, const Setting& setting) {
  return Arguments{"env", "PROFPACK_PROBE=" + setting.rates, "SAY_IF_PROBED=1",
                   "LD_PRELOAD=" + setting.ahead + ":" + probe_library() + ":" + setting.behind,
                   target(setting.program)} +
         scene;
}

std::set<std::string> calls_of_the_probe() {
  std::istringstream words{R"(
      clock_gettime clock_nanosleep clone close connect fcntl fstat ftruncate getpid gettid madvise
      memfd_create mmap mprotect mremap munmap openat prctl prlimit64 read readlinkat rt_sigaction
      rt_sigprocmask rt_sigreturn sendmsg sigaltstack socket tgkill timer_create timer_delete
      timer_settime wait4 close_range geteuid getppid getsockopt ppoll rt_tgsigqueueinfo
      process_vm_readv)"};
  return {std::istream_iterator<std::string>{words}, {}};
}

void check_unchanged(const Arguments& scene, const Setting& setting) {
  check_on_one_libc(scene, setting);
  if (scene.front() == "old_conditions") return;  // it loads libraries that are for this libc
  const std::set<std::string> not_on_musl{"fibers", "preempts_a_fiber"};  // which has no ucontext
  for (const std::string& libc : Libc::all({"musl"})) {
    if (libc == "musl" && not_on_musl.contains(scene.front())) continue;
    if (const auto other = setting_on({libc}, setting)) check_on_one_libc(scene, *other);
  }
}

OpenedBundle profile_scene(const Arguments& scene, const Arguments& options,
                           const std::string& preloads) {
  const Arguments highest{"--heap-rate", "1", "--block-rate", "1ns", "--cpu-hz", "1000"};
  // Only the scene gets the libraries, and not profpack.
  const Arguments launcher{"sh", "-c", R"(LD_PRELOAD="$LD_PRELOAD:$0" exec "$@")", preloads};
  const Result result = run(
      Arguments{profpack(), "run", "-o", "b.tar", "--force"} + highest + options + Arguments{"--"} +
      (preloads.empty() ? Arguments{} : launcher) + Arguments{target("scenes")} + scene);
  REQUIRE_MESSAGE(result.status == 0, result.err);
  return OpenedBundle::from_file("b.tar");
}

}  // namespace profpack::test
