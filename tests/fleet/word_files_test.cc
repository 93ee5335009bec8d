// Token files, pidfiles and the file of --upload-from, as people type and save them.
#include <fmt/format.h>

#include "fixtures.h"
#include "tests/schedule/unattended.h"

namespace profpack::test::fleet {
namespace {

std::string among_comments(const std::string& word) {
  return fmt::format("\xef\xbb\xbf# from the vault\r\n\r\n  #old\r\n\t{} \r\n# {}\r\n", word,
                     std::string(9000, '-'));
}

// Each with the cause that it is refused for.
std::map<std::string, std::string> mistyped(const std::string& name, const std::string& word) {
  return {{name + " = " + word, "has 3 words instead of one"},
          {word + "\n" + word, "has 2 words instead of one"},
          {name + "=" + word, "has a name before the value"},
          {'"' + word + '"', "has quotes around the value"},
          {word + "\u00a0", "cannot be seen"},
          {"#" + word, "has only comments"}};
}

TEST_SUITE("word_files") {
  TEST_CASE("a comment in a token file is not the password") {
    const Target served{{target("grower")}};
    write_file("token", among_comments("c2VzYW1l#=="));
    const Agent agent{{served.id(), "--listen", ":0", "--token-file", "token"}};
    const auto status_with = [&](const std::string& token) {
      return get_url(agent.url + "/metrics", {"-H", "Authorization: Bearer " + token}).status;
    };
    CHECK(status_with("#") == 401);
    CHECK(status_with("#old") == 401);
    CHECK(status_with("c2VzYW1l#==") == 200);
  }

  TEST_CASE("a token file with anything but one word is refused with the cause, and not quoted") {
    const Target served{{target("grower")}};
    for (const auto& [text, cause] : mistyped("TOKEN", "sesame")) {
      write_file("token", text);
      for (const Arguments& command :
           {Arguments{"serve", served.id(), "--listen", ":0", "--token-file", "token"},
            Arguments{"capture", "http://localhost", "--url-socket=none",
                      "--url-token-file=token"}}) {
        const Result result = run(Arguments{profpack()} + command);
        CHECK(result.status == 2);
        CHECK_CONTAINS(result.err, cause);
        CHECK(!contains(result.err, "sesame"));
      }
    }
  }

  TEST_CASE("the file of --upload-from gives its one link, or is refused with the cause") {
    const Store store;
    const Target program{{target("grower")}};
    const std::string link = store.url() + "/desk/ticket?Signature=link-secret";
    const Arguments command =
        store.client({"capture", program.id(), "--only", "thread", "--upload-from", "link"});
    for (const auto& [text, cause] : mistyped("url", link)) {
      write_file("link", text);
      const Result result = run(command);
      CHECK(result.status == 2);
      CHECK_CONTAINS(result.err, cause);
    }
    write_file("link", "# " + store.url() + "/desk/old?Signature=link-secret\n" + link);
    CHECK(run(command).status == 0);
    CHECK(Store::writes() == std::vector<std::string>{"objects/desk/ticket"});
  }

  TEST_CASE("a pidfile's pid is its first word after any comments") {
    const Target program{{target("grower")}};
    const auto capture_with = [&](const std::string& text) {
      write_file("pid", text);
      return run({profpack(), "capture", "--pidfile", "pid", "--only", "thread", "-o", "-"});
    };
    for (const std::string& text :
         {among_comments(program.id()), program.id() + "\n/var/lib/postgresql\n1767322800\n5432\n",
          program.id() + " 5000000\n"}) {
      const Result result = capture_with(text);
      REQUIRE_MESSAGE(result.status == 0, result.err);
      CHECK(OpenedBundle{result.out}.pids == std::vector{program.pid()});
    }
    for (const std::string& text : {"pid = " + program.id(), "# " + program.id()}) {
      CHECK_CONTAINS(capture_with(text).err, "does not start with a pid");
    }
  }
}

}  // namespace
}  // namespace profpack::test::fleet
