// Known crashes, read from their cores.
#include <fcntl.h>
#include <fmt/format.h>

#include <fstream>
#include <set>

#include "agent/bundle/reader.h"
#include "collectors/base/text.h"
#include "collectors/code/call_graph.h"
#include "collectors/code/image.h"
#include "collectors/linux/core_locator.h"
#include "repeats.h"
#include "testing.h"

namespace profpack::test {
namespace {

struct Known {
  std::string source;
  std::string kind;
  std::string function;
  std::string words;
  std::string line;  // the mark of the crashing line, if it is not the kind; "-" if any will do
};

const std::vector<Known> kKnown{
    {"faults.cc", "null_read", "null_read", "a null pointer (SIGSEGV at address 0x8)"},
    {"faults.cc", "null_in_libc", "null_in_libc", "a null pointer"},
    {"faults.cc", "null_call", "null_call", "a call through a null pointer"},
    {"faults.cc", "data_call", "data_call", "a jump to an address that holds no code"},
    {"faults.cc", "unmapped", "unmapped", "not mapped (SIGSEGV at address 0x12340000)"},
    {"faults.cc", "wild", "wild", "corrupt or misaligned (SIGSEGV)"},
    {"faults.cc", "read_only", "read_only", "a write to read-only memory"},
    {"faults.cc", "guard_page", "guard_page", "a guard page"},
    {"faults.cc", "truncated_file", "truncated_file", "a mapped file that was truncated"},
    {"faults.cc", "overflow", "overflow", "a stack overflow", "-"},
    {"faults.cc", "thread_overflow", "overflow", "a stack overflow", "-"},
    {"faults.cc", "division", "division", "division by zero"},
    {"faults.cc", "trap", "trap", "a trap instruction"},
    {"faults.cc", "seccomp", "seccomp", "its seccomp filter forbids (SIGSYS)"},
    {"faults.cc", "assertion", "assertion", "Assertion `zero == 1' failed"},
    {"faults.cc", "double_free", "double_free", "double free detected"},
    {"faults.cc", "uncaught", "uncaught", "an uncaught exception, shop::OutOfStock (SIGABRT)"},
    {"faults.cc", "out_of_range", "out_of_range", "an uncaught exception, std::out_of_range"},
    {"faults.cc", "thrown_in_catch", "thrown_in_catch", "exception, std::logic_error"},
    {"faults.cc", "rethrown", "rethrown", "an uncaught exception, shop::OutOfStock"},
    {"faults.cc", "abort_after_catch", "abort_after_catch", "it aborted (SIGABRT)"},
    {"faults.cc", "raised_again", "null_read", "null pointer (SIGSEGV at address 0x8)",
     "null_read"},
    {"faults.cc", "raised_on_return", "null_read", "probably a fault, whose signal", "null_read"},
    {"faults.cc", "pure_virtual", "Shape::draw", "a call of a pure virtual function"},
    {"faults.cc", "abort_raised_again", "assertion", "Assertion `zero == 1'", "assertion"},
    {"faults.cc", "aborted_by_handler", "null_call", "null pointer (SIGSEGV", "null_call"},
    {"faults.cc", "killed_by_handler", "read_only", "a write to read-only memory", "read_only"},
    {"faults.cc", "in_alarm_handler", "crash_in_handler", "a null pointer"},
    {"faults.c", "null_write", "set_amount", "a null pointer (SIGSEGV at address 0x8)"},
    {"faults.c", "assertion", "assertion", "Assertion `last_order != NULL' failed"},
    {"faults.c", "overflow", "parse_", "a stack overflow", "-"},
    {"faults.rs", "null_write", "faults::null_write", "a null pointer"},
    {"faults.rs", "formatted_panic", "faults::formatted_panic", "a Rust panic at "},
    {"faults.rs", "plain_panic", "faults::plain_panic", "a Rust panic at "},
    {"faults.rs", "bad_index", "faults::bad_index", "a Rust panic at "},
    {"faults.rs", "plain_abort", "faults::plain_abort", "it aborted (SIGABRT)"},
    {"faults.rs", "overflow", "faults::overflow", "a stack overflow (SIGSEGV", "-"},
};

const Confinement kWithCores{.limits = {{RLIMIT_CORE, RLIM_INFINITY}}};

std::string program_of(const Known& known) {
  if (known.source == "faults.rs") return target("faults-rust");
  return target(known.source == "faults.c" ? "faults-c" : "faults");
}

// "faults.cc:12"
std::string place_of(const Known& known) {
  std::ifstream source{source_file("tests/crashes/" + known.source)};
  const std::string mark = "crashes: " + (known.line.empty() ? known.kind : known.line);
  int number = 1;
  for (std::string line; std::getline(source, line); ++number) {
    if (line.ends_with(mark) || line.ends_with(mark + " */")) {
      return fmt::format("{}:{}", known.source, number);
    }
  }
  return known.source + ":";
}

bool kernel_writes_cores_here() {
  rlimit limit{};
  getrlimit(RLIMIT_CORE, &limit);
  const std::string pattern = CoreLocator::Settings::current().pattern;
  return limit.rlim_max == RLIM_INFINITY && pattern.starts_with("core") && !contains(pattern, "/");
}

void rename_core(const std::string& name) {
  for (const std::string& file : files_here()) {
    if (file.starts_with("core")) return fs::rename(file, name);
  }
  FAIL("no core was written");
}

const Arguments kGdb{"gdb",
                     "-nx",
                     "-batch",
                     "-iex",
                     "set debuginfod enabled off",
                     "-iex",
                     "set debug-file-directory /nonexistent"};

void crash_under_gdb(const Arguments& command, const std::string& name) {
  run(kGdb + Arguments{"-ex", "run", "-ex", "gcore " + name, "--args"} + command);
}

// Writes the file "crashed".
void crash(const Arguments& command) {
  if (!kernel_writes_cores_here()) return crash_under_gdb(command, "crashed");
  REQUIRE(run(command, kWithCores).status < 0);
  rename_core("crashed");
}

Contents contents_in(const std::string& bundle) {
  OpenedBundle::from_file(bundle);
  return read_contents(bundle).contents;
}

Contents capture_core(const Arguments& options = {}, const std::string& core = "crashed",
                      const std::string& bundle = "b.tar.gz") {
  const Result result =
      run(Arguments{profpack(), "capture", "--core", core, "--force", "-o", bundle} + options);
  REQUIRE_MESSAGE(result.status == 0, result.err);
  return contents_in(bundle);
}

manifest::Finding crash_in(const Contents& contents) {
  REQUIRE(contents.manifest.findings_size() > 0);
  const manifest::Finding& finding = contents.manifest.findings(0);
  REQUIRE(finding.kind() == "crash");
  CHECK(finding.severity() == "critical");
  return finding;
}

std::string stack_of(const manifest::Finding& finding) {
  return join(finding.evidence(0).stack(), " < ");
}

void check_place(const manifest::Finding& finding, const Known& known) {
  CHECK_CONTAINS(finding.text(), "crash in " + known.function);
  CHECK_CONTAINS(finding.text(), known.words);
  CHECK_CONTAINS(stack_of(finding), "(" + place_of(known));
  if (contains(known.words, "panic")) CHECK_CONTAINS(finding.text(), place_of(known) + ":");
}

using Addresses = std::vector<std::uint64_t>;
constexpr std::size_t kComparedFrames = 100;

std::map<std::string, Addresses> stacks_by_gdb(const std::string& program) {
  // With debug information, gdb would add frames for inlined calls and tail calls.
  run({"strip", "--strip-debug", "-o", "without-lines", program});
  const Result gdb = run(
      kGdb + Arguments{"-ex", "set backtrace past-main on", "-ex",
                       fmt::format("thread apply all frame apply {} -q p/x $pc", kComparedFrames),
                       "without-lines", "crashed"});
  std::map<std::string, Addresses> stacks;
  std::string tid;
  for (std::string_view line : words_of(gdb.out, "\n")) {
    if (line.starts_with("Thread ")) {
      line.remove_prefix(line.find("LWP ") + 4);
      tid = take_word(line, " )");
    } else if (line.starts_with('$')) {
      const auto pc = parse_number<std::uint64_t>(line.substr(line.find("0x")), 16);
      if (pc != 0) stacks[tid].push_back(pc.value_or(0));  // a null call has no frame
    }
  }
  return stacks;
}

bool is_at_tail_call(const pprof::Profile& profile, const pprof::Location& location) {
  const auto& code = profile.mapping(static_cast<int>(location.mapping_id() - 1));
  const std::string& path = profile.string_table(static_cast<int>(code.filename()));
  const auto image = Image::load(open_for_reading(AT_FDCWD, path, 0), FileRoot::of(nullptr));
  const auto bias =
      image ? image->bias_of({code.memory_start(), code.memory_limit(), code.file_offset()})
            : std::nullopt;
  return bias && image->calls().is_tail_call_frame(location.address() - *bias);
}

void check_agrees_with_gdb(const Contents& contents, const std::string& program) {
  const auto theirs = stacks_by_gdb(program);
  const pprof::Profile& profile = *message_of(contents, "goroutine");
  REQUIRE(std::cmp_equal(profile.sample_size(), theirs.size()));
  for (const pprof::Sample& sample : profile.sample()) {
    const auto tid = std::ranges::find_if(sample.label(), [&](const pprof::Label& label) {
      return profile.string_table(static_cast<int>(label.key())) == "tid";
    });
    const Addresses& expected = theirs.at(profile.string_table(static_cast<int>(tid->str())));
    std::size_t depth = 0;
    for (const std::uint64_t id : sample.location_id()) {
      if (depth == kComparedFrames) break;
      const auto& location = profile.location(static_cast<int>(id - 1));
      // A caller's address is inside its call.
      if (depth < expected.size() && expected[depth] - location.address() <= 1) {
        ++depth;
      } else {
        CHECK(is_at_tail_call(profile, location));
      }
    }
    CHECK(depth == expected.size());
  }
}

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

TEST_CASE("under serve a target with no probe leaves a death bundle, with its core's stacks") {
  SKIP_UNLESS(kernel_writes_cores_here(), "a core_pattern that names a file in the working folder");
  const bool has_core = each_of({"with a core", "without"}) == "with a core";
  Target victim{
      {target("faults"), "null_read", "wait"},
      {.as_ordinary_user = true, .limits = {{RLIMIT_CORE, has_core ? RLIM_INFINITY : 0}}}};
  Child agent{{"sh", "-c", R"(exec "$0" serve $1 --socket agent.sock --dir kept 2>&1)", profpack(),
               victim.id()}};
  agent.read_until("watching pid");
  victim.send("\n");
  agent.read_until("killed by SIGSEGV: wrote ");
  const Contents contents = contents_in(std::string{trimmed(agent.read_until(".tar.gz"))});
  CHECK(contents.manifest.death().signal() == "SIGSEGV");
  if (has_core) {
    const manifest::Finding finding = crash_in(contents);
    check_place(finding, kKnown.front());
    CHECK_CONTAINS(finding.evidence(1).text(), "its core is in " + fs::absolute("core").string());
  } else {
    CHECK_CONTAINS(contents.manifest.notes(0), "its limit (ulimit -c) is 0");
  }
}

TEST_CASE("under serve a crash that the probe cannot see is taken from the core") {
  SKIP_UNLESS(kernel_writes_cores_here(), "a core_pattern that names a file in the working folder");
  Target victim{with_probe({target("faults"), "while_blocked", "wait"}),
                {.as_ordinary_user = true, .limits = {{RLIMIT_CORE, RLIM_INFINITY}}}};
  Child agent{{"sh", "-c", R"(exec "$0" serve $1 --socket agent.sock --dir kept 2>&1)", profpack(),
               victim.id()}};
  agent.read_until("watching pid");
  victim.send("\n");
  agent.read_until("killed by SIGSEGV: wrote ");
  const Contents contents = contents_in(std::string{trimmed(agent.read_until(".tar.gz"))});
  check_place(crash_in(contents), kKnown.front());
  REQUIRE(contents.profiles.contains("goroutine"));
  CHECK(message_of(contents, "goroutine")->sample_size() == 3);
  CHECK(contents.profiles.contains("heap"));
}

TEST_CASE("only the process's own, new core is taken") {
  SKIP_UNLESS(kernel_writes_cores_here() && is_root(), "root, and cores in the working folder");
  crash({target("faults"), "null_read"});
  fs::rename("crashed", "other-1");
  Target victim{{target("faults"), "null_read", "wait"}, kWithCores};
  const auto with = [&](const std::string& pattern) {
    return CoreLocator{Process::open(victim.pid()), {pattern, false, false, fs::current_path()}};
  };
  const CoreLocator own = with("own-%e-%p-%t");
  const CoreLocator other = with("other-%t");
  const CoreLocator systemd = with("|/usr/lib/systemd/systemd-coredump %P");
  CHECK_CONTAINS(with("|/usr/share/apport/apport %p").find().account,
                 "to /usr/share/apport/apport");
  CHECK_CONTAINS(own.find().account, "about to write");
  victim.send("\n");
  REQUIRE(victim.finish().status == -SIGSEGV);

  const std::string name = fmt::format("own-faults-{}-17", victim.pid());
  rename_core(name);
  CHECK(own.find().file);
  CHECK_FALSE(other.find().file);
  fs::create_hard_link(name, "link");
  CHECK_FALSE(own.find().file);
  fs::remove("link");
  REQUIRE(chown(name.c_str(), 1, 1) == 0);
  CHECK_FALSE(own.find().file);

  CHECK_CONTAINS(systemd.find().account, "coredumpctl info " + victim.id());
  std::ofstream{fmt::format("core.faults.0.b00f.{}.17.zst", victim.pid())} << "packed";
  CHECK(systemd.find().file);
}

TEST_SUITE_END();

}  // namespace profpack::test
