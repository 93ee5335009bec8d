// The function that is blamed, in programs that are built as their users would build them.
#include <fmt/format.h>

#include "../findings/found.h"
#include "shell.h"

namespace profpack::test {
namespace {

using Strings = std::vector<std::string>;

std::string source(const std::string& name) { return source_file("tests/blame/programs/" + name); }

std::string site_in(const manifest::Finding::Evidence& evidence) {
  REQUIRE(evidence.has_site());
  return evidence.stack(static_cast<int>(evidence.site()));
}

// The frames beneath main, leaf first, of the block of about that many megabytes.
Strings callers_of_block(const OpenedProfile& heap, std::int64_t megabytes) {
  for (const OpenedSample& sample : heap.samples) {
    if (sample.values.back() / 1'000'000 != megabytes || !sample.has("main")) continue;
    return {sample.functions.begin(), std::ranges::find(sample.functions, "main")};
  }
  return {"no such block"};
}

void check_jumps(const OpenedBundle& bundle) {
  const OpenedProfile heap = bundle.profile("heap");
  CHECK(callers_of_block(heap, 1) == Strings{"new_block"});
  CHECK(callers_of_block(heap, 2) == Strings{"new_block", "new_record"});
  CHECK(callers_of_block(heap, 4) == Strings{"library_block"});
  // Nothing proves which way new_either went, nor where a pointer led.
  CHECK(callers_of_block(heap, 3) == Strings{"new_either"});
  CHECK(callers_of_block(heap, 5).empty());

  const OpenedProfile visitor = bundle.profile("goroutine").under("visitor");
  REQUIRE(visitor.samples.size() == 1);
  CHECK(visitor.samples[0].has_chain({"enter_gate", "visitor"}));
  const OpenedProfile computing = bundle.profile("cpu").under("compute");
  CHECK(computing.total() > 0);
  for (const OpenedSample& sample : computing.samples) {
    CHECK(sample.has_chain({"compute", "start_computing", "main"}));
  }
}

void build_jumps(const std::string& compiler) {
  shell(
      fmt::format("{0} -O2 -shared -fPIC {1} -o libjumps.so; "
                  "{0} -O2 -pthread {2} $PWD/libjumps.so -o jumps",
                  compiler, source("jumps_library.c"), source("jumps.c")));
}

void capture_jumps() {
  const Target program{with_probe({"./jumps"}, {"--heap-rate", "1"})};
  const double before = cpu_ns_of(program.pid());
  wait_until("its loop", [&] { return cpu_ns_of(program.pid()) > before + 30e6; });
  shell(fmt::format("{} capture {} --cpu 300ms --cpu-hz 1000 -o jumps.tar.gz", profpack(),
                    program.pid()));
}

// The first such finding, from as many captures as it takes.
manifest::Finding found_in(const Target& program, const std::string& kind,
                           const std::string& words = "") {
  std::vector<manifest::Finding> findings;
  wait_until(kind, [&] {
    findings = Found{capture(program, {"--cpu", "500ms"})}.all(kind);
    std::erase_if(findings, [&](const auto& finding) { return !contains(finding.text(), words); });
    return !findings.empty();
  });
  return findings.front();
}

}  // namespace

TEST_SUITE_BEGIN("blame");

TEST_CASE("the demo's three faults are each charged to their function") {
  const Target demo{with_probe({target("blame-demo")}, {"--heap-rate", "1"})};
  Found found{capture(demo)};
  wait_until("its faults", [&] {
    found = Found{capture(demo, {"--cpu", "1s"})};
    return found.has("hot_path") && found.has("heap_sites") && found.has("lock_contention");
  });
  CHECK(found.only("hot_path").sentence().function() == "demo::Service::rank_results");
  CHECK(found.only("heap_sites").sentence().function() == "demo::Service::remember_response");
  CHECK_CONTAINS(found.only("lock_contention").text(), "held in demo::Service::remember_response");
}

TEST_CASE("a function that has jumped to another is in the stack, if a call proves it") {
  build_jumps(each_of({"gcc", "gcc -g", "gcc -fno-plt", "gcc -fcf-protection -Wl,-z,ibtplt",
                       "gcc -fuse-ld=mold", "clang-19 -g"}));
  capture_jumps();
  check_jumps(OpenedBundle::from_file("jumps.tar.gz"));
}

TEST_CASE("the tail calls of a stripped program are named later, also in a merge") {
  build_jumps(each_of({"gcc -g", "gcc -g -Wl,--build-id=none"}));
  shell("mkdir vendor; cp jumps vendor; strip jumps");
  capture_jumps();
  shell(
      fmt::format("{0} merge jumps.tar.gz -o merged.tar.gz; "
                  "{0} symbolize merged.tar.gz --debug-dir vendor -o named.tar.gz",
                  profpack()));
  check_jumps(OpenedBundle::from_file("named.tar.gz"));
}

TEST_CASE("a leak is a helper's if it grows under all its callers, and else the caller's") {
  const std::string leaker = each_of({"remember", "on_put"});
  shell(fmt::format("gcc -O2 -pthread {} -o helpers", source("helpers.c")));
  const Target program{with_probe({"./helpers", leaker}, {"--heap-rate", "1"})};
  CHECK(found_in(program, "heap_growth").sentence().function() == leaker);
}

TEST_CASE("a lock's wrappers are neither its holder nor its waiter, after the main thread left") {
  const std::string compiler = each_of({"gcc", "gcc -g -DINLINED"});
  shell(fmt::format("{} -O2 -pthread {} -o helpers", compiler, source("helpers.c")));
  const Target program{with_probe({"./helpers", "lock"})};
  CHECK_CONTAINS(found_in(program, "lock_contention").text(), "held in slow_update, it caused");
  CHECK(found_in(program, "waiting", "waiting for a lock").sentence().function() == "quick_read");
}

TEST_CASE("a holder that was called through a pointer is not taken for its caller") {
  shell(fmt::format("gcc -O2 -pthread {} -o helpers", source("helpers.c")));
  const Target program{with_probe({"./helpers", "lock by pointer"})};
  CHECK_CONTAINS(found_in(program, "lock_contention").text(),
                 "held in dispatch or in a function that it calls through a pointer");
}

TEST_CASE("a wait for a reply is known as one after the main thread has left") {
  shell(fmt::format("gcc -O2 -pthread {} -o helpers", source("helpers.c")));
  const Target program{{"./helpers", "ask"}};
  CHECK(found_in(program, "waiting", "waiting for a reply").sentence().function() == "ask");
}

TEST_CASE("a site is the program's C++ function, whatever the compiler and debug information") {
  const std::string compiler =
      each_of({"g++", "g++ -g1", "g++ -g", "clang++-19 -g1", "clang++-19 -g"});
  shell(fmt::format("{} -O2 {} -o orders", compiler, source("orders.cc")));
  const Target program{with_probe({"./orders"}, {"--heap-rate", "1"})};
  const Found found{capture(program)};
  const manifest::Finding sites = found.only("heap_sites");
  REQUIRE(sites.evidence_size() == 3);
  CHECK(site_in(sites.evidence(0)) == "core::remember_order");
  CHECK(site_in(sites.evidence(1)) == "open_session");
  const std::string ledger = site_in(sites.evidence(2));
  if (compiler.ends_with("-g")) {
    CHECK(ledger == "(anonymous namespace)::Ledger::allocate");
    CHECK_CONTAINS(evidence_of(sites), "std::__new_allocator<std::_List_node<(anonymous");
  } else {
    CHECK(ledger == (compiler.ends_with("-g1") ? "allocate" : "open_ledger"));
  }
}

TEST_CASE("a site is the program's Rust function, whatever the mangling and debug information") {
  const std::string flags =
      each_of({"-Cstrip=debuginfo", "-Cstrip=debuginfo -Csymbol-mangling-version=v0",
               "-Cdebuginfo=1", "-g -Csymbol-mangling-version=v0"});
  shell(fmt::format("rustc --edition=2021 -O {} {} -o orders", flags, source("orders.rs")));
  const Target program{with_probe({"./orders"})};
  CHECK(Found{capture(program)}.only("heap_sites").sentence().function() == "orders::fill_orders");
}

TEST_SUITE_END();

}  // namespace profpack::test
