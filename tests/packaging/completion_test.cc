#include <fstream>
#include <set>

#include "installed.h"

using Words = std::set<std::string>;

template <>
struct doctest::StringMaker<Words> {
  static String convert(const Words& words) {
    std::string text;
    for (const std::string& word : words) text += word + " ";
    return text.c_str();
  }
};

namespace profpack::test {
namespace {

// Shells differ in whether a candidate repeats what comes before an = or a comma.
Words offered(const std::string& shell, const std::string& line) {
  const std::map<std::string, std::string> files{
      {"bash", "bash-completion/completions/profpack.bash"},
      {"zsh", "zsh/site-functions/_profpack"},
      {"fish", "fish/vendor_completions.d/profpack.fish"}};
  const Result result =
      run({source_file("tests/packaging/complete"), shell, installed_file(files.at(shell)), line});
  REQUIRE_MESSAGE(result.status == 0, result.err);
  CHECK(result.err == "");
  Words words;
  for (std::string word : words_of(result.out)) {
    if (word.ends_with('=') || word.ends_with('/') || word.ends_with(',')) word.pop_back();
    words.insert(word.substr(word.find_last_of("=,") + 1));
  }
  return words;
}

Words set_of(const std::vector<std::string>& words) { return {words.begin(), words.end()}; }

}  // namespace

TEST_SUITE_BEGIN("packaging");

TEST_CASE("each shell completes exactly the commands and the options that the help lists") {
  const std::string shell = each_of({"bash", "zsh", "fish"});
  CHECK(offered(shell, "profpack ") == set_of(listed_commands()));
  for (const std::string& command : listed_commands()) {
    CAPTURE(command);
    CHECK(offered(shell, "profpack " + command + " --") == set_of(listed_options(command)));
  }
}

TEST_CASE("each shell completes values, targets, files and the command under run") {
  const std::string shell = each_of({"bash", "zsh", "fish"});
  const Target parked{{target("parked")}};
  std::ofstream{"old.tar"} << "";
  fs::create_directory("older");

  CHECK(offered(shell, "profpack capture --cpu-source per").contains("perf-user"));
  CHECK(offered(shell, "profpack capture --cpu-source=ptr") == Words{"ptrace"});
  CHECK(offered(shell, "profpack capture --only cpu,hea") == Words{"heap"});
  CHECK(offered(shell, "profpack capture --tag a=b --cpu 1s parke").contains("parked"));
  CHECK(!offered(shell, "profpack capture --cpu parke").contains("parked"));
  CHECK(offered(shell, "profpack serve --listen :6060 --user roo").contains("root"));
  CHECK(offered(shell, "profpack capture -o old") == Words{"old.tar", "older"});
  CHECK(offered(shell, "profpack run --cpu 1s -- systemd-analy") == Words{"systemd-analyze"});
  CHECK(offered(shell, "profpack run -- cat old.") == Words{"old.tar"});
}

TEST_SUITE_END();

}  // namespace profpack::test
