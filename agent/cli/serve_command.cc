#include "commands.h"
#include "console.h"
#include "interrupts.h"
#include "server.h"

namespace profpack {

int serve_command(const ServeOptions& options) {
  prepare_agent_process();
  block_interrupts();  // or one that came now would leave the socket behind
  Server server{options.listen, options.target, options.policy, true};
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

}  // namespace profpack
