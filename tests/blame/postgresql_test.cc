// Debian's PostgreSQL: stripped, with a pool allocator and with one function for every wait.
#include <fmt/format.h>

#include "../findings/found.h"
#include "collectors/base/text.h"
#include "shell.h"

namespace profpack::test {
namespace {

class Postgresql {
 public:
  Postgresql() : server_(start(), kUser) {
    wait_until("the server", [&] { return run(client() + Arguments{"-c", "select"}).status == 0; });
  }
  Postgresql(const Postgresql&) = delete;
  Postgresql& operator=(const Postgresql&) = delete;
  // Its processes leave the group, and its shared memory would outlive a kill.
  ~Postgresql() {
    server_.signal(SIGQUIT);
    server_.finish();
  }

  [[nodiscard]] const Child& server() const { return server_; }
  [[nodiscard]] Arguments client() const {
    return {bin_ + "/psql", "-XqAt", "-h", fs::current_path(), "-U", "u", "postgres"};
  }

 private:
  static inline const Confinement kUser{.as_ordinary_user = true};

  [[nodiscard]] Arguments start() const {
    const Arguments create{bin_ + "/initdb", "--no-sync", "--no-locale", "-U", "u", "data"};
    REQUIRE(run(create, kUser).status == 0);
    return with_probe({bin_ + "/postgres", "-D", "data", "-k", fs::current_path(), "-h", "", "-F"});
  }

  std::string bin_ = shell("printf %s /usr/lib/postgresql/*/bin");
  Child server_;
};

void execute(Child& client, const std::string& statements) {
  client.send(statements + "select 'done';\n");
  client.read_until("done\n");
}

void check_leak(const Postgresql& database, const std::string& query) {
  Child client{database.client()};
  execute(client, "");
  OpenCapture open{database.server(), {}};
  execute(client, fmt::format("select format('prepare p%s as {}', n) "
                              "from generate_series(1, 15000) n \\gexec\n",
                              query));
  const Found found{open.end()};
  INFO(found.bundle.files.at("summary.txt"));
  CHECK(found.only("heap_sites").sentence().function() == "PrepareQuery");
  CHECK(found.only("heap_growth").sentence().function() == "PrepareQuery");
}

void check_lock_waiters(const Postgresql& database) {
  Child holder{database.client()};
  execute(holder, "begin; lock orders;");
  const Child first{database.client() + Arguments{"-c", "table orders"}};
  const Child second{database.client() + Arguments{"-c", "table orders"}};
  std::string summary;
  wait_until("the waiters", [&] {
    const OpenedBundle bundle = capture(database.server(), {"--only", "thread"});
    summary = bundle.files.at("summary.txt");
    return bundle.profile("goroutine").under("ProcSleep").under("epoll_wait").total() == 2;
  });
  CHECK_CONTAINS(summary, " 2  epoll_wait < ... < WaitLatch < ProcSleep\n");
  CHECK_CONTAINS(summary, " 1  epoll_wait < ... < WaitLatch < CheckpointerMain\n");

  CHECK(!contains(summary, "[local]"));
  const std::string titled =
      capture(database.server(), {"--only", "thread", "--with-args"}).files.at("summary.txt");
  CHECK_CONTAINS(text_after(titled, "With"), " postgres: u postgres [local] SELECT waiting x2,");
}

}  // namespace

TEST_SUITE_BEGIN("blame-postgresql");

TEST_CASE("PostgreSQL: a leak is charged to PrepareQuery, and lock waiters are no idle daemons") {
  const Postgresql database;
  REQUIRE(run(database.client() + Arguments{"-c", "create table orders(a int, b text)"}).status ==
          0);
  check_lock_waiters(database);
  check_leak(database, each_of({"select 1", "select a, b from orders where a = 7 order by b",
                                "update orders set a = a + 1 where b is null"}));
}

TEST_SUITE_END();

}  // namespace profpack::test
