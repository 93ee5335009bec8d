// A frame has the name of the code that ran, or none.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "shell.h"
#include "sources.h"

namespace profpack::test {
namespace {

constexpr double kBlock = 1'000'001;
const Confinement kUser{.as_ordinary_user = true};

Chain chain_of(const std::string& side) {
  return {side + "::inner", side + "::middle", side + "::outer", "run_chain"};
}

double total_in_chain(OpenedProfile profile, const std::string& side) {
  std::erase_if(profile.samples,
                [&](const OpenedSample& sample) { return !sample.has_chain(chain_of(side)); });
  return profile.total();
}

double total_ending_in(OpenedProfile profile, const std::string& prefix) {
  std::erase_if(profile.samples, [&](const OpenedSample& sample) {
    return !sample.functions.front().starts_with(prefix);
  });
  return profile.total();
}

// Of the chain's calls, from the one to malloc outwards.
std::string places_of_chain(const OpenedProfile& heap) {
  const OpenedSample sample = heap.under("a::inner").samples.at(0);
  std::string places;
  for (const std::string& place : std::span{sample.places}.first(4)) {
    places += place.substr(place.rfind('/') + 1) + " ";
  }
  return places;
}

std::string line_with(const std::string& text) {
  const std::string found =
      shell(fmt::format("grep -nF '{}' '{}'", text, source_file("tests/truthful/chain.cc")));
  return "chain.cc:" + found.substr(0, found.find(':')) + " ";
}

std::string build_id_of(const std::string& file) {
  return shell("readelf -n " + file + " | sed -n 's/.*Build ID: //p' | tr -d '\\n'");
}

void copy_without_build_id(const std::string& name, const std::string& copy) {
  shell("objcopy --remove-section .note.gnu.build-id " + target(name) + " " + copy);
}

OpenedBundle heap_bundle_of(const std::string& library) {
  Target host{fully_probed({target("chain-host")})};
  host.command("load " + library);
  host.command("run 1");
  OpenedBundle bundle = capture(host, {"--only", "heap"});
  CHECK(total_in_chain(bundle.profile("heap"), "a") == kBlock);
  return bundle;
}

void check_has_lines(const std::string& library) {
  const OpenedBundle bundle = heap_bundle_of(library);
  CHECK(places_of_chain(bundle.profile("heap")) ==
        places_of_chain(heap_bundle_of(target("chain-a.so")).profile("heap")));
  CHECK_FALSE(contains(bundle.notes, "lack lines"));
}

void check_lacks_lines(const std::string& library, const std::string& why) {
  const OpenedBundle bundle = heap_bundle_of(library);
  CHECK(places_of_chain(bundle.profile("heap")) == ":0 :0 :0 :0 ");
  CHECK_CONTAINS(bundle.notes, "lib.so lack lines or inlined calls: " + why);
}

// A program that is started by naming its loader is not what the kernel takes for the program.
std::string by_loader(const std::string& command) {
  fs::create_symlink(shell("ldd /bin/sh | grep -o '/.*/ld-linux[^ ]*' | tr -d '\\n'"), "by-loader");
  return "./by-loader " + command;
}

}  // namespace

TEST_SUITE_BEGIN("symbols");

TEST_CASE("a chain of calls has the same names and lines from every linker and kind of build") {
  std::vector<std::string> programs;
  std::vector<std::string> libraries{"chain-pruned", "chain-split", "chain-zipped",
                                     "chain-lto",    "chain-based", "chain-packed"};
  for (const std::string linker : {"bfd", "gold", "lld", "mold"}) {
    programs.insert(programs.end(), {linker + "-pie", linker + "-fixed"});
    libraries.push_back(linker + "-shared");
  }
  std::string script;
  for (const std::string& name : programs) script += target(name) + " 'run 60' & ";
  for (const std::string& name : libraries) {
    fs::create_symlink(target("chain-host"), name);
    script += fmt::format("./{} 'load {}.so' 'run 60' & ", name, target(name));
  }
  script += by_loader(target("lld-pie")) + " 'run 60'; wait";

  const Result result = run({profpack(), "run", "-o", "b.tar", "--heap-rate", "1", "--cpu-hz",
                             "250", "--", "sh", "-c", script});
  REQUIRE_MESSAGE(result.status == 0, result.err);
  const OpenedBundle bundle = OpenedBundle::from_file("b.tar");
  const OpenedProfile cpu = bundle.profile("cpu");
  const OpenedProfile heap = bundle.profile("allocs");
  const std::string places = line_with("std::malloc") + line_with("{ inner(ms)") +
                             line_with("{ middle(ms)") + line_with("::outer(ms)");
  for (const std::string& name : programs + libraries + Arguments{"by-loader"}) {
    CAPTURE(name);
    CHECK(total_in_chain(cpu.where("process", name), "a") >
          0.5 * cpu.where("process", name).total());
    CHECK(total_in_chain(heap.where("process", name), "a") == kBlock);
    const std::string seen = places_of_chain(heap.where("process", name));
    // Where a discarded function's lines lie among the true ones, no line is better than those.
    CHECK_MESSAGE((seen == places || (name == "chain-pruned" && seen == ":0 :0 :0 :0 ")), seen);
  }
}

TEST_CASE("a program that the loader started is named, though it ended before profpack looked") {
  const std::string script =
      "kill -STOP $PPID; " + by_loader(target("lld-pie")) + " 'run 1'; kill -CONT $PPID";
  const Result result = run({profpack(), "run", "-o", "b.tar", "--only", "allocs", "--heap-rate",
                             "1", "--", "sh", "-c", script});
  REQUIRE_MESSAGE(result.status == 0, result.err);
  CHECK(total_in_chain(OpenedBundle::from_file("b.tar").profile("allocs"), "a") == kBlock);
}

TEST_CASE("a plugin that is rebuilt and loaded again gives no sample the other build's names") {
  const std::string source = each_way_or_only(perf_source());
  for (const std::string install : {"cp", "mv"}) {
    CAPTURE(install);
    shell(
        fmt::format("cp {} plugin.so; cp {} next.so", target("chain-a.so"), target("chain-b.so")));
    Target host{fully_probed({target("chain-host")})};
    OpenCapture open{host, dense_samples(source)};
    // An agent that is behind hears of the first build when the second is in its place.
    const bool lags = source == perf_source();
    if (lags) stop_and_wait(open);
    for (const char* command : {"load ./plugin.so", "run 40", "unload"}) host.command(command);
    shell(install + " next.so plugin.so");
    host.command("load ./plugin.so");
    if (lags) open.signal(SIGCONT);
    host.command("start");
    wait_until("the work",
               [&, until = cpu_ns_of(host.pid()) + 60e6] { return cpu_ns_of(host.pid()) > until; });

    const OpenedBundle bundle = open.end();
    const OpenedProfile cpu = bundle.profile("cpu");
    CHECK(cpu.where("thread", "chain-host").under("b::inner").total() == 0);
    CHECK(cpu.where("thread", "endless").under("a::inner").total() == 0);
    CHECK(total_in_chain(cpu, "b") > 0);
    CHECK(total_in_chain(bundle.profile("heap"), "b") == kBlock);
  }
}

TEST_CASE("without build IDs, an unloaded plugin does not take the names of its namesake") {
  const bool is_replaced = each_of({"in another folder", "in its place"}) == "in its place";
  fs::create_directory("next");
  copy_without_build_id("chain-a.so", "plugin.so");
  copy_without_build_id("chain-b.so", "next/plugin.so");
  Target host{fully_probed({target("chain-host")})};
  for (const char* command : {"load ./plugin.so", "run 1", "unload"}) host.command(command);
  const double first_address = host.fact("chain_at");
  if (is_replaced) fs::rename("next/plugin.so", "plugin.so");
  host.command(is_replaced ? "load ./plugin.so" : "load next/plugin.so");
  REQUIRE(host.fact("chain_at") == first_address);
  const OpenedProfile heap = capture(host, {"--only", "heap"}).profile("heap");
  CHECK(heap.under("b::inner").total() == 0);
  CHECK(heap.where("bytes", "1000001").total() == kBlock);
}

TEST_CASE("after perf has dropped the record of a new mapping, no sample has the old one's names") {
  SKIP_UNLESS(!perf_source().empty(), "perf events");
  Target host{{"taskset", "-c", "0", target("chain-host")}};
  host.command("load " + target("chain-a.so"));
  OpenCapture open{host, dense_samples(perf_source())};
  stop_and_wait(open);
  host.command("run 150");
  host.command("reload " + target("chain-lto.so"));
  host.command("unload");
  host.command("load " + target("chain-b.so"));
  open.signal(SIGCONT);
  host.command("start");
  wait_until("the work",
             [&, until = cpu_ns_of(host.pid()) + 150e6] { return cpu_ns_of(host.pid()) > until; });
  const OpenedBundle bundle = open.end();
  const OpenedProfile cpu = bundle.profile("cpu");
  CHECK(bundle["cpu"].lost > 0);
  CHECK(cpu.where("thread", "endless").under("a::inner").total() == 0);
  CHECK(total_in_chain(cpu, "b") > 0);
  // Dropped records that were no samples stand for no CPU time.
  CHECK(cpu.total() < 1.2 * cpu_ns_of(host.pid()));
}

TEST_CASE("after an upgrade, a library has its running build's names, or that build's ID") {
  const Confinement user =
      each_of({"as the caller", "as a user"}) == "as a user" ? kUser : Confinement{};
  shell(fmt::format("cp {} app; cp {} lib.so", target("chain-host"), target("chain-a.so")));
  Target host{fully_probed({"./app"}), user};
  host.command("load ./lib.so");
  host.command("start");
  shell(fmt::format("cp {} new; mv new app; cp {} new; mv new lib.so", target("busy"),
                    target("chain-b.so")));
  const OpenedBundle bundle = capture(host, {"--cpu", "100ms"}, user);
  for (const std::string name : {"cpu", "goroutine", "heap"}) {
    CAPTURE(name);
    const OpenedProfile profile = bundle.profile(name);
    CHECK(profile.under("b::inner").total() == 0);
    CHECK(std::ranges::count(profile.build_ids, build_id_of(target("chain-a.so"))) == 1);
    if (is_root() && !user.as_ordinary_user) CHECK(total_in_chain(profile, "a") > 0);
  }
  CHECK(bundle["cpu"].rooted >= 0.97);
  CHECK(bundle.profile("threadcreate").under("start_endless_chain").total() == 1);
  if (user.as_ordinary_user) CHECK_CONTAINS(bundle.notes, "lib.so");
}

TEST_CASE("in a container, the probe's events have the inner program's names and the outer ids") {
  SKIP_UNLESS(is_root(), "root");
  fs::copy_file(target("chain-b.so"), "lib.so");
  Target box{Arguments{"unshare", "--mount", "--pid", "--fork", "sh", "-ec",
                       R"(mount --bind "$0" lib.so; exec "$@")", target("chain-a.so")} +
             fully_probed({target("chain-host")})};
  box.command("load ./lib.so");
  box.command("start");
  const OpenedBundle bundle = capture(box, {"--cpu", "300ms", "--cpu-source", "timer"});
  const OpenedProfile running = bundle.profile("goroutine").under("a::inner");
  const std::string tid = running.samples.at(0).labels.at("tid");
  CHECK(shell("cat /proc/" + tid + "/comm") == "endless\n");
  CHECK(total_in_chain(bundle.profile("cpu").where("tid", tid), "a") > 0);
  CHECK(total_in_chain(bundle.profile("heap"), "a") == kBlock);
  CHECK_CONTAINS(bundle.files.at("threads.txt"), "\ncreated by start_endless_chain\n");
}

TEST_CASE(
    "a chroot's programs get their own names, with another build at each path on the far side") {
  SKIP_UNLESS(is_root(), "root");
  const bool starts_inside = each_of({"started inside", "entered later"}) == "started inside";
  const std::string library = fs::current_path() / "lib.so";
  shell(fmt::format(
      "mkdir -p jail$PWD; cp {} lib.so; cp {} jail$PWD/lib.so; cp {} jail/app; "
      "cp --parents $(ldd jail/app | grep -o '/[^ ]*') {} jail",
      target(starts_inside ? "chain-b.so" : "chain-a.so"),
      target(starts_inside ? "chain-a.so" : "chain-b.so"), target("chain-host"), probe_library()));
  Target host{fully_probed(starts_inside ? Arguments{"/usr/sbin/chroot", "jail", "/app"}
                                         : Arguments{target("chain-host")})};
  host.command("load " + library);
  if (!starts_inside) host.command("chroot jail");
  host.command("start");
  const OpenedBundle bundle = capture(host, {"--cpu", "100ms"});
  for (const std::string name : {"cpu", "goroutine", "heap"}) {
    CAPTURE(name);
    CHECK(total_in_chain(bundle.profile(name), "a") > 0);
    CHECK(bundle.profile(name).under("b::inner").total() == 0);
  }
}

TEST_CASE("packed DWARF gives its lines, and damaged DWARF leaves the symbols and a note") {
  const std::string packing = each_of({"none", "zlib", "zlib-gnu", "zstd"});
  shell("objcopy --compress-debug-sections=" + packing + " " + target("chain-a.so") + " lib.so");
  check_has_lines("./lib.so");

  // The first unit's header, or the packed stream.
  shell(std::string{packing == "none" ? "skip=4" : "skip=26"} + R"(
        at=$(objdump -h lib.so | awk '$2 ~ /debug_info$/ { print $6 }')
        dd if=/dev/zero of=lib.so bs=1 seek=$((0x$at + skip)) count=200 conv=notrunc 2>&1)");
  check_lacks_lines("./lib.so", "its DWARF is damaged");
}

TEST_CASE("DWARF that dwz has shared gives its lines, or a note if the shared file is gone") {
  fs::copy_file(target("chain-a.so"), "lib.so");
  shell("cp lib.so twin.so; dwz -m shared.dwz lib.so twin.so");
  check_has_lines("./lib.so");

  fs::remove("shared.dwz");
  check_lacks_lines("./lib.so", "the dwz file that its DWARF needs is missing");
}

TEST_CASE("a debug link with no build ID is believed by its checksum only") {
  const bool is_own = each_of({"its own", "another build's"}) == "its own";
  copy_without_build_id("lld-shared.so", "lib.so");
  shell(
      "objcopy --only-keep-debug --compress-debug-sections lib.so lib.debug; strip lib.so; "
      "objcopy --add-gnu-debuglink=lib.debug lib.so");
  if (!is_own) shell("objcopy --only-keep-debug " + target("chain-b.so") + " lib.debug");
  Target host{fully_probed({target("chain-host")})};
  host.command("load ./lib.so");
  host.command("run 1");
  const OpenedBundle bundle = capture(host, {"--only", "heap"});
  CHECK(total_in_chain(bundle.profile("heap"), "a") == (is_own ? kBlock : 0));
  CHECK(total_ending_in(bundle.profile("heap"), "lib.so+0x") == (is_own ? 0 : kBlock));
  CHECK(contains(bundle.notes, "lib.debug was refused") == !is_own);
}

TEST_CASE("in a stripped library, an export gets no samples from the hidden function after it") {
  REQUIRE(
      contains(shell("nm -nC " + target("chain-a.so") + " | grep -A1 unused_export"), "a::inner"));
  shell("strip -o lib.so " + target("chain-a.so"));
  Target host{{target("chain-host")}};
  host.command("load ./lib.so");
  host.command("start");
  const OpenedProfile cpu =
      capture(host, {"--cpu", "200ms", "--only", "cpu"}).profile("cpu").under("run_chain");
  CHECK(cpu.under("a::unused_export").total() == 0);
  CHECK(total_ending_in(cpu, "lib.so+0x") > 0.5 * cpu.total());
}

TEST_SUITE_END();

}  // namespace profpack::test
