#include <fmt/format.h>

#include "fixtures.h"

namespace profpack::test {
namespace {

std::string address_of(const Child& program) {
  return fmt::format("127.0.0.1:{}", program.fact("port"));
}

TEST_SUITE("descriptors") {
  TEST_CASE("sockets that leak are named by their state, and with --with-data by their peer") {
    Target program{holder(), {.limits = {{RLIMIT_NOFILE, 360}}}};
    program.command("close_wait 340");
    const Found plain = found_in(program);
    CHECK_CONTAINS(plain.only("descriptor_limit").text(), "it has 340 sockets (TCP CLOSE_WAIT)");
    CHECK_CONTAINS(plain.only("unclosed_sockets").text(), "340 sockets (TCP CLOSE_WAIT)");
    const std::string& table = plain.bundle.files.at("system/descriptors.txt");
    CHECK(number_after(table, "    TCP CLOSE_WAIT") == 340);
    CHECK(number_after(table, "    TCP LISTEN") == 1);
    CHECK(members_with(plain.bundle, "127.0.0.1") == "");

    CHECK_CONTAINS(found_in(program, {"--with-data"}).only("descriptor_limit").text(),
                   "340 of them with " + address_of(program));
  }

  TEST_CASE("files that leak are named by their mode, and with --with-data by their folder") {
    Target program{holder(), {.limits = {{RLIMIT_NOFILE, 360}}}};
    program.command("files MARKER/ghp_0123456789abcdef,x 340");
    const Found plain = found_in(program);
    CHECK_CONTAINS(plain.only("descriptor_limit").text(), "it has 340 read-only files");
    CHECK(members_with(plain.bundle, "MARKER") == "");

    const Found told = found_in(program, {"--with-data"});
    CHECK_CONTAINS(told.only("descriptor_limit").text(), "/MARKER/***,x/*");
    CHECK(members_with(told.bundle, "ghp_") == "");
  }

  TEST_CASE("a listen backlog is an alarm only once it is full") {
    Target program{holder()};
    program.command("backlog 4");
    const Found roomy = found_in(program);
    CHECK(roomy.alarms() == "");
    CHECK_CONTAINS(roomy.bundle.files.at("system/descriptors.txt"),
                   "(TCP LISTEN): 4 connections not yet accepted, with a backlog of 4\n");
    program.command("backlog 5");
    const manifest::Finding full = found_in(program).only("listen_backlog");
    CHECK(full.severity() == "warning");
    CHECK_CONTAINS(full.text(), "5 connections not yet accepted, with a backlog of 4 (full)");
  }

  TEST_CASE("one client in a backlog of 0 is no alarm") {
    Target program{holder()};
    program.command("backlog 1 0");
    CHECK(found_in(program).only("listen_backlog").severity() == "info");
  }

  TEST_CASE("a full listener that is shared is put down to the worker, not its master") {
    Target program{holder()};
    program.command("backlog 5");
    program.command("worker");
    CHECK(found_in(program).only("listen_backlog").pid() == program.fact("worker"));
  }

  TEST_CASE("a socket whose peer does not read has a full queue, which is no alarm") {
    Target program{holder()};
    program.command("flood");
    const Found found = found_in(program);
    const std::string_view line = text_after(found.bundle.files.at("system/descriptors.txt"),
                                             fmt::format("fd {} ", program.fact("sender")));
    CHECK_CONTAINS(line, "not yet delivered (full)");
    CHECK(found.has("full_queues"));
    CHECK(found.alarms() == "");
  }

  TEST_CASE("with --with-data, the dump tells which file or peer each thread waits for") {
    Target program{holder()};
    program.command("wait MARKER.fifo");
    await_all_asleep(program);
    const Found plain = found_in(program);
    CHECK(members_with(plain.bundle, "MARKER") == "");
    CHECK(members_with(plain.bundle, "127.0.0.1") == "");

    const std::string dump = found_in(program, {"--with-data"}).bundle.files.at("threads.txt");
    CHECK_CONTAINS(dump, "in recvfrom for fd 5, a socket, " + address_of(program));
    CHECK_CONTAINS(dump, "poll for fd 4, " + address_of(program));
    CHECK_CONTAINS(dump, "/MARKER.fifo, thread");
  }

  TEST_CASE("--anonymize replaces the address of a peer") {
    SKIP_UNLESS(is_root() && run({"unshare", "-n", "ip", "link"}).status == 0,
                "root, a network namespace and ip");
    Target program{Arguments{"unshare", "-n", "sh", "-ec", R"(
        ip link set lo up; ip address add 192.0.2.7 dev lo; exec "$@")",
                             "sh"} +
                   holder() + Arguments{"192.0.2.7"}};
    program.command("close_wait 100");
    CHECK_CONTAINS(found_in(program, {"--with-data"}).only("unclosed_sockets").text(), "192.0.2.7");
    const Found hidden = found_in(program, {"--with-data", "--anonymize"});
    CHECK_CONTAINS(hidden.only("unclosed_sockets").text(), "100 of them with host-");
    CHECK(members_with(hidden.bundle, "192.0.2.7") == "");
  }
}

}  // namespace
}  // namespace profpack::test
