// Programs that others wrote, idle and at work, raise no alarm and no false finding of growth.
// healthy_test.cc has four more servers.
#include <fcntl.h>
#include <fmt/format.h>

#include "collectors/linux/descriptors.h"
#include "collectors/linux/process.h"
#include "found.h"
#include "repeats.h"
#include "shell.h"

namespace profpack::test {
namespace {

struct Program {
  const char* name;
  const char* idle;        // waits for its input, or for clients
  const char* work;        // is run over and over
  bool is_server = false;  // then `work` is its client
};

constexpr auto kInputs = R"(
  seq 3000000 | shuf >text
  echo '#include <regex>
    int main(int, char** all) { return std::regex_match(all[0], std::regex{all[1]}); }' >a.cc
  printf 'all: 1.o 2.o 3.o\n%%.o:; g++ -c a.cc -o $@\n' >Makefile
  openssl req -x509 -newkey ed25519 -nodes -subj /CN=x -keyout server.pem -out server.pem 2>/dev/null
  printf 'reporting-enabled = false\nbind-address = "127.0.0.1:0"\n[meta]\ndir = "m"\n[data]\ndir = "d"
    wal-dir = "w"\n[http]\nbind-address = "127.0.0.1:0"\nunix-socket-enabled = true
    bind-socket = "s"\nlog-enabled = false\n' >influx.conf
)";

constexpr auto kPrograms = std::to_array<Program>({
    {"InfluxDB", "influxd -config influx.conf",
     "curl -s --unix-socket s 'http://x/query?q=SHOW+STATS&n=[1-500]'", true},
    {"Python's HTTP server",
     R"(/usr/bin/python3 -c 'import http.server as h, socketserver as s
h.BaseHTTPRequestHandler.log_message = lambda *_: None
s.ThreadingUnixStreamServer("s", h.SimpleHTTPRequestHandler).serve_forever()')",
     "curl -s --unix-socket s 'http://x/a.cc?[1-500]'", true},
    {"Node's HTTP server",
     R"(node -e 'require("http").createServer((_, to) => to.end("a")).listen("s")')",
     "curl -sZ --unix-socket s 'http://x/[1-5000]'", true},
    {"OpenSSL's server", "openssl s_server -unix s -www",
     "curl -sk --unix-socket s 'https://x/[1-200]'", true},

    {"g++", "g++ -xc++ -c -", "g++ -O2 -c a.cc"},
    {"clang", "clang-19 -xc++ -c -", "clang-19 -O2 -c a.cc"},
    {"make", "make -f -", "make -rBj3"},
    {"rustc", "/usr/bin/rustc -", R"(/usr/bin/rustc -O "$SOURCES/workload.rs")"},
    {"go", "gofmt", R"(GOCACHE=$PWD/cache go build -a "$SOURCES/workload.go")"},
    {"javac", "javac -J-XX:-UsePerfData @/dev/stdin",
     R"(javac -J-XX:-UsePerfData -d . "$SOURCES/Workload.java")"},

    {"gzip", "gzip", "gzip -9 <text"},
    {"bzip2", "bzip2", "bzip2 <text"},
    {"xz", "xz -T2", "xz -T2 -3 <text"},
    {"zstd", "zstd -T2", "zstd -T2 -19 <text"},
    {"zip", "zip - -", "zip -9 - text"},
    {"tar", "tar -t", "tar -cz text | tar -xzO"},

    {"Python", "/usr/bin/python3", R"(/usr/bin/python3 "$SOURCES/workload.py" 20)"},
    {"Perl", "perl", R"(perl "$SOURCES/workload.pl" 20)"},
    {"Node", "node -i", R"(node "$SOURCES/workload.js" 20)"},
    {"Java", "jshell -J-XX:-UsePerfData --execution local",
     R"(java -XX:-UsePerfData "$SOURCES/Workload.java" 20)"},
    {"bash", "bash", "for ((n = 0; n < 9999999; ++n)); do :; done"},
    {"awk", "mawk 1", "mawk 'BEGIN { for (n = 1; n < 1e9; ++n) sum += 1 / n }'"},
    {"SQLite", "sqlite3",
     "sqlite3 :memory: 'SELECT count(DISTINCT value * 7 % 999983) FROM generate_series(1, 9e6)'"},
    {"git", "git hash-object --stdin", "git diff --no-index --stat text <(sort text)"},
    {"sort", "sort", "sort --parallel=2 -S 50M text"},

    {"bc", "bc", "bc -l <<<'scale = 9000; a(1)'"},
    {"factor", "factor", "factor 170141183460469230726339751698713544131"},
    {"sha256sum", "sha256sum", "sha256sum /dev/zero"},
    {"AES", "openssl dgst", "openssl speed -bytes 1000000 -evp aes-128-ctr"},
    {"RSA", "openssl rsa", "openssl speed rsa4096"},
    {"primesieve", nullptr, "primesieve -q -t2 1e12"},
    {"NumPy", "/usr/bin/python3 -ic 'import numpy'",
     "/usr/bin/python3 -c 'import numpy as n; a = n.random.rand(2000, 2000); a @ a @ a @ a'"},
});

struct Counts {
  std::map<std::string, std::uint64_t> by_finding;
  double data_bytes = 0;
};

std::map<pid_t, Counts> kernels_counts() {
  std::map<pid_t, Counts> all;
  for (const pid_t pid : list_numbers_at(AT_FDCWD, "/proc")) {
    const auto process = Process::open(pid);
    const std::string status = process ? process->read("status") : "";
    const auto data = number_after(status, "VmData:");
    if (!data) continue;
    all[pid] = {{{"memory_growth", number_after(status, "VmRSS:").value_or(0)},
                 {"threads_growing", number_after(status, "Threads:").value_or(0)},
                 {"descriptors_growing", count_descriptors(*process).value_or(0)}},
                static_cast<double>(*data) * 1024};
  }
  return all;
}

void check_one_window(const Child& program, bool is_busy) {
  auto before = kernels_counts();
  const Found found{capture(program, {"--cpu", "2s"})};
  auto after = kernels_counts();
  INFO(found.texts());
  CHECK(found.alarms() == "");
  if (is_busy) CHECK(found.bundle.profile("cpu").total() > 100e6);
  for (const manifest::Finding& finding : found.manifest.findings()) {
    const auto now = after.find(finding.pid());
    if (now == after.end()) continue;
    const auto& [counts, data_bytes] = now->second;
    if (finding.kind() == "heap_growth") {
      const OpenedProfile heap = found.bundle.profile("heap");
      CHECK(heap.where("pid", std::to_string(finding.pid())).total() < 2 * data_bytes + 4e6);
    } else if (counts.contains(finding.kind())) {
      CHECK(counts.at(finding.kind()) > before[finding.pid()].by_finding[finding.kind()]);
    }
  }
}

Child started(const std::string& script) {
  return Child{with_probe({"env", "HOME=" + fs::current_path().string(),
                           "SOURCES=" + source_file("tests/programs/workloads"), "bash", "-c",
                           "exec >/dev/null 2>&1\n" + script})};
}

}  // namespace

TEST_SUITE_BEGIN("healthy-programs");

TEST_CASE("servers, compilers, compressors, interpreters and numeric code raise no alarm") {
  SKIP_UNLESS(is_long_form(), "tests/run-long");
  for (const Program& program : kPrograms) {
    SUBCASE(program.name) {
      shell(kInputs);
      const std::string work = fmt::format("while :; do {}; done", program.work);
      if (program.idle != nullptr) {
        const Child idle = started(program.idle);
        check_one_window(idle, false);
        if (program.is_server) {
          const Child client = started(work);
          check_one_window(idle, true);
          continue;
        }
      }
      const Child busy = started(work);
      // The first has its start-up.
      for (int window = 0; window < 2; ++window) check_one_window(busy, true);
    }
  }
}

TEST_SUITE_END();

}  // namespace profpack::test
