#include <fmt/format.h>
#include <pwd.h>

#include "bad_input.h"
#include "common_options.h"
#include "console.h"
#include "interrupts.h"
#include "server.h"

namespace profpack {
namespace {

constexpr auto kExamples = R"(Examples:
  profpack serve redis-server --socket /run/profpack.sock
  curl --unix-socket /run/profpack.sock 'http://localhost/debug/pprof/all?cpu=10s' -o profiles.tar

  profpack serve --unit redis --listen :6060
  go tool pprof http://127.0.0.1:6060/debug/pprof/heap

Each caller on the socket may also ask for its own processes, at /pid/PID/debug/pprof/.)";

struct ServeOptions {
  TargetSpec target;
  ListenOptions listen;
  RequestOptions request;
  std::optional<std::string> user;
  bool quiet = false;
};

uid_t user_named(const std::string& name) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread yet
  if (const passwd* found = getpwnam(name.c_str())) return found->pw_uid;
  if (const auto number = parse_number<uid_t>(name)) return *number;
  throw BadInput{fmt::format("--user: there is no user '{}'; see getent passwd", name)};
}

int serve(const ServeOptions& options) {
  check_target(options.target, false);
  check_listen_options(options.listen);
  AgentPolicy policy{!options.request.no_children, options.request.with_args,
                     !options.request.no_stop, options.request.signal_threads};
  if (options.user) policy.user = user_named(*options.user);
  prepare_agent_process();
  block_interrupts();  // or one that came now would leave the socket behind
  Server server{options.listen, options.target, policy, true};
  const Interrupts interrupts{[&] {
    server.remove_socket_file();
    return true;
  }};
  // The first look also pins the target's user, so it is taken even when nothing is printed.
  for (const std::string& line : server.describe()) {
    if (!options.quiet) print_message(line);
  }
  const std::stop_callback on_stop{interrupts.cancel(),
                                   [] { notify_service_manager("STOPPING=1"); }};
  notify_service_manager("READY=1");
  server.run(interrupts.cancel());
  return kSuccess;
}

}  // namespace

Command serve_command() {
  const auto options = std::make_shared<ServeOptions>();
  return {.name = "serve",
          .summary = "Answer requests for profiles, as a Go service does",
          .examples = kExamples,
          .options =
              options_of(options->target) +
              options_of(options->listen,
                         "The Unix socket [profpack.sock in $XDG_RUNTIME_DIR, or /run for root]") +
              options_of(options->request, "10s") +
              Options{{"user", &options->user, "USER",
                       "Follow the target only among this user's processes"},
                      {"quiet", &options->quiet, "", "Print nothing but errors", 'q'}},
          .run = [options] { return serve(*options); }};
}

}  // namespace profpack
