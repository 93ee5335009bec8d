// On aarch64 no thread is ever stopped, so none can be borrowed.
#include "collectors/inject/loading.h"

namespace profpack {

void check_injectable(const ProcessTree::LiveMember& /*live*/, bool /*despite_seccomp*/) {
  throw Unavailable{"injection works only on x86-64", kRestartRemedy};
}

void load_probe(const ProcessTree::LiveMember& live, const InjectSettings& settings,
                ThreadStopper& /*stopper*/, const std::function<bool()>& /*give_up*/) {
  check_injectable(live, settings.despite_seccomp);
}

}  // namespace profpack
