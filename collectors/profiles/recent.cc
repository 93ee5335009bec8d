// The recent profile: the agent's history of the time before the capture.
#include "collectors/profiles/collector.h"

namespace profpack {
namespace {

class RecentCollector final : public Collector {
 public:
  explicit RecentCollector(const Context& given) : Collector(given) {
    if (applies() && !context.is_command()) profile_ = read();
  }

  [[nodiscard]] bool applies() const override { return context.request.read_history != nullptr; }

  // A command's past lies before its end.
  RawProfile finish(Snapshot& /*after*/) override {
    return profile_ ? std::move(*profile_) : read();
  }

 private:
  [[nodiscard]] RawProfile read() const {
    if (applies()) return context.request.read_history(context.tree(), Past::kRecent);
    throw Unavailable{"no history of this process is kept",
                      "watch it with: profpack serve TARGET --history 60s, and ask that agent"};
  }

  std::optional<RawProfile> profile_;
};

}  // namespace

std::unique_ptr<Collector> begin_recent(const Context& context) {
  return std::make_unique<RecentCollector>(context);
}

}  // namespace profpack
