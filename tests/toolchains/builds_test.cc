// One program, built in many ways. Its stacks are whole, and are the ones that gdb gives.
#include <fmt/format.h>

#include <algorithm>
#include <regex>

#include "../truthful/sources.h"
#include "collectors/base/text.h"
#include "collectors/symbols/module_symbols.h"
#include "repeats.h"
#include "shell.h"

namespace profpack::test {
namespace {

std::string source(const std::string& name) { return source_file("tests/toolchains/" + name); }

OpenedBundle capture_of(const Child& program) {
  return capture(program, {"--cpu", "150ms", "--cpu-hz", "500", "--skip", "wall,resident"});
}

// Of the samples in `function`, nearly all have the chain and reach their thread's first frame.
void check_whole(const OpenedProfile& profile, const std::string& function, const Chain& chain) {
  const OpenedProfile inside = profile.under(function);
  double whole = 0;
  for (const OpenedSample& sample : inside.samples) {
    const bool is_whole = sample.has_chain(chain) && !sample.has("[truncated]");
    if (is_whole) whole += static_cast<double>(sample.values.back());
  }
  INFO(function, ": ", inside.samples.empty() ? "" : join(inside.samples[0].functions, " < "));
  CHECK(inside.total() > 0);
  CHECK(whole >= 0.95 * inside.total());
}

// The main thread's functions from the program's first on, with those that are inlined.
Chain main_stack_by_gdb(const Child& program) {
  const std::string text =
      run({"gdb", "-batch", "-nx", "-iex", "set debuginfod enabled off", "-p", program.id(), "-ex",
           "thread 1", "-ex", "set backtrace past-main on", "-ex", "bt"})
          .out;
  const std::regex frame{R"(\n#\d+ +(?:0x\w+ in )?([\w.]+|\?\?) \()"};
  Chain names;
  for (std::sregex_iterator at{text.begin(), text.end(), frame}, end; at != end; ++at) {
    if (!names.empty() || display_name((*at)[1].str()) == "nap_leaf")
      names.push_back(display_name((*at)[1].str()));
  }
  return names;
}

void check_build(const std::string& script, bool has_inlining, bool asks_gdb = false) {
  CAPTURE(script);
  shell(fmt::format("rm -rf ./* ; here={0}; chain={0}chain.c; {1}", source(""), script));
  const bool is_static = contains(script, "-static");
  const Target program{is_static ? Arguments{"./app"} : with_probe({"./app"})};
  capture_of(program);  // by now it is asleep
  const OpenedBundle bundle = capture_of(program);
  const Chain burning{"burn_leaf", "burn_middle", "burn_thread"};
  check_whole(bundle.profile("cpu"), "burn_leaf", has_inlining ? Chain{"mix"} + burning : burning);
  check_whole(bundle.profile("goroutine"), "nap_leaf", {"nap_leaf", "nap_middle", "main"});
  if (!is_static)
    check_whole(bundle.profile("heap"), "hold_leaf", {"hold_leaf", "hold_middle", "hold_thread"});
  const OpenedProfile asleep = bundle.profile("goroutine").under("nap_leaf");
  if (!asks_gdb || asleep.samples.empty()) return;
  const Chain& all = asleep.samples[0].functions;
  const Chain ours{std::ranges::find(all, "nap_leaf"), all.end()};
  const Chain theirs = main_stack_by_gdb(program);
  // The two may choose different aliases for libc's functions.
  REQUIRE(ours.size() == theirs.size());
  CHECK(std::equal(ours.begin(), ours.begin() + 3, theirs.begin()));
}

}  // namespace

TEST_SUITE_BEGIN("toolchains");

TEST_CASE("unwind data is found in .debug_frame, in a debug file and without an index") {
  const std::string bare = "gcc -O2 -g -fno-asynchronous-unwind-tables $chain -pthread -o app";
  check_build(bare, true, is_root());
  check_build(bare +
                  "; objcopy --only-keep-debug app app.debug; strip app; objcopy "
                  "--add-gnu-debuglink=app.debug app",
              true);
  check_build("clang-19 -O2 -Wl,--no-eh-frame-hdr $chain -pthread -o app", false);
}

TEST_CASE("a program keeps its lock on a file whose tables the probe reads") {
  shell(
      "echo 'int f() { return 1; }' | gcc -xc - -g -fno-asynchronous-unwind-tables -shared -o "
      "f.so");
  const std::string script = R"(
import ctypes, fcntl, os, threading
ctypes.CDLL('./f.so')
file = open('f.so')
fcntl.lockf(file, fcntl.LOCK_SH)
threading.Thread().start()
print(f' {os.getpid()} ' in open('/proc/locks').read()))";
  CHECK(run(with_probe({"/usr/bin/python3", "-c", script})).out == "True\n");
}

TEST_CASE(
    "split DWARF gives inlined frames, from .dwo files or a package, or says what is missing") {
  check_build("gcc -O2 -g -gsplit-dwarf $chain -pthread -o app", true);
  check_build("gcc -O2 -gdwarf-4 -gsplit-dwarf $chain -pthread -o app; dwp -e app; rm *.dwo", true);
  check_build(
      "clang-19 -O2 -g -gsplit-dwarf -c $chain; clang-19 chain.o -pthread -o app; llvm-dwp-19 -e "
      "app -o app.dwp; rm *.dwo",
      true);
  shell("rm app.dwp");
  CHECK_CONTAINS(capture_of(Target{{"./app"}}).notes, "split DWARF is missing");
}

TEST_CASE("code that was moved to anonymous memory is still the file's") {
  check_build("gcc -O2 -g $chain ${here}move_text.c -pthread -o app", true);
}

TEST_CASE("every compiler, linker and level gives whole stacks") {
  SKIP_UNLESS(is_long_form(), "the long form");
  const Arguments debug_levels{"-g0", "-g1", "-g", "-g3 -gdwarf-4", "-g -gz"};
  std::size_t count = 0;
  for (const std::string compiler : {"gcc", "clang-19"}) {
    for (const std::string linker : {"bfd", "lld", "mold"}) {
      for (const std::string level : {"-O0", "-O2", "-O3 -fno-omit-frame-pointer", "-O2 -flto"}) {
        // lld cannot read gcc's intermediate code, nor that of a newer clang.
        if (linker == "lld" && level.ends_with("lto")) continue;
        for (const std::string form : {"", "-static", "stripped"}) {
          const std::string& debug = debug_levels[count++ % debug_levels.size()];
          const std::string after =
              "; objcopy --only-keep-debug app app.debug; strip app; objcopy "
              "--add-gnu-debuglink=app.debug app";
          check_build(fmt::format("{} {} {} -fuse-ld={} -Wl,--build-id {} $chain -pthread -o app{}",
                                  compiler, level, debug, linker, form == "stripped" ? "" : form,
                                  form == "stripped" ? after : ""),
                      debug != "-g0", is_root());
        }
      }
    }
  }
}

TEST_CASE("a 32-bit process has its leaf functions, and says what is missing") {
  shell(
      "echo 'void burn_leaf(void) { for (;;); } void _start(void) { burn_leaf(); }' >app.c; gcc "
      "-m32 -static -nostdlib app.c -o app");
  const Child program{{"./app"}};
  const OpenedBundle bundle = capture_of(program);
  CHECK(bundle.profile("cpu").under("burn_leaf").total() > 0.9 * bundle.profile("cpu").total());
  CHECK(bundle["cpu"].status == "partial");
  CHECK_CONTAINS(bundle["cpu"].reason, "32-bit");
}

TEST_CASE("Go has whole stacks, and its names and lines even when it is stripped") {
  const std::string build = each_of({"usual", "usual pie", "newer", "newer pie"});
  const std::string go = build.starts_with("newer") ? newer("go") : "go";
  SKIP_UNLESS(build == "usual" || (is_long_form() && !go.empty()), "the long form, with Go 1.26");
  const std::string options = build.ends_with("pie") ? "-buildmode=pie" : "";
  shell(fmt::format(
      "GOCACHE=$PWD/cache CGO_ENABLED=0 GO111MODULE=off {} build {} -ldflags='-s -w' -o app {}", go,
      options, source("chain.go")));
  const OpenedProfile cpu = capture_of(Target{{"./app"}}).profile("cpu");
  check_whole(cpu, "main.mix", {"main.mix", "main.burnLeaf", "main.burnMiddle", "main.main"});
  for (const OpenedSample& sample : cpu.under("main.mix").samples) {
    const auto depth =
        std::ranges::find(sample.functions, "main.burnLeaf") - sample.functions.begin();
    CHECK(sample.places.at(depth).ends_with("chain.go:14"));
  }
}

TEST_CASE("Rust's names are spelled as they were written") {
  shell("rustc -O -o app " + source("chain.rs"));
  check_whole(capture_of(Target{{"./app"}}).profile("cpu"), "chain::größe_leaf",
              {"chain::größe_leaf", "chain::burn_middle", "chain::main"});
}

TEST_CASE("clang 18's manglings are demangled") {
  CHECK(display_name("_ZN4shop5weighIiTnNSt9enable_ifIX13is_integral_vIT_EEiE4typeELi0EEEvS2_") ==
        "shop::weigh<int, 0>");
  CHECK(display_name("_ZN4shop6crunchITkSt8integraliQgtstT_Li1EEEvS1_") == "shop::crunch<int>");
  CHECK(is_mangled(display_name("_ZN4shop")));
}

TEST_SUITE_END();

}  // namespace profpack::test
