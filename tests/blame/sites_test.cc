// The rules for sites, on stacks whose answers are known.
#include "../report/made_up.h"
#include "agent/findings/finding.h"
#include "agent/report/top_rows.h"
#include "testing.h"

namespace profpack::test {
namespace {

using Samples = std::vector<MadeUpSample>;
using Strings = std::vector<std::string>;

Stacks stacks_with(const Samples& samples) {
  Contents contents;
  add_profile(contents, "p", {{"n", "count"}}, samples);
  return stacks_of(contents.profiles["p"].message.value_or(pprof::Profile{}));
}

Strings sites(Blame blame, const Samples& samples) {
  const Stacks stacks = stacks_with(samples);
  const SiteFinder finder{stacks, blame};
  Strings names;
  names.reserve(samples.size());
  for (const Stacks::Sample& sample : stacks.samples) {
    names.push_back(stacks.functions[finder.from_site(sample.frames).front()].name);
  }
  return names;
}

Samples three_callers_of(const std::string& frames) {
  return {{"main;serve;get;" + frames, {4}},
          {"main;serve;put;" + frames, {3}},
          {"main;serve;drop;" + frames, {2}}};
}

bool is_runtime(const Stacks::Function& function) {
  return kind_of(function) == CodeKind::kRuntime;
}

}  // namespace

TEST_SUITE_BEGIN("sites");

TEST_CASE("a function with many callers is plumbing, unless it is hot or holds a lock") {
  const Strings callers{"get", "put", "drop"};
  CHECK(sites(Blame::kMemory, three_callers_of("new_string")) == callers);
  CHECK(sites(Blame::kMemory, three_callers_of("pool_alloc;add_block")) == callers);
  CHECK(sites(Blame::kWaiting, three_callers_of("await;poll_once;std::poll")) == callers);
  CHECK(sites(Blame::kHolding, three_callers_of("Mutex::Unlock")) == callers);
  CHECK(sites(Blame::kHolding, three_callers_of("update_cache")) == Strings(3, "update_cache"));
  CHECK(sites(Blame::kWork, three_callers_of("hash")) == Strings(3, "hash"));
  CHECK(sites(Blame::kMemory, three_callers_of("handle;leak")) == Strings(3, "leak"));
}

TEST_CASE("memory is not charged to main for a helper, nor to the callers of a recursion") {
  for (const std::string root : {"main", "std::start;worker", "main;std::rt;shop::main"}) {
    Samples samples = three_callers_of("remember");
    samples.push_back({root + ";remember", {90}});
    CHECK(sites(Blame::kMemory, samples).back() == "remember");
  }
  CHECK(sites(Blame::kMemory, {{"main;serve;put;insert;insert", {9}},
                               {"main;serve;load;insert", {1}}}) == Strings(2, "insert"));
}

TEST_CASE("a function that only unlocks is not the holder, even with one caller") {
  for (const std::string wrapper : {"db_unlock", "Mutex<Db>::Unlock", "db::Guard<Db>::~Guard"}) {
    CHECK(sites(Blame::kHolding, {{"worker;update;" + wrapper, {1}}}) == Strings{"update"});
  }
  for (const std::string holder : {"hold_lock", "flush_block", "Session::~Session"}) {
    CHECK(sites(Blame::kHolding, {{"worker;update;" + holder, {1}}}) == Strings{holder});
  }
}

TEST_CASE(
    "steps that share a pool and its helpers are charged to their job, unless one stands out") {
  Samples samples = three_callers_of("copy;pool_alloc;add_block");
  CHECK(sites(Blame::kMemory, samples) == Strings(3, "serve"));
  samples[0].values = {40};
  CHECK(sites(Blame::kMemory, samples) == Strings{"get", "put", "drop"});
  samples.push_back({"main;serve;put;index;pool_alloc;add_block", {30}});
  CHECK(sites(Blame::kMemory, samples) == Strings{"serve", "serve", "serve", "index"});
}

TEST_CASE("an unnamed frame is shown with its nearest named caller") {
  const Samples samples{{"main;parse;shop+0x20;shop+0x10", {1}}};
  CHECK(sites(Blame::kMemory, samples) == Strings{"parse"});
  CHECK(top_rows(stacks_with(samples), Blame::kWork, 1).at(0).name == "shop+0x10 < ... < parse");

  Contents contents;
  add_profile(contents, "cpu", {{"cpu", "nanoseconds"}},
              {{"main;flush;shop+0x10;std::write", {1'000'000'000}}});
  add_profile_findings(contents);
  CHECK_CONTAINS(contents.manifest.findings(0).text(),
                 "spent by shop+0x10, mostly in std::write, under flush");
}

TEST_CASE("whose code a function is follows from where it was declared") {
  CHECK(is_runtime({"allocate", "/usr/include/c++/12/bits/new_allocator.h"}));
  CHECK(is_runtime({"{closure#0}", "/rustc/5980/library/alloc/src/fmt.rs"}));
  CHECK(is_runtime({"read", "", "libc.so.6"}));
  CHECK(!is_runtime({"std::hash<Key>::operator()", "/src/c++/include/key.h"}));
  CHECK(!is_runtime({"pthread_worker", "/src/pool.c"}));
  CHECK(!is_runtime({"core::run", "", "shop", "_ZN4core3runEv"}));
  CHECK(is_runtime({"core::fmt::write", "", "shop", "_ZN4core3fmt5write17h0123456789abcdefE"}));
  CHECK(is_runtime({"<&mut alloc::string::String as core::fmt::Write>::write_str"}));
  CHECK(!is_runtime({"<alloc::vec::Vec<fn() -> u8> as shop::Stock>::refill"}));
  CHECK(!is_runtime({"<shop::Order as core::clone::Clone>::clone"}));
}

TEST_CASE("evidence keeps its site, however deep the plumbing is") {
  std::vector<SourceFrame> frames(50, {.name = "grow", .file = "/usr/include/c++/12/vector"});
  frames.push_back({.name = "remember", .file = "/src/shop.cc", .line = 7});
  manifest::Finding finding;
  const StackLines stored{add_evidence(finding, "", lines_of(frames))};
  CHECK(stored.size() < frames.size());
  CHECK(site_of(stored) == "remember");
}

TEST_SUITE_END();

}  // namespace profpack::test
