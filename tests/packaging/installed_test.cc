#include "installed.h"

#include <fcntl.h>

#include <fstream>

#include "unit_cgroup.h"

namespace profpack::test {
namespace {

std::string text_of(const std::string& path) { return read_file_at(AT_FDCWD, path).value_or(""); }

// The words of every line that starts with `key`, after it.
Arguments setting(const std::string& file, const std::string& key) {
  return words_of(run({"sed", "-n", "s/^" + key + "//p", installed_file(file)}).out);
}

std::string rendered(const std::string& page) {
  const Result result = run({"groff", "-man", "-Tutf8", "-ww", "-rCHECKSTYLE=1", "-P-cbou",
                             installed_file("man1/" + page + ".1")});
  CHECK(result.status == 0);
  CHECK(result.err == "");
  return result.out;
}

// As root, with the capabilities that the unit keeps, less one.
Arguments as_the_service(const std::string& without = "") {
  std::string kept = "--bounding-set=-all";
  for (const std::string& name : setting("profpack.service", "CapabilityBoundingSet=")) {
    if (name != without) kept += ",+" + name.substr(std::string_view{"CAP_"}.size());
  }
  return {"setpriv", kept, "--no-new-privs", profpack()};
}

}  // namespace

TEST_SUITE_BEGIN("packaging");

TEST_CASE("each command has a manual page, without warnings and with all its options") {
  const std::string overview = rendered("profpack");
  for (const std::string& command : listed_commands()) {
    CHECK_CONTAINS(overview, "profpack-" + command + "(1)");
    const std::string page = rendered("profpack-" + command);
    for (const std::string& option : listed_options(command)) CHECK_CONTAINS(page, option);
    CHECK_CONTAINS(page, "profpack " + command + " [OPTION]...");
  }
  CHECK(!contains(overview, "profpack-manual"));
  // An example can be pasted: its quotes and hyphens stay ASCII.
  CHECK_CONTAINS(rendered("profpack-serve"), "--unix-socket /run/profpack.sock 'http://localhost/");
}

TEST_CASE("systemd-analyze finds nothing to say about the units") {
  // The units name the program where it will be, and not where it is staged.
  const std::string program = setting("profpack.service", "ExecStart=").at(0);
  CHECK(installed_tree() + program == profpack());
  fs::copy(fs::path{installed_file("profpack.service")}.parent_path(), ".");
  REQUIRE(run({"sh", "-c", R"(sed -i "s|=$0|=$1|" *.service)", program, profpack()}).status == 0);
  const Result result =
      run({"env", "MANPATH=" + installed_file("share/man"), "systemd-analyze", "verify",
           "--recursive-errors=no", "./profpack.service", "./profpack.socket",
           "./profpack-capture@redis.service", "./profpack-capture@redis.timer"});
  CHECK(result.status == 0);
  CHECK(result.out + result.err == "");
}

TEST_CASE("the service's capabilities are enough for another user's process") {
  SKIP_UNLESS(is_root(), "root");
  const Target heap{with_probe({target("heap")}), {.as_ordinary_user = true}};
  const Arguments request{"capture", heap.id(), "--cpu", "100ms", "--strict", "-o", "-"};
  for (const char* source : {"auto", "timer", "ptrace"}) {
    const Result result = run(as_the_service() + request + Arguments{"--cpu-source", source});
    CHECK_MESSAGE(result.status == 0, source, result.err);
  }
  for (const char* needed : {"CAP_SYS_PTRACE", "CAP_DAC_OVERRIDE"}) {
    CHECK_MESSAGE(run(as_the_service(needed) + request).status != 0, needed);
  }
}

TEST_CASE("a unit is found by its alias, as Debian's redis is") {
  SKIP_UNLESS(is_root(), "root");
  const std::string unit = "real-" + std::to_string(getpid());
  Target hierarchy{unit_cgroup(unit)};
  Target parked{{target("parked")}};
  hierarchy.command(parked.id());
  const Result result = run({"unshare", "--mount", "sh", "-ec", R"(
      mount -t tmpfs none /run; mkdir -p /run/systemd/system
      ln -s /lib/systemd/system/$1.service /run/systemd/system/alias.service
      "$0" capture --unit alias --cpu 0 -o -)",
                             profpack(), unit});
  REQUIRE_MESSAGE(result.status == 0, result.err);
  CHECK(OpenedBundle{result.out}.pids == std::vector{parked.pid()});
  parked.signal(SIGKILL);
  parked.finish();
  CHECK(hierarchy.finish().status == 0);
}

TEST_CASE("the drop-in's environment gives a program the probe") {
  Arguments environment = setting("examples/probe.conf", "Environment=");
  environment.at(0).insert(std::string_view{"LD_PRELOAD="}.size(), installed_tree());
  const Target heap{Arguments{"env"} + environment + Arguments{target("heap")}};
  CHECK(capture(heap).entries.at("heap").source == "probe");
}

TEST_CASE("installing again keeps the administrator's configuration") {
  const std::string config = installed_tree() + setting("profpack.service", "ExecStart=").back();
  const std::string script = source_file("packaging/install-if-absent");
  CHECK_CONTAINS(text_of(config), "profpack-serve(1)");
  std::ofstream{"edited.toml"} << "keep = 7\n";
  REQUIRE(run({script, config, "edited.toml"}).status == 0);
  CHECK(text_of("edited.toml") == "keep = 7\n");
}

TEST_SUITE_END();

}  // namespace profpack::test
