#pragma once

#include "collectors/profiles/collector.h"
#include "collectors/system/system_facts.h"

namespace profpack {

// Reads what findings and system/ need: made before the first collector, and finished after the
// last. Each part runs on a thread that can be left behind, and a failure costs only that part.
class SystemCollector {
 public:
  explicit SystemCollector(const Context& context);

  // Null unless the request observes.
  std::shared_ptr<SystemFacts> finish(const Snapshot::Threads& dump);

 private:
  using Update = std::function<void(SystemFacts&)>;

  template <typename Field>
  void start(std::string_view what, Field SystemFacts::* field, const auto& read);
  void gather();

  const Context& context_;
  std::shared_ptr<SystemFacts> seen_ = std::make_shared<SystemFacts>();
  std::shared_future<std::shared_ptr<ChangeTracker>> changes_;
  std::vector<std::pair<std::string_view, std::future<Update>>> parts_;
};

}  // namespace profpack
