#include <fmt/format.h>

#include <regex>

#include "agent/privacy/masking.h"
#include "agent/privacy/pseudonyms.h"
#include "fixtures.h"
#include "unit_cgroup.h"

namespace profpack::test {
namespace {

constexpr const char* kLog = "attachments/app.log";

TEST_SUITE("attachments") {
  TEST_CASE("secrets in logs and configuration files are masked, and the rest stays") {
    const std::map<std::string, std::string> cases{
        {"port 6379\r\nrequirepass hunter2\r\n", "port 6379\nrequirepass ***\n"},
        {"[db]\n\tpassword\t= two words\n\tpool = 4", "[db]\n\tpassword\t= ***\n\tpool = 4\n"},
        {"url: postgres://me:hunter2@db/x\n", "url: postgres://me:***@db/x\n"},
        {"db:\n  password: |\n    hunter2\n  pool: 4\n",
         "db:\n  password: ***\n    ***\n  pool: 4\n"},
        {"- name: DB_PASSWORD\n  value: hunter2\n- name: POOL\n  value: 4\n",
         "- name: DB_PASSWORD\n  ***\n- name: POOL\n  value: 4\n"},
        {"secret=\"\"\"\nhunter2\n\"\"\"\npool=4\n", "secret=***\n***\n***\npool=4\n"},
        {"<user>me</user><password>hunter2</password>",
         "<user>me</user><password>***</password>\n"},
        {"['password' => 'hunter2', 'pool' => 4]", "['password' => ***, 'pool' => 4]\n"},
        {"a\n-----BEGIN KEY-----\nabc\n-----END KEY-----\nb\n", "a\n***\n***\n***\nb\n"},
        {"abc\n-----END KEY-----\nb\n", "***\n***\nb\n"},
        {"login \x1b[3mtoken\x1b[0m=hunter2 ok \x07\n", "login token=*** ok \\x07\n"}};
    for (const auto& [text, masked] : cases) CHECK(masked_lines(text) == masked);
  }

  TEST_CASE("the secrets of Redis, SQL, nginx, YAML's lists and split JSON are masked") {
    const std::map<std::string, std::string> cases{
        {"user alice on >hunterC ~* +@all", "user alice on >*** ~* +@all"},
        {R"("ACL" "SETUSER" "al" ">hunter two" "on")", R"("ACL" "SETUSER" "al" *** "on")"},
        {R"(1.1 "AUTH" "default" "hunter4")", R"(1.1 "AUTH" *** ***)"},
        {R"("SET" "requirepass" "hunter4")", R"("SET" "requirepass" ***)"},
        {"USER x IDENTIFIED BY 'hunter 2' LOCK", "USER x IDENTIFIED BY *** LOCK"},
        {"identified with ed as 'hunter2'", "identified with ed as ***"},
        {"set $secret hunterN;\nset $pool 4;", "set $secret ***\nset $pool 4;"},
        {"passwords:\n- a\n# old\n- b\npools:\n- 4", "passwords:\n***\n# old\n***\npools:\n- 4"},
        {"{\"a\":1,\"password\":\n\"hunterQ\",\n\"b\":2}", "{\"a\":1,\"password\":\n***\n\"b\":2}"},
        {"proxy_pass http://me:hunter2@backend;", "proxy_pass http://me:***@backend;"},
        {"proxy_pass http://hunter2@backend;", "proxy_pass ***"},
        {"proxy_pass hunter2\nrequirepass failed", "proxy_pass ***\nrequirepass ***"},
        {"with password = hunter2 ok", "with password = *** ok"}};
    for (const auto& [text, masked] : cases) CHECK(masked_lines(text) == masked + "\n");
  }

  TEST_CASE("a value is masked if the name beside it is that of a secret") {
    const std::map<std::string, std::string> cases{
        {R"(<p name="db.password" value="hunter 2"/><p name="pool" value="4"/>)",
         R"(<p name="db.password" value=***/><p name="pool" value="4"/>)"},
        {R"(<add key="ApiKey" value='hunter2'/>)", "<add key=*** value=***/>"},
        {"<name>s3.secret</name><value>hunter2</value>",
         "<name>s3.secret</name><value>***</value>"},
        {"<name>s3.secret</name>\n<value>hunter2</value>\n<name>pool</name>\n<value>4</value>",
         "<name>s3.secret</name>\n***\n<name>pool</name>\n<value>4</value>"},
        {R"([{"name":"DB_PASS","value":"hunter2"},{"name":"POOL","value":4}])",
         R"([{"name":"DB_PASS","value":***},{"name":"POOL","value":4}])"},
        {"\"name\": \"DB_PASS\",\n\"value\": \"hunter2\"\n}", "\"name\": \"DB_PASS\",\n***\n}"},
        {"rename-command CONFIG hunter2\nrename-command DEBUG \"\"",
         "rename-command CONFIG ***\nrename-command DEBUG \"\""}};
    for (const auto& [text, masked] : cases) CHECK(masked_lines(text) == masked + "\n");
  }

  TEST_CASE("errors and upstreams are not masked") {
    for (const std::string line :
         {"FATAL:  password authentication failed for user \"bob\"\n",
          "FATAL:  Ident authentication failed for user \"bob\"\n", "proxy_pass http://backend;\n",
          "fastcgi_pass 127.0.0.1:9000;\n", "column \"password\" does not exist\n"}) {
      CHECK(masked_lines(line) == line);
    }
  }

  TEST_CASE("a PEM block ends with its base64, even if a log prefixes or interrupts that") {
    CHECK(masked_lines("-----BEGIN KEY-----\nProc-Type: 4,ENCRYPTED\n\nabc\nERROR: disk\nfull\n") ==
          "***\n***\n\n***\nERROR: disk\nfull\n");
    CHECK(masked_lines(fmt::format("a: -----BEGIN KEY-----\na: {0}\nb: disk full\na: {0}\na: xy==\n"
                                   "a: -----END KEY-----\nok\n",
                                   std::string(64, 'A'))) ==
          "a: ***\n***\nb: disk full\n***\n***\n***\nok\n");
  }

  TEST_CASE("addresses are replaced beside a label or a port, and what resembles one is not") {
    const auto replaced = [](const std::string& text) {
      Pseudonyms pseudonyms;
      pseudonyms.add_addresses_in(text);
      return pseudonyms.replace_in(text);
    };
    CHECK(replaced("client:2001:db8::7 2001:db8::9:54321 10.9.8.7.5432 2001:db8::a.80") ==
          "client:host-1 host-2:54321 host-3.5432 host-4.80");
    CHECK(replaced("to <carol@corp.example>, info@corp.example. info") ==
          "to <user-1>, user-2. info");
    const std::string harmless =
        "1.3.6.1.4.1 12:30:45 ns::a1::b2 ::ffff:127.0.0.1 f@GLIBC_2.14 getty@tty1.service";
    CHECK(replaced(harmless) == harmless);
  }

  TEST_CASE("a URL's host that is a plain word is replaced only in URLs") {
    write_file("app.log", "grower read x://grower:6379 http://me@read/ https://nginx.org nginx\n");
    const Target program{{target("grower")}};
    const OpenedBundle bundle = found_in(program, {"--attach", "app.log", "--anonymize"}).bundle;
    CHECK(std::regex_replace(bundle.files.at(kLog), std::regex{"host-[0-9]+"}, "H") ==
          "grower read x://H:6379 http://me@H/ https://H nginx\n");
    CHECK_CONTAINS(bundle.files.at("summary.txt"), "grower");
  }

  TEST_CASE("a bundle has the last MiB of a log, and each of two files with one name") {
    std::string log;
    for (int line = 0; line < 100'000; ++line) log += fmt::format("line {:010}\n", line);
    write_file("app.log", log + "last password=hunter2\n");
    shell("mkdir other; printf '\\0\\0\\0\\0\\0second\\0\\n' >other/app.log");
    write_file("job.toml", R"(attach = ["app.log", "other/app.log"])");
    const Target program{{target("grower")}};
    const Arguments way = each_of({"flags", "file"}) == "flags"
                              ? Arguments{"--attach", "app.log", "--attach", "other/app.log"}
                              : Arguments{"--config", "job.toml"};
    const OpenedBundle bundle = found_in(program, way).bundle;
    CHECK(
        bundle.files.at(kLog).starts_with("[only the last 1 MiB is attached]\nline 0000034466\n"));
    CHECK(bundle.files.at(kLog).ends_with("line 0000099999\nlast password=***\n"));
    CHECK(bundle.files.at("attachments/2-app.log") == "second\\x00\n");
    CHECK_CONTAINS(bundle.files.at("summary.txt"), "attachments/app.log, attachments/2-app.log");
  }

  TEST_CASE("what cannot be attached costs a note with the cause, and not the bundle") {
    shell("mkfifo fifo; echo password=hunter2 | iconv -t UTF-16 >wide; seq 999 | gzip >packed");
    const Target program{{target("grower")}};
    const OpenedBundle bundle = found_in(program, {"--attach", "fifo", "--attach", "wide",
                                                   "--attach", "packed", "--attach", "MARKER/none"})
                                    .bundle;
    CHECK_CONTAINS(bundle.notes, "cannot attach fifo: it is no regular file");
    CHECK_CONTAINS(bundle.notes, "cannot attach wide: it is binary, packed or UTF-16");
    CHECK_CONTAINS(bundle.notes, "cannot attach packed: it is binary, packed or UTF-16");
    CHECK_CONTAINS(bundle.notes, "cannot attach none: No such file");
    CHECK(members_with(bundle, "MARKER") == "");
    CHECK(members_with(bundle, "attachments/") == "");
  }

  TEST_CASE("so does a file on a file system that never answers") {
    SKIP_UNLESS(is_root() && fs::exists("/dev/fuse"), "root, and FUSE");
    const Target program{{target("grower")}};
    const Result result = run({"unshare", "-m", "sh", "-ec", R"(
        mkdir dead; exec 3<>/dev/fuse
        mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 none dead
        exec "$0" capture $1 --cpu 0 --attach dead/app.log -o -)",
                               profpack(), program.id()});
    REQUIRE_MESSAGE(result.status == 0, result.err);
    CHECK_CONTAINS(OpenedBundle{result.out}.notes, "attach app.log: reading it takes too long");
  }

  TEST_CASE("a user's link is followed only to that user's own file") {
    SKIP_UNLESS(is_root(), "root");
    shell(R"(mkdir private; echo MARKER >private/file; echo fine >own; chown nobody own
             ln -s private folder; ln -s folder/file indirect; ln -s own app.log
             chown -h nobody folder app.log)");
    const Target program{{target("grower")}};
    const OpenedBundle bundle =
        found_in(program, {"--attach", "indirect", "--attach", "app.log"}).bundle;
    CHECK_CONTAINS(bundle.notes, "cannot attach indirect: a link of uid 65534 leads to another");
    CHECK(members_with(bundle, "MARKER") == "");
    CHECK(bundle.files.at(kLog) == "fine\n");
  }

  TEST_CASE("--anonymize covers an attachment and its name") {
    write_file("zelda.log",
               "zelda opened /home/zelda/x from 192.0.2.7:80 and 2001:db8::7.\n"
               "see https://hyrule.example\nand 127.0.0.1 at 12:30:45\n");
    const Target program{{target("grower")}};
    const OpenedBundle bundle = found_in(program, {"--attach", "zelda.log", "--anonymize"}).bundle;
    for (const char* name : {"zelda", "192.0.2.7", "2001:db8", "hyrule"}) {
      CHECK(members_with(bundle, name) == "");
    }
    CHECK_CONTAINS(members_with(bundle, "and 127.0.0.1 at 12:30:45"), "attachments/user-");
  }

  TEST_CASE("an agent gives its own attachments, and only to root and the target's user") {
    SKIP_UNLESS(is_root(), "root");
    const Confinement owner{.as_ordinary_user = true};
    const Confinement stranger{.as_ordinary_user = true, .user = 61'003};
    write_file("app.log", "MARKER\n");
    const Target program{{target("grower")}, owner};
    const Target strangers_own{{target("grower")}, stranger};
    const Agent agent{{program.id(), "--socket-mode", "666", "--attach", "app.log", "--with-data"}};
    const auto bundle_for = [](const Confinement& caller, const std::string& prefix = "") {
      return OpenedBundle{get(prefix + "/debug/pprof/all", {}, caller).body};
    };
    CHECK(bundle_for({}).files.at(kLog) == "MARKER\n");
    CHECK(bundle_for(owner).files.at(kLog) == "MARKER\n");
    const OpenedBundle refused = bundle_for(stranger);
    CHECK(members_with(refused, "MARKER") == "");
    CHECK_CONTAINS(refused.notes, "only root and the target's user");
    CHECK(members_with(bundle_for(stranger, "/pid/" + strangers_own.id()), "MARKER") == "");

    CHECK(get("/v1/captures?cpu=0&attach=app.log", {"-X", "POST"}).status == 400);
    const Result asked = run({profpack(), "capture", "--agent", "agent.sock", "--attach", "x"});
    CHECK(asked.status == 2);
    CHECK_CONTAINS(asked.err, "only what its own configuration names");
  }

  TEST_CASE("the bundle of a command's end has the last words in its log") {
    REQUIRE(run({profpack(), "run", "--attach", "app.log", "-o", "b.tar", "--", "sh", "-c",
                 "echo giving up >app.log; exit 3"})
                .status == 3);
    CHECK(OpenedBundle::from_file("b.tar").files.at(kLog) == "giving up\n");
  }

  TEST_CASE("--attach-journal adds what journalctl has of the unit") {
    Target program{{target("grower")}};
    CHECK_CONTAINS(run({profpack(), "capture", program.id(), "--attach-journal"}).err, "--unit");
    SKIP_UNLESS(is_root(), "root");
    const std::string unit = "logged-" + std::to_string(getpid());
    Target hierarchy{unit_cgroup(unit)};
    hierarchy.command(program.id());
    const auto with_journalctl = [&](const std::string& script) {
      write_file("journalctl", "#!/bin/sh\n" + script);
      fs::permissions("journalctl", fs::perms::owner_all);
      return OpenedBundle{shell(fmt::format(
          "PATH=$PWD:$PATH {} capture --unit {} --attach-journal --cpu 0 -o -", profpack(), unit))};
    };
    const std::string journal = with_journalctl(R"(seq 300000; echo "$@"; echo token=hunter2)")
                                    .files.at("attachments/journal.txt");
    CHECK(journal.starts_with("[only the last 1 MiB is attached]\n1502"));
    CHECK(journal.ends_with(fmt::format("--unit={}.service\ntoken=***\n", unit)));
    CHECK_CONTAINS(with_journalctl("exit 1").notes, "journalctl shows nothing of it");
    program.signal(SIGKILL);
    program.finish();
    CHECK(hierarchy.finish().status == 0);
  }
}

}  // namespace
}  // namespace profpack::test
