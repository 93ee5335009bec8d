#include "agent/capture/injected_probes.h"

#include "collectors/base/task.h"
#include "collectors/inject/injection.h"

namespace profpack {

InjectedProbes::InjectedProbes(Context& context) {
  const Request& request = context.request;
  if (!request.injection) return;
  const std::shared_ptr<ProcessTree> tree{context.session, &context.tree()};
  const auto injection = std::make_shared<Injection>(tree, *request.injection);
  keeper_ = start_task<void>(
      "keep-leases", [injection, done = done_.get_token()] { injection->keep_until(done); });
  const auto reach = [tree, injection, stopper = context.stopper, stop = context.stop] {
    tree->refresh();
    return injection->reach(tree->live_members(), *stopper, stop);
  };
  Refusals& refusals = context.not_injected;
  const pid_t root = tree->root().pid();
  try {
    refusals = Supervisor{context.stop, kSnapshotLimit}.get(start_task<Refusals>("inject", reach));
  } catch (const std::exception& error) {
    refusals[root] = {std::string{"not injected: "} + error.what(), "capture again"};
  }
  if (refusals.contains(root) && request.on_not_injected) request.on_not_injected(refusals[root]);
}

InjectedProbes::~InjectedProbes() {
  done_.request_stop();
  if (keeper_.valid()) keeper_.wait_for(kGrace);
}

}  // namespace profpack
