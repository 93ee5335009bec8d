#include "collectors/profiles/collector.h"

namespace profpack {

Subscription Context::subscribe(Subscription::Fold fold) const {
  return {session->feed(),
          [fold = std::move(fold), also = request.on_event](const Event& event) {
            fold(event);
            if (also) also(event);
          },
          window->end(), window->follows};
}

// A deferred future runs on the first thread that asks for it, and others wait for that one.
Snapshot::Snapshot(Context context, Threads earlier)
    : context_(std::move(context)), dump_(std::move(earlier)) {
  members_ = std::async(std::launch::deferred, [this] {
    context_.tree().refresh();
    return context_.tree().members();
  });
  threads_ = std::async(std::launch::deferred, [this] {
    if (Threads known = dump_.load()) return known;
    members_.get();
    dump_ = std::make_shared<const std::vector<DumpedThread>>(
        dump_threads(context_.tree(), *context_.stopper, context_.request.may_signal_threads));
    return dump_.load();
  });
}

const ProbeSnapshot& Snapshot::probe_of(const std::shared_ptr<Member>& member) {
  std::unique_lock lock{mutex_};
  auto& probe = probes_[member.get()];
  if (!probe.valid()) {
    probe = std::async(std::launch::deferred, [member] { return member->read_probe(); });
  }
  lock.unlock();
  return *probe.get();
}

std::unique_ptr<Collector> at_end(const Context& context,
                                  RawProfile (*collect)(const Context&, Snapshot&)) {
  struct AtEnd final : Collector {
    using Collector::Collector;
    RawProfile finish(Snapshot& after) override { return collect(this->context, after); }
    RawProfile (*collect)(const Context&, Snapshot&) = nullptr;
  };
  auto collector = std::make_unique<AtEnd>(context);
  collector->collect = collect;
  return collector;
}

}  // namespace profpack
