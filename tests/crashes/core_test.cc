// Known crashes, read from their cores.
#include <set>

#include "collectors/code/image.h"
#include "repeats.h"
#include "tests/crashes/cores.h"
#include "tests/crashes/gdb_stacks.h"
#include "tests/crashes/known_crashes.h"

namespace profpack::test {
namespace {

void gcore(const Child& child) {
  await_all_asleep(child);
  run(kGdb + Arguments{"-p", child.id(), "-ex", "gcore crashed"});
}

}  // namespace

TEST_SUITE_BEGIN("cores");

TEST_CASE("each kind of crash is named, with its line, and every stack agrees with gdb's") {
  SKIP_UNLESS(!unwind::kIsAarch64, "the faults of x86-64");
  const std::set<std::string> compared{"null_call", "thread_overflow", "uncaught", "raised_again",
                                       "null_write"};
  std::map<std::string, std::string> places;
  for (const Known& known : kKnown) {
    INFO(known.source, " ", known.kind);
    const bool needs_kernel = known.kind == "guard_page" || known.kind == "data_call";
    if (needs_kernel && !kernel_writes_cores_here()) continue;  // gdb keeps no protections
    crash({program_of(known), known.kind});
    const Contents contents = capture_core({"--strict"});
    const manifest::Finding finding = crash_in(contents);
    check_place(finding, known);
    CHECK_CONTAINS(finding.evidence(0).stack(0), place_of(known));
    const std::string place = known.source + known.function;
    CHECK(places.try_emplace(finding.crash().signature(), place).first->second == place);
    if (known.kind != "data_call" && (is_long_form() || compared.contains(known.kind))) {
      check_agrees_with_gdb(contents, program_of(known));
    }
  }
}

TEST_CASE("a stripped program's crash gets its line from symbolize, and keeps its signature") {
  const std::set<std::string> quick{"null_write", "uncaught", "bad_index"};
  for (const Known& known : kKnown) {
    if (!quick.contains(known.kind) && !(is_long_form() && kernel_writes_cores_here())) continue;
    for (const std::string how : {"--strip-all", "--strip-debug"}) {
      INFO(known.source, " ", known.kind, " ", how);
      REQUIRE(run({"strip", how, "-o", "stripped", program_of(known)}).status == 0);
      crash({"./stripped", known.kind});
      fs::create_directory("debug");
      fs::copy_file(program_of(known), "debug/" + known.source, fs::copy_options::skip_existing);
      const manifest::Finding before = crash_in(capture_core());
      CHECK_CONTAINS(before.text(), known.words);
      CHECK_FALSE(contains(stack_of(before), known.source));

      run({profpack(), "symbolize", "b.tar.gz", "--debug-dir", "debug", "--force", "-o",
           "named.tar.gz"});
      const manifest::Finding after = crash_in(contents_in("named.tar.gz"));
      check_place(after, known);
      CHECK_CONTAINS(after.evidence(0).stack(0), place_of(known));
      if (known.kind == "bad_index") CHECK_CONTAINS(after.evidence(0).text(), "panic");
      CHECK(after.crash().signature() == before.crash().signature());
    }
  }
}

TEST_CASE("a panic is found with Debian's Rust too, whose way to abort lacks unwind tables") {
  SKIP_UNLESS(!unwind::kIsAarch64 && fs::exists("/usr/bin/rustc"), "Debian's rustc, on x86-64");
  REQUIRE(run({"/usr/bin/rustc", "--edition=2021", "-O", "-g", "-C", "panic=abort",
               source_file("tests/crashes/faults.rs")})
              .status == 0);
  crash({"./faults", "bad_index"});
  check_place(crash_in(capture_core({"--with-data"})),
              {"faults.rs", "bad_index", "faults::bad_index", "the len is 1 but the index is 7"});
}

TEST_CASE("Rust's abort for lack of memory is told as that") {
  crash({target("faults-rust"), "no_memory"});
  check_place(crash_in(capture_core()),
              {"faults.rs", "no_memory", "faults::no_memory", "an allocation failed"});
}

TEST_CASE("a recursion is folded, and has one signature wherever the stack runs out") {
  std::set<std::string> signatures;
  for (int round = 0; round < repeats(4, 20); ++round) {
    crash({target("faults-c"), "overflow"});
    const manifest::Finding finding = crash_in(capture_core());
    CHECK(finding.evidence(0).stack_size() <= 4);
    CHECK_CONTAINS(stack_of(finding), "[recursion: 2 frames repeated at least 25");
    signatures.insert(finding.crash().signature());
  }
  CHECK(signatures.size() == 1);
}

TEST_CASE("the text of an exception or a panic needs --with-data, and is masked") {
  for (const auto& [program, kind] : {std::pair{"faults", "uncaught"},
                                      {"faults", "rethrown"},
                                      {"faults-rust", "formatted_panic"}}) {
    CAPTURE(kind);
    crash({target(program), kind});
    capture_core();
    for (const auto& [path, bytes] : OpenedBundle::from_file("b.tar.gz").files) {
      CHECK_FALSE(contains(bytes, "socks"));
    }
    CHECK_CONTAINS(crash_in(capture_core({"--with-data"})).text(), "\"no socks for password=***\"");
  }
  crash({target("faults-rust"), "plain_panic"});
  CHECK_CONTAINS(crash_in(capture_core({"--with-data"})).text(), "\"out of socks\"");
}

TEST_CASE("a signal from another process is told as that") {
  SKIP_UNLESS(kernel_writes_cores_here(), "a core_pattern that names a file in the working folder");
  Target victim{{target("faults"), "park", "wait"}, kWithCores};
  victim.signal(SIGABRT);
  wait_until("it has ended", [&] { return Process::open(victim.pid())->has_ended(); });
  rename_core("crashed");
  CHECK_CONTAINS(crash_in(capture_core()).text(),
                 fmt::format("a signal from another process, pid {} (SIGABRT)", getpid()));
}

TEST_CASE("a gcore of a live process is no crash, and shows its deadlock") {
  SKIP_UNLESS(is_root(), "root, for gdb to attach");
  Child stuck{{target("faults"), "deadlock"}};
  wait_until("it has all its threads",
             [&] { return Process::open(stuck.pid())->thread_count() == 4; });
  gcore(stuck);
  REQUIRE(run({"zstd", "-q", "crashed"}).status == 0);
  for (const std::string core : {"crashed", "crashed.zst"}) {
    const Contents contents = capture_core({"--strict"}, core);
    REQUIRE(contents.manifest.findings_size() == 1);
    CHECK(contents.manifest.findings(0).kind() == "deadlock");
    CHECK_CONTAINS(stack_of(contents.manifest.findings(0)), "take_both (faults.cc:");
    CHECK_CONTAINS(OpenedBundle::from_file("b.tar.gz").files.at("threads.txt"),
                   "held by " + stuck.id());
    check_agrees_with_gdb(contents, target("faults"));
  }
}

TEST_CASE("gdb's core of a crash, and a packed one, tell what the kernel's does") {
  crash({target("faults"), "uncaught"});
  const manifest::Finding plain = crash_in(capture_core({"--with-data"}));
  crash_under_gdb({target("faults"), "uncaught"}, "by-gdb");
  REQUIRE(run({"zstd", "-q", "crashed", "by-gdb"}).status == 0);
  for (const std::string core : {"crashed.zst", "by-gdb", "by-gdb.zst"}) {
    CAPTURE(core);
    const manifest::Finding finding = crash_in(capture_core({"--with-data", "--strict"}, core));
    CHECK(finding.text() == plain.text());
    CHECK(stack_of(finding) == stack_of(plain));
    CHECK(finding.crash().signature() == plain.crash().signature());
  }
  for (const std::string core : {"crashed", "crashed.zst"}) {
    const Result shown = run({profpack(), "show", core});
    CHECK(shown.status == 1);
    CHECK_CONTAINS(shown.err, "profpack capture --core " + core);
  }
}

TEST_CASE("another build is refused by name, and --sysroot supplies the right one") {
  const std::string path = fs::absolute("app");
  fs::copy_file(target("faults"), path);
  crash({path, "null_read"});
  const std::string signature = crash_in(capture_core()).crash().signature();
  fs::remove(path);
  fs::copy_file(target("faults-c"), path);

  const Contents wrong = capture_core();
  CHECK(wrong.manifest.profiles(0).status() == "partial");
  CHECK_CONTAINS(wrong.manifest.profiles(0).reason(), path + " was refused: it is build ");
  CHECK_CONTAINS(crash_in(wrong).text(), "crash in app+0x");

  const fs::path copy = "root" + path;
  fs::create_directories(copy.parent_path());
  fs::copy_file(target("faults"), copy);
  const manifest::Finding right = crash_in(capture_core({"--sysroot", "root", "--strict"}));
  CHECK_CONTAINS(right.text(), "crash in null_read");
  CHECK(right.crash().signature() == signature);
}

TEST_CASE("a cut core gives what it has, and what is no core is refused") {
  SKIP_UNLESS(kernel_writes_cores_here(), "a core_pattern that names a file in the working folder");
  crash({target("faults"), "null_read"});
  fs::resize_file("crashed", fs::file_size("crashed") / 2);
  const Contents contents = capture_core();
  CHECK_CONTAINS(crash_in(contents).text(), "crash in null_read: a null pointer");
  CHECK_CONTAINS(contents.manifest.profiles(0).reason(), "the core is cut short");
  CHECK(contents.manifest.profiles(0).total() == 3);

  fs::resize_file("crashed", 200);
  for (const auto& [file, words] : {std::pair<std::string, std::string>{"crashed", "cut short"},
                                    {target("faults"), "no core file"},
                                    {"absent", "No such file"},
                                    {".", "no regular file"}}) {
    const Result result = run({profpack(), "capture", "--core", file});
    CHECK(result.status == 1);
    CHECK_CONTAINS(result.err, words);
  }
  CHECK(run({profpack(), "capture", "1", "--core", "crashed"}).status == 2);
  CHECK(run({profpack(), "capture", "1", "--sysroot", "."}).status == 2);
}

TEST_CASE("a folder's crashes are grouped by signature") {
  SKIP_UNLESS(is_root(), "root, to give each capture a host name");
  fs::create_directory("kept");
  int day = 6;
  for (const auto& [host, kind] : {std::pair{"web1", "null_read"},
                                   {"web1", "null_read"},
                                   {"web2", "null_read"},
                                   {"web2", "assertion"}}) {
    crash({target("faults"), kind});
    run({"touch", "-d", fmt::format("2026-01-0{}T14:03Z", day++), "crashed"});
    REQUIRE(
        run({"unshare", "--uts", "sh", "-c",
             R"(echo $1 >/proc/sys/kernel/hostname; exec "$0" capture --core crashed --dir kept)",
             profpack(), host})
            .status == 0);
  }
  const std::string grouped =
      "crash, 3 times on 2 hosts since Tuesday 2026-01-06 14:03 UTC, in null_read";
  CHECK_CONTAINS(run({profpack(), "show", "kept"}).out, grouped);
  REQUIRE(run({profpack(), "merge", "kept", "-o", "all.tar.gz"}).status == 0);
  const Contents merged = contents_in("all.tar.gz");
  REQUIRE(merged.manifest.findings_size() == 2);
  CHECK_CONTAINS(merged.manifest.findings(0).text(), grouped);
  CHECK(merged.manifest.findings(0).crash().last() == "2026-01-08T14:03:00Z");
  CHECK_CONTAINS(merged.manifest.findings(1).text(), "crash in assertion");
  CHECK(merged.manifest.findings(1).host() == "web2");
}

TEST_SUITE_END();

}  // namespace profpack::test
