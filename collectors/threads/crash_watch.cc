#include "collectors/threads/crash_watch.h"

#include <algorithm>
#include <condition_variable>
#include <set>

#include "collectors/base/task.h"
#include "collectors/link/crash_listener.h"
#include "collectors/linux/core_locator.h"
#include "collectors/linux/exit_notice.h"
#include "collectors/threads/dying_process.h"

namespace profpack {
namespace {

constexpr int kMostReadAtOnce = 32;
constexpr Duration kCorePatience = 30s;
constexpr Duration kExitCheckInterval = 50ms;

// A refresh makes modules that no member points to yet, and another thread may be pruning.
void refresh_pinned(Member& member, ModuleCatalog& catalog) {
  const auto pin = catalog.pin();
  member.refresh();
}

}  // namespace

// What the threads share, which may outlive the watch.
class CrashWatch::Reader : public std::enable_shared_from_this<Reader> {
 public:
  Reader(std::shared_ptr<ProcessTree> tree, bool with_data, Sink sink)
      : tree_(std::move(tree)), with_data_(with_data), sink_(std::move(sink)) {
    for (const auto& member : tree_->members()) {
      if (member->has_ended()) claim(member);  // before this watch's time
    }
  }

  void listen() {
    const auto root = tree_->root().process();
    if (!root) return;
    const auto listener = std::make_shared<const CrashListener>(*root);
    start_counted("await-crashes", [this, listener] {
      const std::stop_callback on_stop{stop_.get_token(), [&] { listener->shut(); }};
      while (auto call = listener->await()) answer(std::move(*call));
    });
  }

  void sweep(bool (*has_ended)(const Member&)) {
    for (const auto& member : tree_->members()) {
      if (has_ended(*member) && claim(member)) read_remains(*member);
    }
    const std::scoped_lock lock{mutex_};
    std::erase_if(claimed_, [](const auto& member) { return member.expired(); });
  }

  void stop(Duration patience) {
    stop_.request_stop();
    std::unique_lock lock{mutex_};
    has_changed_.wait_for(lock, patience, [this] { return threads_ == 0; });
  }

  void drop_sink() {
    const std::scoped_lock lock{sink_mutex_};
    sink_ = nullptr;
  }

 private:
  void count_threads(int change) {
    const std::scoped_lock lock{mutex_};
    threads_ += change;
    has_changed_.notify_all();
  }

  // Throws if no thread can be started.
  void start_counted(std::string name, std::function<void()> work) {
    count_threads(1);
    const std::shared_ptr<Reader> self{
        this, [keeps = shared_from_this()](Reader* reader) { reader->count_threads(-1); }};
    start_thread(std::move(name), [self, work = std::move(work)] { work(); });
  }

  // False if its crash, if any, is another thread's to read.
  bool claim(const std::shared_ptr<Member>& member) {
    const std::scoped_lock lock{mutex_};
    return claimed_.insert(member).second;
  }

  void deliver(Crash crash) {
    const std::scoped_lock lock{sink_mutex_};
    if (sink_) sink_(std::move(crash));
  }

  // Whatever fails here lets the process go, and leaves its crash to a sweep.
  void answer(CrashListener::Call call) try {
    {
      std::unique_lock lock{mutex_};
      has_changed_.wait(lock, [this] { return threads_ <= kMostReadAtOnce; });
    }
    const auto shared = std::make_shared<CrashListener::Call>(std::move(call));
    start_counted("read-crash", [this, shared] {
      std::shared_ptr<Member> member;
      try {
        member = tree_->member_for(shared->pid);
        if (!member || !claim(member) || read(*member, std::move(shared->line))) return;
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      }
      const std::scoped_lock lock{mutex_};
      claimed_.erase(member);
    });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
  }

  void read_remains(Member& member) try {
    const Member::Remains remains = member.remains();
    const auto record = remains.region ? read_crash_record(*remains.region) : std::nullopt;
    if (!record) return;
    deliver(read_crash(member.label(), {nullptr, remains.origin.root}, remains.region, *record,
                       with_data_));
    member.note_crash_read();
  } catch (const Unavailable&) {  // NOLINT(bugprone-empty-catch): its profiles tell of the damage
  }

  // False if it has no crash to show.
  bool read(Member& member, UniqueFd line) {
    refresh_pinned(member, tree_->catalog());
    if (!member.has_region()) member.current_region();
    const Member::Remains remains = member.remains();
    const auto process = remains.origin.process();
    const auto record = remains.region ? read_crash_record(*remains.region) : std::nullopt;
    if (!process || !record) return false;
    const CoreLocator core{process};
    const ExitNotice exit{process};
    Crash crash = read_crash(member.label(), remains.origin, remains.region, *record, with_data_);
    if (!member.is_still_admitted()) return false;
    line = {};

    const std::stop_token stop = stop_.get_token();
    for (const auto end = Clock::now() + kCorePatience; Clock::now() < end;) {
      if (exit.await(kExitCheckInterval, stop) || stop.stop_requested()) break;
    }
    crash.core = core.find().account;
    deliver(std::move(crash));
    member.note_crash_read();
    return true;
  }

  const std::shared_ptr<ProcessTree> tree_;
  const bool with_data_;
  std::stop_source stop_;
  std::mutex sink_mutex_;
  Sink sink_;
  std::mutex mutex_;
  std::condition_variable has_changed_;
  int threads_ = 0;
  std::set<std::weak_ptr<Member>, std::owner_less<>> claimed_;
};

CrashWatch::CrashWatch(std::shared_ptr<ProcessTree> tree, bool with_data, Sink sink)
    : reader_(std::make_shared<Reader>(std::move(tree), with_data, std::move(sink))) {
  try {
    reader_->listen();
  } catch (const std::system_error& error) {
    why_deaf_ = error.what();
  }
}

CrashWatch::~CrashWatch() {
  reader_->stop(0s);
  reader_->drop_sink();
}

void CrashWatch::sweep() {
  reader_->sweep([](const Member& member) { return member.has_ended(); });
}

void CrashWatch::finish() {
  reader_->stop(kGrace);
  // Some may have ended since the tree's last refresh.
  reader_->sweep([](const Member& member) {
    const auto process = member.process();
    return !process || process->has_ended();
  });
}

void count_in(Crash& later, const Crash& earlier) {
  later.count += earlier.count;
  later.first_time = std::min(earlier.first_time.value_or(earlier.time), later.time);
}

CrashLog::CrashLog(const std::shared_ptr<ProcessTree>& tree, bool with_data)
    : root_(tree->root().pid()), watch_(tree, with_data, std::bind_front(&CrashLog::add, this)) {}

void CrashLog::add(Crash crash) {
  const std::scoped_lock lock{mutex_};
  const auto known = std::ranges::find_if(crashes_, [&](const Crash& other) {
    return other.signature == crash.signature && other.process.pid != root_;
  });
  if (crash.process.pid == root_) {
    crashes_.insert(crashes_.begin(), std::move(crash));
  } else if (known != crashes_.end()) {
    count_in(crash, *known);
    *known = std::move(crash);
  } else if (crashes_.size() < kMostPlaces) {
    crashes_.push_back(std::move(crash));
  } else {
    ++unlisted_;
  }
}

std::vector<Crash> CrashLog::finish() {
  watch_.finish();
  const std::scoped_lock lock{mutex_};
  return crashes_;
}

std::size_t CrashLog::unlisted() const {
  const std::scoped_lock lock{mutex_};
  return unlisted_;
}

}  // namespace profpack
