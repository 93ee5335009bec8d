// The commands of the README and of the symptom page, run as they are written.
#include "manual.h"

#include <map>

#include "installed.h"

namespace profpack::test {
namespace {

Arguments lines_of(const std::string& text) {
  std::istringstream stream{text};
  Arguments lines;
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

Arguments commands_in(const std::string& text) {
  Arguments commands;
  for (const std::string& block : examples_in(text, "sh")) commands = commands + lines_of(block);
  return commands;
}

// The page's sections by their headings, which are spelled as in it_was_slow.
std::map<std::string, std::string> sections_of(const std::string& page) {
  std::map<std::string, std::string> sections;
  std::string name;
  for (const std::string& line : lines_of(page)) {
    if (line.starts_with("## ")) {
      name.clear();
      for (const char c : line.substr(3)) name += c == ' ' ? '_' : static_cast<char>(tolower(c));
    } else if (!name.empty()) {
      sections[name] += line + "\n";
    }
  }
  return sections;
}

// Gives what the commands printed. Their windows are shorter than the default.
std::string play(const std::string& scene, const Arguments& commands) {
  const fs::path build = fs::read_symlink("/proc/self/exe").parent_path().parent_path();
  const Result result =
      run(Arguments{"unshare", "--pid", "--net", "--mount-proc", "--kill-child", "sh", "-c",
                    R"(PATH=$0:$PATH exec env "$@")", fs::path{profpack()}.parent_path(),
                    "PROFPACK_CPU=" + std::string{scene == "it_grows" ? "1s" : "500ms"},
                    "BUILD=" + build.string(), source_file("tests/packaging/scenes"), scene} +
          commands);
  REQUIRE_MESSAGE(result.status == 0, result.out, result.err);
  return result.out;
}

}  // namespace

TEST_SUITE_BEGIN("manual");

TEST_CASE("the README's commands lead a newcomer to a profile") {
  SKIP_UNLESS(is_root(), "root");
  Arguments commands = commands_in(manual_page("README.md"));
  // These two have brought this test here, and installed the profpack that it runs.
  for (const char* done : {"tests/run ", "meson install -C build "}) {
    CHECK(std::erase_if(commands, [&](const auto& line) { return line.starts_with(done); }) == 1);
  }
  const std::string output = play("install_and_run", commands);
  CHECK(fs::exists("build/quickstart/profiles/cpu.pb.gz"));
  CHECK(OpenedBundle::from_file("redis.tar.gz")["heap"].source == "probe");
  CHECK(fs::exists("report.html"));
  CHECK(OpenedBundle::from_file("redis.tar.gz").profile("cpu").under("processCommand").total() > 0);
  CHECK_CONTAINS(output, "redis-server: pid ");
}

TEST_CASE("each symptom's commands lead to the cause that its page shows") {
  SKIP_UNLESS(is_root(), "root");
  const std::map<std::string, Arguments> causes{
      {"it_crashed", {"CRITICAL     crash in debugCommand: a write to read-only memory"}},
      {"it_hangs", {"WARNING      no progress: 2 threads", "pay (transfer.py)", "refund (trans"}},
      {"it_is_slow", {"hottest path: ", "keysCommand"}},
      {"it_was_slow", {"spike: ", "keysCommand"}},
      {"it_grows", {"resident memory growing: lpInsert"}},
      {"a_customer_has_the_problem",
       {"descriptors near the limit", "-c 64", "on host-1", "attachments/memcached.log"}},
  };
  for (const auto& [scene, section] : sections_of(manual_page("docs/symptoms.md"))) {
    SUBCASE(scene.c_str()) {
      const std::string output = play(scene, commands_in(section));
      for (const std::string& cause : causes.at(scene)) {
        CHECK_CONTAINS(output, cause);
        CHECK_CONTAINS(examples_in(section, "text").front(), cause);
      }
      if (scene == "it_crashed") {
        CHECK_CONTAINS(run({profpack(), "show", "core.tar.gz"}).out, causes.at(scene).front());
      }
    }
  }
}

TEST_CASE("the manual's crontab finds profpack where it is installed") {
  const Arguments crontab = lines_of(examples_in(manual_page("docs/unattended.md"), "crontab")[0]);
  // Cron's default, then the crontab's own; both inside the installed tree.
  const Result found = run({"bash", "-ec", R"(
      PATH=/usr/bin:/bin; eval "$1"; PATH=$0${PATH//:/:$0}
      read -r _ _ _ _ _ program _ <<<"$2"; command -v "$program")",
                            installed_tree(), crontab.at(0), crontab.at(1)});
  CHECK(found.out == profpack() + "\n");
}

TEST_SUITE_END();

}  // namespace profpack::test
