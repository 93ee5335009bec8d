// Debian's redis and memcached: stripped, without frame pointers, and under load.
#include <cmath>
#include <fstream>
#include <thread>

#include "testing.h"

namespace profpack::test {
namespace {

// Sends `request` over and over, and reads each reply up to `reply_end`.
std::jthread keep_asking(const std::string& request, const std::string& reply_end) {
  return std::jthread{[=, connection = connect_to("server.sock")](const std::stop_token& stop) {
    std::array<char, 65'536> buffer;
    while (!stop.stop_requested() && write(connection.get(), request.data(), request.size()) > 0) {
      for (std::string reply; !reply.ends_with(reply_end);) {
        const ssize_t count = read(connection.get(), buffer.data(), buffer.size());
        if (count <= 0) return;
        reply.append(buffer.data(), count);
      }
    }
  }};
}

// The load starts and ends inside the window, so the kernel's count is for the same work.
template <typename Load>
OpenedBundle capture_under_load(const Child& server, const std::string& source, Load start_load) {
  OpenCapture open{server, {}, host_with(source)};
  const double before = cpu_ns_of(server.pid());
  {
    [[maybe_unused]] const auto load = start_load();
    wait_until("the load", [&] { return cpu_ns_of(server.pid()) > before + 3e9; });
  }
  const double used = cpu_ns_of(server.pid()) - before;
  OpenedBundle bundle = open.end();
  const OpenedProfile cpu = bundle.profile("cpu");
  // Under this load, the probe's timers take over from events on the threads.
  const std::string& used_source = bundle["cpu"].source;
  CHECK((used_source == source || (source == "perf-user" && used_source.starts_with("timer"))));
  CHECK(bundle["cpu"].rooted >= 0.97);
  CHECK_NEAR(cpu.total(), used, 0.1 * used);
  CHECK(cpu.under("[unsampled]").total() < 0.15 * used);
  return bundle;
}

}  // namespace

TEST_SUITE_BEGIN("servers");

TEST_CASE("redis: whole stacks, the kernel's CPU total, and its own count of memory") {
  const std::string source = each_cpu_source();
  Child redis{with_probe({"redis-server", "--port", "0", "--unixsocket", "server.sock", "--save",
                          "", "--enable-debug-command", "yes"}),
              host_with(source)};
  wait_until("redis", [] { return static_cast<bool>(connect_to("server.sock")); });
  const Arguments client{"redis-cli", "-s", "server.sock"};
  REQUIRE(run(client + Arguments{"debug", "populate", "2500000", "key", "200"}).out == "OK\n");

  const OpenedBundle bundle = capture_under_load(redis, source, [] {
    return Child{{"redis-benchmark", "-s", "server.sock", "-t", "get", "-r", "100000", "-P", "16",
                  "-n", "2000000000", "-q"}};
  });
  const OpenedProfile commands = bundle.profile("cpu").under("processCommand");
  CHECK(commands.total() > 0);
  CHECK(commands.under("aeMain").under("main").total() == commands.total());

  const std::string info = run(client + Arguments{"info", "memory"}).out;
  const double used_memory = std::stod(info.substr(info.find("used_memory:") + 12));
  CHECK_NEAR(bundle.profile("heap").total(), used_memory, 0.15 * used_memory);
  CHECK(bundle.profile("threadcreate").under("bioInit").total() == 3);
}

TEST_CASE("memcached: one hot key shows as a contended lock") {
  const std::string source = each_cpu_source();
  const Arguments user = is_root() && source == "perf" ? Arguments{"-u", "root"} : Arguments{};
  const Child memcached{with_probe(Arguments{"memcached", "-s", "server.sock", "-t", "4"} + user),
                        host_with(source)};
  wait_until("memcached", [] { return static_cast<bool>(connect_to("server.sock")); });

  std::string request;
  for (int count = 0; count < 200; ++count) request += "set hot 0 0 5 noreply\r\nvalue\r\n";
  const OpenedBundle bundle = capture_under_load(memcached, source, [&] {
    std::vector<std::jthread> clients(4);
    for (std::jthread& client : clients) client = keep_asking(request + "get hot\r\n", "END\r\n");
    return clients;
  });
  const OpenedProfile waits =
      bundle.profile("block").where("kind", "lock").under("event_base_loop");
  const OpenedProfile mutex = bundle.profile("mutex");
  CHECK(waits.total("contentions") > 10);
  CHECK(mutex.under("event_base_loop").total() > 0);
  const double all_waits = bundle.profile("block").where("kind", "lock").total();
  CHECK_NEAR(mutex.total(), all_waits, 0.1 * all_waits);
}

TEST_CASE("nginx, unprepared: the master's pid gives its workers' CPU time, in whole stacks") {
  const std::string source = each_of({"perf-user", "ptrace"});
  const Confinement host = host_with(source == "ptrace" ? "timer" : source);
  std::ofstream{"nginx.conf"} << R"(
      daemon off; worker_processes 2; pid nginx.pid; events {}
      http { access_log off; keepalive_requests 2000000000; client_body_temp_path .; proxy_temp_path .;
             fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
             server { listen unix:server.sock; return 200 "END"; } })";
  const Child nginx{
      {"/usr/sbin/nginx", "-p", fs::current_path(), "-c", "nginx.conf", "-e", "stderr"}, host};
  std::vector<int> pids;
  wait_until("the workers",
             [&] { return (pids = capture(nginx, {"--only", "thread"}, host).pids).size() == 3; });
  const auto used = [&] { return cpu_ns_of(pids[0]) + cpu_ns_of(pids[1]) + cpu_ns_of(pids[2]); };

  OpenCapture open{nginx, {"--only", "cpu", "--stop"}, host};
  const double before = used();
  {
    std::vector<std::jthread> clients(2);
    for (std::jthread& client : clients) {
      client = keep_asking("GET / HTTP/1.1\r\nHost: x\r\n\r\n", "END");
    }
    wait_until("the load", [&] { return used() > before + 2e9; });
  }
  const double total = used() - before;
  const OpenedBundle bundle = open.end();
  CHECK(bundle["cpu"].source == source);
  CHECK(bundle["cpu"].rooted >= 0.97);
  CHECK_NEAR(bundle.profile("cpu").total(), total, 0.1 * total);
  CHECK(bundle.profile("cpu").under("ngx_process_events_and_timers").total() > 0);
}

TEST_SUITE_END();

}  // namespace profpack::test
