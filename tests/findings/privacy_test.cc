#include <fmt/format.h>

#include "agent.h"
#include "agent/privacy/anonymize.h"
#include "agent/privacy/masking.h"
#include "agent/privacy/pseudonyms.h"
#include "found.h"

namespace profpack::test {
namespace {

std::string joined(const auto& words) { return fmt::format("{}", fmt::join(words, "|")); }

// Arguments are separated by |.
std::string masked(std::string line) {
  std::ranges::replace(line, '|', '\0');
  return joined(masked_arguments(split_arguments(line)));
}

}  // namespace

TEST_SUITE_BEGIN("privacy");

TEST_CASE("markers in the target and in profpack's own command appear in no member") {
  const Arguments program{"env", "PLANTED=MARKER-environment", target("load_faults"),
                          "MARKER-argument"};
  Target planted{each_of({"probe", "none"}) == "probe" ? with_probe(program, {"--heap-rate", "1"})
                                                       : program};
  planted.command("plant MARKER");
  planted.command("paced");
  const Result result =
      run({"env", "OWN=MARKER-own-environment", profpack(), "capture", planted.id(), "--cpu",
           "100ms", "--trace", "100ms", "-o", "MARKER-own-argument.tar"});
  REQUIRE_MESSAGE(result.status == 0, result.err);
  const OpenedBundle bundle = OpenedBundle::from_file("MARKER-own-argument.tar");
  CHECK(members_with(bundle, "MARKER") == "");
  CHECK_CONTAINS(members_with(bundle, "load_faults"), "profiles/goroutine.pb.gz");
}

TEST_CASE("arguments that look like secrets are masked") {
  const std::map<std::string, std::string> cases{
      {"db|--password|two words|--port|5432", "db|--password|***|--port|5432"},
      {"db|--db-password=a b&c|--apiKey=x|-Dauth.token=y",
       "db|--db-password=***|--apiKey=***|-Dauth.token=***"},
      {"env|AWS_SECRET_ACCESS_KEY=x/y|HOME=/srv", "env|AWS_SECRET_ACCESS_KEY=***|HOME=/srv"},
      {"redis-server|--requirepass|-x", "redis-server|--requirepass|***"},
      {"redis-cli|-a|hunter|get", "redis-cli|-a|***|get"},
      {"mysql|-uroot|-phunter", "mysql|-uroot|-p***"},
      {"sshpass|-p|hunter|ssh", "sshpass|-p|***|ssh"},
      {"curl|-u|me:hunter|-H|Authorization: Basic bWU=", "curl|-u|me:***|-H|Authorization: ***"},
      {"app|postgres://me:p@ss/w@db:5432/x", "app|postgres://me:***@db:5432/x"},
      {"app|--dsn=me:hunter@tcp(db)/x", "app|--dsn=me:***@tcp(db)/x"},
      {"app|https://h/p?a=1&access_token=x&b=2", "app|https://h/p?a=1&access_token=***&b=2"},
      {"app|host=db password='a b' user=me", "app|host=db password=*** user=me"},
      {R"(app|{"secret": "a\"b", "n": 1})", R"(app|{"secret": ***, "n": 1})"},
      {"sh|-c|run --token 'a b' --fast", "sh|-c|run --token *** --fast"},
      {"server: worker --secret hunter", "server: worker --secret ***"},
      {"app|ghp_abcdefghijkl|--id=9f86d081884c7d659a2feaa0c55ad015", "app|***|--id=***"},
      {"app|eyJhbGciOiJub25lIn0.e30.c2ln|-----BEGIN KEY-----\nabc", "app|***|***"}};
  for (const auto& entry : cases) CHECK(masked(entry.first) == entry.second);
}

TEST_CASE("ordinary arguments are kept") {
  for (const std::string line :
       {"auth|serve|-p|8080|-p8080|-pidfile|/run/a.pid", "app|--keyspace=users|--author|me||-v",
        "app|--no-auth|--max-connections=100000|http://db:5432/path",
        "app|me@example.org|--user|me",
        "/usr/lib/x86_64-linux-gnu/app|--config=/etc/app/production-eu-west-1.yaml",
        "java|com.example.billing.InvoiceServiceMain|-XX:MaxGCPauseMillis=200"}) {
    CHECK(masked(line) == line);
  }
}

TEST_CASE("--with-args adds the arguments, masked, here and through an agent") {
  const Target program{{target("load_faults"), "--level", "3", "--password", "MARKER", "\x1b[2J"}};
  const Agent agent{{}};
  const Arguments way =
      each_of({"here", "agent"}) == "here" ? Arguments{} : Arguments{"--agent", "agent.sock"};
  const Found found{capture(program, Arguments{"--cpu", "0", "--with-args"} + way)};
  CHECK(joined(found.manifest.processes(0).args()) ==
        target("load_faults") + "|--level|3|--password|***|\\x1b[2J");
  CHECK(members_with(found.bundle, "MARKER") == "");
  CHECK(
      Found{capture(program, Arguments{"--cpu", "0", "--anonymize"} + way)}.manifest.anonymized());
}

TEST_CASE("an agent gives another user's arguments only if it was started to") {
  SKIP_UNLESS(is_root(), "root");
  const bool is_allowed = each_of({"allowed", "not"}) == "allowed";
  const Target program{{target("load_faults"), "visible"}};
  const Agent agent{Arguments{program.id(), "--socket-mode", "666"} +
                    (is_allowed ? Arguments{"--with-args"} : Arguments{})};
  const Confinement stranger{.as_ordinary_user = true};
  const Reply asked = get("/v1/captures?cpu=0&with_args=1", {"-X", "POST"}, stranger);
  CHECK(asked.status == (is_allowed ? 200 : 403));
  CHECK(contains(asked.body, "\"visible\"") == is_allowed);
  const Reply plain = get("/v1/captures?cpu=0", {"-X", "POST"}, stranger);
  CHECK(plain.status == 200);
  CHECK(!contains(plain.body, "\"visible\""));
}

TEST_CASE("--anonymize replaces the host, the user and the home in every member") {
  SKIP_UNLESS(is_root() && run({"unshare", "-u", "true"}).status == 0, "root, and a UTS namespace");
  fs::create_directories("home/zelda/bin");
  fs::copy_file(target("load_faults"), "home/zelda/bin/app");
  Target program{with_probe({"home/zelda/bin/app", "--owner=zelda", "https://hidden.example/"})};
  program.command("name zelda@kakariko");
  const auto captured = [&](const Arguments& more) {
    return Found{OpenedBundle{
        run(Arguments{"unshare", "-u", "sh", "-ec", R"(hostname kakariko.hyrule; exec "$@")", "sh",
                      profpack(), "capture", program.id(), "--cpu", "200ms", "--trace", "100ms",
                      "--with-args", "--tag", "on=KAKARIKO", "-o", "-"} +
            more)
            .out}};
  };
  const Found plain = captured({});
  const Found hidden = captured({"--anonymize"});
  for (const std::string name : {"zelda", "kakariko", "KAKARIKO", "hyrule", "hidden.example"}) {
    CAPTURE(name);
    CHECK(members_with(plain.bundle, name) != "");
    CHECK(members_with(hidden.bundle, name) == "");
  }
  CHECK(hidden.bundle.paths == plain.bundle.paths);
  CHECK(hidden.manifest.host() == "host-1");
  CHECK(hidden.manifest.processes(0).args(1) == "--owner=user-1");
  const OpenedProfile threads = hidden.bundle.profile("goroutine");
  CHECK(threads.where("thread", "user-1@host-1").under("paced_loop").total() == 1);
  CHECK(threads.mappings.at(0).ends_with("/home/user-1/bin/app"));
}

TEST_CASE("a pseudonym replaces whole names only, and always the same one") {
  Pseudonyms names;
  names.add_host("db1.corp.example");
  names.add_user("ann", "/srv/people/ann/");
  names.add_user("root", "/root");
  names.add_homes_in("/home/al/x /home/user/y");
  CHECK(names.replace_in("db1 db10 db1.corp.example:80") == "host-1 db10 host-1:80");
  CHECK(names.replace_in("ann channel /srv/people/ann/src") == "user-1 channel /home/user-1/src");
  CHECK(names.replace_in("/home/al/x al.c /home/alf") == "/home/user-2/x al.c /home/alf");
  CHECK(names.replace_in("-I/root/a /srv/root as root") == "-I/home/user-3/a /srv/root as root");
  CHECK(names.replace_in("/home/user/y, another user") == "/home/user-4/y, another user");
}

TEST_CASE("a trace that cannot be rewritten is left out, and the format's own words stay") {
  Contents contents;
  contents.manifest.set_host("trace");
  contents.manifest.add_profiles()->set_name("trace");
  contents.profiles["trace"].opaque = "go 1.19 trace /home/zelda/main.go";
  anonymize(contents);
  CHECK(contents.profiles.empty());
  CHECK(contents.manifest.profiles(0).name() == "trace");
  CHECK(contents.manifest.profiles(0).status() == "unavailable");
}

TEST_SUITE_END();

}  // namespace profpack::test
