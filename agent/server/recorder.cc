#include "agent/server/recorder.h"

#include <algorithm>

#include "collectors/linux/exit_notice.h"

namespace profpack {
namespace {

constexpr Duration kShortestPause = 50ms;
constexpr Duration kLongestPause = 2s;
constexpr Duration kUsualSession = Targets::kLongestJoin - 1min;

// Tells when a session has met many more modules and files than it began with.
class Wear {
 public:
  bool is_worn(ModuleCatalog& catalog) {
    if (modules_ == 0) {
      modules_ = catalog.module_count();
      files_ = catalog.file_count();
    }
    return catalog.module_count() > 2 * modules_ + 1024 || catalog.file_count() > 2 * files_ + 16;
  }

 private:
  std::size_t modules_ = 0;
  std::size_t files_ = 0;
};

}  // namespace

CpuSettings settings_to_record(const Request& request) {
  CpuSettings cpu = request.cpu;
  if (cpu.source == "ptrace" || cpu.source == "gperftools") cpu.source = kBestCpuSource;
  return cpu;
}

HistoryFilter whole_history_of(const ProcessTree& tree) {
  return [has_children = tree.has_children(), root = tree.root().pid()](
             pid_t pid, const Audience& /*audience*/) { return has_children || pid == root; };
}

Recorder::Recorder(Targets& targets, const HistoryLimits& limits, CpuSettings cpu)
    : targets_(targets),
      limits_(limits),
      cpu_(std::move(cpu)),
      thread_(std::bind_front(&Recorder::follow, this)) {}

bool Recorder::is_recording(pid_t pid) const {
  const std::scoped_lock lock{mutex_};
  return current_.root && current_.root->pid() == pid && !current_.root->has_ended();
}

RawProfile Recorder::read(const ProcessTree& tree, Past what, const HistoryFilter& may_see) {
  std::unique_lock lock{mutex_};
  const auto is_it = [&](const Life& life) {
    return life.root && life.root->pid() == tree.root().pid();
  };
  const Life life = is_it(current_) ? current_ : is_it(previous_) ? previous_ : Life{};
  lock.unlock();
  if (!life.history) throw no_history_yet();
  const HistoryFilter filter = [&, whole = whole_history_of(tree)](pid_t pid, const Audience& had) {
    return whole(pid, had) && (!may_see || may_see(pid, had));
  };
  if (life.writer) return life.writer->read(what, filter);
  History& history = *life.history;
  return what == Past::kRecent ? history.copy().profile(filter)
                               : history.visible_part(history.resident()->profile(), filter);
}

void Recorder::offer_to(Request& request) {
  request.read_history = [this](const ProcessTree& tree, Past what) {
    return read(tree, what, {});
  };
}

// A service that comes back at all usually does so soon, so the search slows down with time.
void Recorder::follow(const std::stop_token& stop) {
  for (auto lost_at = Clock::now(); !stop.stop_requested();) {
    try {
      record(targets_.renew_served(), stop);
      lost_at = Clock::now();
    } catch (const std::exception&) {  // it is not running, or descriptors have run out
      sleep_for(stop, std::clamp<Duration>((Clock::now() - lost_at) / 20, kShortestPause, 1s));
    }
    const std::scoped_lock lock{mutex_};
    current_.writer = nullptr;
  }
}

void Recorder::record(const std::shared_ptr<Session>& session, const std::stop_token& stop) {
  const auto root = session->tree().root().process();
  if (!root || root->has_ended()) throw std::runtime_error{"it has ended"};
  Life life = current_;  // only this thread changes it
  const bool is_new = !is_recording(root->pid());
  if (is_new) life = {root, std::make_shared<History>(root->pid(), limits_), nullptr, Clock::now()};
  life.writer =
      std::make_shared<HistoryWriter>(session, life.history, cpu_, targets_.open_to_all(*root));
  {
    const std::scoped_lock lock{mutex_};
    if (is_new) previous_ = current_;
    if (Clock::now() - life.start > kUsualSession) previous_ = {};
    current_ = life;
  }
  await_reason_to_leave(*session, life, stop);
  life.writer->finish();
}

void Recorder::await_reason_to_leave(Session& session, const Life& life,
                                     const std::stop_token& stop) try {
  ProcessTree& tree = session.tree();
  const ExitNotice exit{life.root};
  const auto start = Clock::now();
  const auto user = targets_.followed().user();
  Wear wear;
  for (Duration pause = kShortestPause; !exit.await(pause, stop) && !stop.stop_requested();
       pause = std::min(2 * pause, kLongestPause)) {
    // In a graceful upgrade, the pidfile names the new process while the old one still lives.
    if (targets_.served().root->pid() != life.root->pid()) return;
    const auto now = Clock::now();
    if (targets_.followed().user() != user || now - start > Targets::kLongestJoin) return;
    // A source that was refused may work by now, as when the probe has started. The tries thin out.
    if (!life.writer->check_sources() && now - start > (now - life.start) / 2) return;
    if (tree.catalog().pin_count() > 1) continue;  // a capture is under way
    tree.forget_ended(0);
    if (now - start > kUsualSession || (pause >= 400ms && wear.is_worn(tree.catalog()))) return;
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it has ended meanwhile
}

}  // namespace profpack
