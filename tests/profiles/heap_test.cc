#include <cmath>

#include "testing.h"

namespace profpack::test {
namespace {

constexpr double kDefaultRate = 512 * 1024;

// A block of s bytes, sampled with probability p, adds s^2 (1 - p) / p to the variance. That is
// at most s times the rate.
double tolerance(double bytes, double rate = kDefaultRate) {
  return kSigmas * std::sqrt(bytes * rate);
}

void check_site(const OpenedProfile& heap, const std::string& function, double allocated,
                double live) {
  CAPTURE(function);
  CHECK_NEAR(heap.under(function).total("alloc_space"), allocated, tolerance(allocated));
  CHECK_NEAR(heap.under(function).total("inuse_space"), live, tolerance(live));
}

Arguments every_allocation(const Arguments& command) {
  return with_probe(command, {"--heap-rate", "1"});
}

}  // namespace

TEST_SUITE_BEGIN("heap");

TEST_CASE("live and freed bytes are right at the default rate, on each allocator") {
  const Confinement user{.as_ordinary_user = true, .refused_syscalls = {SYS_perf_event_open}};
  Target program{with_probe({target(each_of({"heap", "heap-jemalloc", "heap-tcmalloc"}))}), user};
  for (const char* command : {"small", "large", "freed", "mixed"}) program.command(command);
  const OpenedBundle bundle = capture(program, {"--cpu", "0"}, user);
  CHECK(bundle["heap"].status == "ok");
  CHECK(bundle["heap"].rooted == 1);

  for (const char* name : {"heap", "allocs"}) {
    const OpenedProfile heap = bundle.profile(name);
    check_site(heap, "keep_small", 208e6, 208e6);
    check_site(heap, "keep_large", 300e6, 300e6);
    check_site(heap, "free_all", 1e9, 0);
    check_site(heap, "mixed", program.fact("mixed_all"), program.fact("mixed_kept"));
    CHECK_NEAR(heap.under("keep_small").where("bytes", "104").total("inuse_objects"), 2e6,
               tolerance(208e6) / 104);
  }
}

TEST_CASE("every allocating function counts once, at its caller, and every freeing one undoes it") {
  const std::string build = each_of({"heap", "heap-jemalloc", "heap-tcmalloc"});
  Target program{every_allocation({target(build)})};
  program.command("family");
  const bool has_mallocx = build == "heap-jemalloc";
  CHECK(program.fact("has_mallocx") == (has_mallocx ? 1 : 0));
  const OpenedProfile heap = capture(program).profile("heap");

  std::map<std::string, std::vector<std::int64_t>> sites;
  for (const OpenedSample& sample : heap.samples) {
    const std::string& leaf =
        sample.functions.at(sample.functions.front() == "aligned_by_posix" ? 1 : 0);
    if (!leaf.starts_with("by_")) continue;
    auto& sums = sites.try_emplace(leaf, 4).first->second;
    for (std::size_t column = 0; column < sums.size(); ++column) {
      sums[column] += sample.values[column];
    }
  }
  CHECK(sites.size() == (has_mallocx ? 22 : 20));
  for (const auto& site : sites) {
    CAPTURE(site.first);
    CHECK(site.second == std::vector<std::int64_t>{2, 8192, 1, 4096});
    CHECK(heap.under(site.first).total("alloc_objects") == 2);
  }
  CHECK(heap.under("before_growing").total() == 0);
  CHECK(heap.under("grow").total() == 70'001);
  CHECK(heap.under("growx").total() == (has_mallocx ? 70'002 : 0));
  CHECK(heap.under("before_failing").total() == 2000);
}

TEST_CASE("what the allocator adds to a size is shown apart from what was asked for") {
  Target program{every_allocation({target("heap-jemalloc")})};
  const double before = capture(program).profile("heap").under("[allocator rounding]").total();
  program.command("large");
  const OpenedProfile heap = capture(program).profile("heap");
  CHECK(heap.under("keep_large").total() == 100 * 3'000'001.0);
  CHECK(heap.under("[allocator rounding]").total() - before == 100 * ((3 << 20) - 3'000'001.0));
}

TEST_CASE("a Rust program's heap and lock waits are right, under demangled names") {
  const Target program{with_probe({target("heap-rust")})};
  const OpenedBundle bundle = capture(program);
  const OpenedProfile heap = bundle.profile("heap").under("heap::cache::fill");
  check_site(heap.where("bytes", "1000"), "heap::keep_blocks", 200e6, 200e6);
  check_site(heap, "heap::drop_blocks", 200e6, 0);
  const OpenedProfile waits =
      bundle.profile("block").under("heap::wait_for_lock").where("kind", "futex");
  CHECK_NEAR(waits.total(), program.fact("waited"), 0.1 * program.fact("waited"));
}

TEST_CASE("a forked child has totals of its own, and its frees leave the parent's alone") {
  Target program{every_allocation({target("heap")})};
  program.command("fork");
  const std::string child = std::to_string(std::lround(program.fact("child")));
  const OpenedProfile tree = capture(program).profile("heap");
  CHECK(tree.where("pid", program.id()).under("in_parent").total() == 1'000'001);
  CHECK(tree.where("pid", program.id()).under("in_child").total() == 0);
  CHECK(tree.where("pid", child).under("in_child").total() == 2'000'002);
  CHECK(tree.where("pid", child).under("in_parent").total("alloc_space") == 0);

  const OpenedBundle alone = capture(program, {"--cpu", "0", "--no-children"});
  CHECK(alone.pids == std::vector{program.pid()});
  CHECK(alone.profile("heap").under("in_child").total() == 0);
}

TEST_CASE("an exec during the window starts the figures afresh") {
  Target program{every_allocation({target("heap")})};
  program.command("large");
  OpenCapture open{program, {}};
  program.command("exec");
  program.command("family");
  const OpenedProfile heap = open.end().profile("heap");
  CHECK(heap.under("keep_large").total("alloc_space") == 0);
  CHECK(heap.under("grow").total() == 70'001);
}

TEST_CASE("a program that closes every descriptor still gives its heap, as the region grows") {
  const Confinement user{.as_ordinary_user = true};
  Target program{with_probe({target("heap")}, {"--heap-rate", "1KiB"}), user};
  program.command("close");
  program.command("small");
  const OpenedProfile heap = capture(program, {"--cpu", "0"}, user).profile("heap");
  CHECK_NEAR(heap.under("keep_small").total(), 208e6, tolerance(208e6, 1024));
}

TEST_CASE("a full region loses stacks but not totals, and shows no false leak") {
  Target program{with_probe({target("heap")}, {"--heap-rate", "1KiB"}),
                 {.limits = {{RLIMIT_FSIZE, 1 << 20}}}};
  program.command("small");
  program.command("freed");
  const OpenedBundle bundle = capture(program);
  CHECK(bundle["heap"].status == "partial");
  CHECK(bundle["heap"].lost > 0);
  const OpenedProfile lost = bundle.profile("heap").under("[lost]").where("bytes", "500");
  CHECK_NEAR(lost.total("alloc_space"), 1e9, tolerance(1e9, 1024));
  CHECK(lost.total("inuse_space") == 0);
}

TEST_CASE("a heap that cannot be seen is unavailable, with the reason") {
  const auto reason_for = [](const Arguments& command) {
    Target program{command};
    const OpenedBundle bundle = capture(program);
    CHECK(bundle["heap"].status == "unavailable");
    CHECK(bundle["goroutine"].status == "ok");
    CHECK(program.finish().status == 0);
    return bundle["heap"].reason;
  };
  CHECK(reason_for({target("heap")}) == "no probe in this process");
  CHECK(contains(reason_for(with_probe({target("own_malloc")})), "a malloc of its own"));
  CHECK(
      contains(reason_for(with_probe({target("heap")}, {"--heap-rate", "0"})), "sampling is off"));
}

TEST_CASE("a probe that may make no file has its region in anonymous memory") {
  const Confinement host = each_of({"no memfd", "no file size"}) == "no memfd"
                               ? Confinement{.refused_syscalls = {SYS_memfd_create}}
                               : Confinement{.limits = {{RLIMIT_FSIZE, 4096}}};
  const Target program{with_probe({target("heap")}), host};
  CHECK(capture(program)["heap"].status == "ok");
}

TEST_CASE("rates are shown, changed, turned off and restored, and totals stay right") {
  Target program{with_probe({target("heap")})};
  const auto rates = [&](const Arguments& options) {
    const Result result = run(Arguments{profpack(), "rates", program.id()} + options);
    REQUIRE_MESSAGE(result.status == 0, result.err);
    return result.out.substr(result.out.find('\n') + 27);
  };
  CHECK(rates({}) == "512KiB     10us        1\n");
  program.command("freed");
  CHECK(rates({"--heap-rate", "32k", "--mutex-fraction", "5"}) == "32KiB      10us        5\n");
  program.command("freed");
  const OpenedBundle changed = capture(program);
  CHECK(changed["heap"].status == "ok");
  CHECK(changed.profile("heap").period == 32'768);
  check_site(changed.profile("heap"), "free_all", 2e9, 0);

  CHECK(rates({"--off"}) == "0          0           0\n");
  CHECK(rates({"--off"}) == "0          0           0\n");
  program.command("large");
  CHECK(rates({"--on"}) == "32KiB      10us        5\n");
  program.command("small");
  const OpenedBundle resumed = capture(program);
  CHECK(resumed["heap"].status == "partial");
  CHECK(resumed.profile("heap").under("keep_large").total() == 0);
  check_site(resumed.profile("heap"), "keep_small", 208e6, 208e6);
}

TEST_SUITE_END();

}  // namespace profpack::test
