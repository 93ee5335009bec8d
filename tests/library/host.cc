// A program that links the library. It answers each line of its input with one: "ok" and perhaps a
// value, or "error", the status and its text. Profiles go to the file "out".
#include <fcntl.h>
#include <profpack/profpack.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdarg>
#include <functional>
#include <future>
#include <iostream>
#include <iterator>
#include <map>
#include <sstream>
#include <vector>

#include "known_work.h"

using namespace std::chrono_literals;

namespace {

using Words = std::vector<std::string>;
using Command = std::function<void(Words&)>;

std::atomic<int> signals_caught;
std::atomic<long> ptracer;
std::unique_ptr<profpack::Profiler> profiler;
std::stop_source cancel;
std::future<std::string>* window;  // never destroyed, so that an exit does not wait for it
std::ostringstream value;

void keep(const std::string& profile) { save("out", profile.data(), profile.size()); }

void make_profiler(Words& words) {
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  int argc = static_cast<int>(words.size());
  profpack::Options options = profpack::Options::from_flags(argc, argv.data());
  for (int index = 1; index < argc; ++index) {
    const std::string own = argv[index];
    options.binary = options.binary || own == "binary";
    if (own == "token") options.token = "#sesame";
    value << ' ' << own;
  }
  profiler = std::make_unique<profpack::Profiler>(options);
}

void begin_window(Words& words) {
  cancel = {};
  window = new std::future{std::async(std::launch::async, [kind = words[1]] {
    if (kind == "cpu") return profpack::cpu_profile(cancel.get_token(), 1h);
    if (kind == "trace") return profpack::trace(cancel.get_token(), 1h);
    return profpack::collect_all(cancel.get_token(), {.cpu = 1h, .trace = 1h});
  })};
}

void end_window(Words& /*words*/) {
  const auto start = std::chrono::steady_clock::now();
  cancel.request_stop();
  const std::string profile = window->get();
  value << ' ' << (std::chrono::steady_clock::now() - start) / 1us;
  keep(profile);
}

// The child takes the commands until one ends it, and the parent then tells how it ended.
void fork_and_wait(Words& /*words*/) {
  const pid_t child = fork();
  int status = 0;
  if (child != 0) waitpid(child, &status, 0);
  value << ' ' << (child == 0 ? getpid() : WIFSIGNALED(status) ? -WTERMSIG(status) : status);
}

// Puts a file under every number that was in use, which nothing must then write to or close.
void reuse_descriptors(Words& /*words*/) {
  closefrom(STDERR_FILENO + 1);
  for (int count = 0; count < 16; ++count) open("reused", O_RDWR | O_CREAT | O_APPEND, 0600);
}

void count_descriptors(Words& /*words*/) {
  int count = 0;
  for (int fd = STDERR_FILENO + 1; fd < 64; ++fd) count += fcntl(fd, F_GETFD) >= 0 ? 1 : 0;
  value << ' ' << count;
}

// A newer header's options, with the member that this library lacks set as the command says.
void use_newer_options(Words& words) {
  struct {
    profpack_bundle_options known = PROFPACK_BUNDLE_OPTIONS_INIT;
    std::int64_t added = 0;
  } options{.added = std::stoi(words[1])};
  options.known.size = sizeof options;
  profpack_buffer bundle{};
  value << ' ' << profpack_collect_all(nullptr, &options.known, &bundle);
  profpack_buffer_free(&bundle);
}

void call_from_many_threads(Words& /*words*/) {
  std::array<std::future<std::size_t>, 8> calls;
  for (auto& call : calls) {
    call = std::async(std::launch::async, [] {
      profiler->start();
      profiler->write();
      return profpack::lookup("heap").size();
    });
  }
  for (auto& call : calls) call.get();
}

std::map<std::string, Command> library_commands() {
  return {
      {"lookup", [](Words& words) { keep(profpack::lookup(words[1])); }},
      {"bundle",
       [](Words& words) { keep(profpack::collect_all({.with_children = words.size() > 1})); }},
      {"begin", begin_window},
      {"end", end_window},
      {"heap-rate", [](Words& words) { profpack::set_rates({std::stoul(words[1])}); }},
      {"block-rate", [](Words&) { value << ' ' << profpack::rates().block.count(); }},
      {"profiler", make_profiler},
      {"start", [](Words&) { profiler->start(); }},
      {"write", [](Words&) { profiler->write(); }},
      {"record", [](Words& words) { profiler->record(words[1], words[2]); }},
      {"address", [](Words&) { value << ' ' << profiler->http_address(); }},
      {"stop", [](Words&) { profiler->stop(); }},
      {"destroy", [](Words&) { profiler.reset(); }},
      {"stop-on", [](Words& w) { profiler->stop_on_signal(std::stoi(w[1]), w.size() > 2); }},
      {"newer-options", use_newer_options},
      {"many", call_from_many_threads},
  };
}

std::map<std::string, Command> host_commands() {
  return {
      {"keep", [](Words&) { keep_block(); }},
      {"spin", [](Words&) { start_spinner(); }},
      {"rest", [](Words&) { value << ' ' << stop_spinner(); }},
      {"fork", fork_and_wait},
      {"spawn", [](Words&) { std::ignore = popen("exec cat >/dev/null", "w"); }},
      {"exit", [](Words&) { std::exit(0); }},  // NOLINT(concurrency-mt-unsafe): that is the case
      {"exec", [](Words&) { execl("/proc/self/exe", "library-host", "greet", nullptr); }},
      {"chdir", [](Words& words) { std::ignore = chdir(words[1].c_str()); }},
      {"setuid", [](Words&) { std::ignore = setuid(65'534); }},
      {"undumpable", [](Words&) { prctl(PR_SET_DUMPABLE, 0); }},
      {"subreaper", [](Words&) { prctl(PR_SET_CHILD_SUBREAPER, 1); }},
      {"catch",
       [](Words& words) { std::signal(std::stoi(words[1]), [](int) { ++signals_caught; }); }},
      {"caught", [](Words&) { value << ' ' << signals_caught; }},
      {"raise", [](Words& words) { std::raise(std::stoi(words[1])); }},
      {"wait",
       [](Words&) { value << (waitpid(-1, nullptr, WNOHANG) < 0 ? " no child" : " a child"); }},
      {"ptracer", [](Words&) { value << ' ' << ptracer; }},
      {"reuse-descriptors", reuse_descriptors},
      {"descriptors", count_descriptors},
      {"tiny-files",
       [](Words&) {
         const rlimit limit{16, 16};
         setrlimit(RLIMIT_FSIZE, &limit);
       }},
  };
}

}  // namespace

// Stands in for Yama, which a kernel may lack, by noting whom the library names.
extern "C" [[gnu::visibility("default")]] int prctl(int option, ...) noexcept {
  va_list arguments;
  va_start(arguments, option);
  const long argument = va_arg(arguments, long);
  va_end(arguments);
  if (option == PR_SET_PTRACER) ptracer = argument;
  return static_cast<int>(syscall(SYS_prctl, option, argument, 0L, 0L, 0L));
}

int main(int argc, char** /*argv*/) try {
  if (argc > 1) std::cout << "ok\n";
  auto commands = library_commands();
  commands.merge(host_commands());
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream stream{line};
    Words words{std::istream_iterator<std::string>{stream}, {}};
    value.str("");
    try {
      commands.at(words[0])(words);
      std::cout << "ok" << value.str() << '\n' << std::flush;
    } catch (const profpack::Error& error) {
      std::cout << "error " << error.status() << ' ' << error.what() << '\n' << std::flush;
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
