// The resident profile: memory that became resident and still is, by the stack that touched it.
#include "collectors/profiles/collector.h"
#include "collectors/resident/resident_watch.h"

namespace profpack {
namespace {

class ResidentCollector final : public Collector {
 public:
  explicit ResidentCollector(const Context& given) : Collector(given) {
    if (window() == 0ns) return;
    if (context.tree().root().has_ended()) {
      throw Unavailable{"the process has exited", "use profpack capture while it runs"};
    }
    watch_.emplace(context.session, std::make_shared<ResidentLedger>(),
                   ResidentWatch::Span::kWindow, context.is_command(), context.window->end());
  }

  // A history has seen more than any window would.
  [[nodiscard]] Duration window() const override {
    return context.request.read_history ? 0ns : context.request.cpu_window;
  }
  [[nodiscard]] bool applies() const override { return watch_ || context.request.read_history; }

  RawProfile finish(Snapshot& /*after*/) override {
    if (!applies()) throw Unavailable{"it needs a window, or an agent with a history", "add --cpu"};
    RawProfile profile =
        watch_ ? watch_->read() : context.request.read_history(context.tree(), Past::kResident);
    profile.covers = watch_ ? "window" : "since_watch";
    if (const auto& early_end = context.window->early_end) add_gap(profile, *early_end);
    forget_ended(profile);
    return profile;
  }

 private:
  // Their memory is gone, and matters only to a bundle about their end.
  void forget_ended(RawProfile& profile) const {
    const bool is_over = context.tree().root().has_ended();
    std::set<pid_t> ended;
    for (auto& [pid, check] : profile.resident_checks) {
      check.has_ended |= is_over;
      if (check.has_ended && !is_over && !context.request.just_died.contains(pid))
        ended.insert(pid);
    }
    profile.forget(ended);
  }

  std::optional<ResidentWatch> watch_;
};

}  // namespace

std::unique_ptr<Collector> begin_resident(const Context& context) {
  return std::make_unique<ResidentCollector>(context);
}

}  // namespace profpack
