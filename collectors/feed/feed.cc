#include "collectors/feed/feed.h"

#include <algorithm>
#include <atomic>

#include "collectors/base/task.h"

namespace profpack {

struct Feed::Subscriber {
  Subscription::Fold fold;
  std::stop_token end;
  std::stop_token replaces;
  std::atomic<bool> is_cancelled = false;
  std::mutex mutex;  // held while the fold runs
};

// One subscriber's place at one source.
struct Feed::Listener {
  std::shared_ptr<Subscriber> subscriber;
  bool only_once = false;
  bool is_patient = false;
  bool has_started = false;
  bool is_leaving = false;
  std::exception_ptr failure;  // of the fold
  std::promise<Coverage> started;
  std::promise<Coverage> ended;

  [[nodiscard]] bool is_done() const {
    return only_once || subscriber->is_cancelled || subscriber->end.stop_requested();
  }
};

// One running source, and its listeners.
class Feed::Channel {
 public:
  using Listeners = std::vector<std::shared_ptr<Listener>>;

  // False if it has shut down.
  bool join(const std::shared_ptr<Listener>& listener) {
    const std::scoped_lock lock{mutex_};
    if (is_closed_) return false;
    joining_.push_back(listener);
    alarm_.request_stop();
    return true;
  }

  void wake() {
    const std::scoped_lock lock{mutex_};
    alarm_.request_stop();
  }

  void run(const Wants& wants) try {
    std::unique_ptr<Source> source = wants.start();
    if (!wants.reads_present) take_over();
    for (settle(source); source;) {
      if (wants.reads_present) admit();
      for (const auto& listener : listeners_) listener->is_leaving = listener->is_done();
      source->poll([this](const Event& event) { publish(event); });
      if (!wants.reads_present) take_over();
      settle(source);
      if (source) rest(*source);
    }
  } catch (...) {
    fail(std::current_exception());
  }

 private:
  void publish(const Event& event) {
    for (const auto& listener : listeners_) {
      Subscriber& subscriber = *listener->subscriber;
      const std::scoped_lock lock{subscriber.mutex};
      try {
        if (!subscriber.is_cancelled && !listener->failure) subscriber.fold(event);
      } catch (...) {
        listener->failure = std::current_exception();
        listener->is_leaving = true;
      }
    }
  }

  Listeners admit() {
    const std::scoped_lock lock{mutex_};
    listeners_.insert(listeners_.end(), joining_.begin(), joining_.end());
    return std::exchange(joining_, {});
  }

  // Between two polls, so that each event goes either to a listener or to its replacement.
  void take_over() {
    for (const auto& newcomer : admit()) {
      const std::stop_token& replaced = newcomer->subscriber->replaces;
      for (const auto& listener : listeners_) {
        listener->is_leaving |= replaced.stop_possible() && listener->subscriber->end == replaced;
      }
    }
  }

  // Tells listeners that they have started or ended. Stops the source if none is left.
  void settle(std::unique_ptr<Source>& source) {
    const auto is_settled = [](const auto& each) { return each->has_started && !each->is_leaving; };
    if (std::ranges::all_of(listeners_, is_settled)) return;
    Coverage coverage = source->coverage();
    coverage.why_not_perf = source->why_not_perf;
    Listeners leaving;
    for (const auto& listener : listeners_) {
      if (!std::exchange(listener->has_started, true)) listener->started.set_value(coverage);
      if (listener->is_leaving) leaving.push_back(listener);
    }
    std::erase_if(listeners_, [](const auto& listener) { return listener->is_leaving; });
    std::unique_lock lock{mutex_};
    is_closed_ = listeners_.empty() && joining_.empty();
    lock.unlock();
    if (is_closed_) source.reset();
    for (const auto& each : leaving) {
      each->failure ? each->ended.set_exception(each->failure) : each->ended.set_value(coverage);
    }
  }

  [[nodiscard]] Duration rest_of(const Source& source) const {
    if (!std::ranges::all_of(listeners_, &Listener::is_patient)) return source.rest();
    const auto now = Clock::now();
    const auto due = now + source.patient_rest();
    const Clock::time_point whole_second = std::chrono::floor<std::chrono::seconds>(due);
    return (whole_second > now ? whole_second : due) - now;
  }

  void rest(Source& source) {
    std::unique_lock lock{mutex_};
    if (!joining_.empty() || std::ranges::any_of(listeners_, &Listener::is_done)) return;
    const std::stop_token wake = (alarm_ = {}).get_token();
    lock.unlock();
    source.sleep(std::max<Duration>(rest_of(source), 500us), wake);
  }

  void fail(const std::exception_ptr& error) {
    {
      const std::scoped_lock lock{mutex_};
      is_closed_ = true;
    }
    admit();
    for (const auto& listener : listeners_) {
      if (!listener->has_started) listener->started.set_exception(error);
      listener->ended.set_exception(error);
    }
  }

  Listeners listeners_;  // only for the channel's own thread
  std::mutex mutex_;
  std::stop_source alarm_;  // ends the present rest
  Listeners joining_;
  bool is_closed_ = false;
};

auto Feed::join(const Wants& wants, const std::shared_ptr<Listener>& listener)
    -> std::shared_ptr<Channel> {
  const std::scoped_lock lock{mutex_};
  auto& by_settings = channels_[wants.name];
  auto channel = by_settings[wants.settings].lock();
  if (channel && channel->join(listener)) return channel;

  by_settings.erase(wants.settings);
  std::erase_if(by_settings, [](const auto& entry) { return entry.second.expired(); });
  if (by_settings.size() >= wants.most_settings) {
    throw Unavailable{"this target is being sampled in too many different ways at once",
                      "use the default rate and source, or wait"};
  }
  by_settings[wants.settings] = channel = std::make_shared<Channel>();
  channel->join(listener);
  start_thread(wants.name, [channel, wants] { channel->run(wants); });
  return channel;
}

// A subscriber that comes and goes makes each source poll.
void Feed::poll_now(const std::vector<Wants>& sources, Duration patience) {
  std::stop_source at_once;
  at_once.request_stop();
  Subscription visitor{*this, [](const Event&) {}, at_once.get_token()};
  for (const Wants& wants : sources) visitor.add(wants);
  std::ignore = visitor.drains_within(patience);
}

Subscription::Subscription(Feed& feed, Fold fold, std::stop_token end, std::stop_token replaces)
    : feed_(feed),
      subscriber_(new Feed::Subscriber{std::move(fold), end, std::move(replaces)}),
      on_end_(std::move(end), [this] { wake_sources(); }) {}

auto Subscription::join(const Wants& wants, bool only_once) -> std::shared_ptr<Feed::Listener> {
  auto listener =
      std::make_shared<Feed::Listener>(Feed::Listener{subscriber_, only_once, wants.is_patient});
  const std::scoped_lock lock{mutex_};
  channels_.push_back(feed_.join(wants, listener));
  return listener;
}

void Subscription::add(const Wants& wants) {
  const auto listener = join(wants, false);
  if (ends_.empty()) first_start_ = listener->started.get_future();
  ends_.push_back(listener->ended.get_future().share());
}

Coverage Subscription::start(const Wants& wants, bool only_once) {
  const auto listener = join(wants, only_once);
  const std::shared_future<Coverage> started = listener->started.get_future();
  Coverage coverage = started.get();
  if (ends_.empty()) first_start_ = started;
  ends_.push_back(listener->ended.get_future().share());
  return coverage;
}

Coverage Subscription::coverage_so_far() const try {
  const bool is_known = !ends_.empty() && first_start_.wait_for(0s) == std::future_status::ready;
  return is_known ? first_start_.get() : Coverage{};
} catch (const std::exception&) {
  return {};  // `check` throws it too
}

Coverage Subscription::drain() {
  for (const auto& end : ends_) end.get();
  return ends_.empty() ? Coverage{} : ends_.front().get();
}

bool Subscription::drains_within(Duration patience) const {
  const auto deadline = Clock::now() + patience;
  return std::ranges::all_of(ends_, [&](const auto& end) {
    return end.wait_until(deadline) == std::future_status::ready;
  });
}

void Subscription::check() const {
  for (const auto& end : ends_) {
    if (end.wait_for(0s) == std::future_status::ready) end.get();
  }
}

void Subscription::cancel() {
  subscriber_->is_cancelled = true;
  wake_sources();
  const std::scoped_lock after_any_fold{subscriber_->mutex};
}

void Subscription::wake_sources() {
  const std::scoped_lock lock{mutex_};
  for (const auto& each : channels_) {
    if (const auto channel = each.lock()) channel->wake();
  }
}

}  // namespace profpack
