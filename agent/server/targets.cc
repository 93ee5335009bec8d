#include "targets.h"

#include <fmt/format.h>

#include "access.h"

namespace profpack {
namespace {

// A session remembers every process that it has seen, and a scraper's requests overlap for ever.
// So now and then new requests start a new one.
constexpr Duration kLongestJoin = 5min;
constexpr std::size_t kMostEndedMembers = 256;

}  // namespace

Targets::Targets(TargetSpec served, bool with_children)
    : served_spec_(std::move(served)), with_children_(with_children) {
  if (served_spec_.is_pid()) find_served();
}

Selection Targets::find_served() {
  std::unique_lock lock{mutex_};
  Selection known = served_;
  const ProcessFilter pinned = pinned_;
  const std::optional<uid_t> user = pinned_user_;
  lock.unlock();
  if (known.root && !known.root->has_ended()) return known;
  if (known.root && served_spec_.is_pid()) {
    throw Unavailable{fmt::format("pid {} has exited", known.root->pid()),
                      "serve the target by name, --pidfile or --unit to follow its restarts"};
  }

  Selection found = find_target(served_spec_, [&](const Process& process) {
    const auto has = user ? process.credentials() : std::nullopt;
    return !user || (has && has->user == *user && pinned(process));
  });
  const auto first = found.root->credentials();
  lock.lock();
  if (!pinned_user_ && first) {
    pinned_user_ = first->user;
    pinned_ = within_rights_of(*first);
  }
  if (!pinned_user_ || (!user && first && first->user != *pinned_user_)) {
    throw Unavailable{"the process changed while it was being found", "ask again"};
  }
  return served_ = std::move(found);
}

Selection Targets::served() {
  if (!has_served_target()) {
    throw HttpError{
        404,
        "this agent has no target of its own; ask for /pid/PID/debug/pprof/, or name a target"};
  }
  try {
    return find_served();
  } catch (const Unavailable& error) {
    throw HttpError{503, fmt::format("the target is not running: {}", error.what())};
  }
}

std::shared_ptr<Session> Targets::open(const Caller& caller, const TargetSpec& spec,
                                       bool with_children) {
  Selection ours;
  try {
    ours = served();
  } catch (const HttpError&) {
    if (!spec.is_given()) throw;
  }
  const auto is_ours = [&](const Process& process) {
    return ours.root && process.pid() == ours.root->pid();
  };

  if (spec.is_given()) {
    const ProcessFilter is_own = own_processes_of(caller);
    try {
      Selection asked = find_target(
          spec, [&](const Process& process) { return is_ours(process) || is_own(process); });
      if (!is_ours(*asked.root)) {
        const Key key{asked.root->pid(), asked.cgroup, with_children, caller};
        return join(key, std::move(asked), is_own);
      }
    } catch (const Forbidden& error) {
      throw HttpError{
          403, caller.user ? error.what() : "over TCP, this agent serves only its own target"};
    } catch (const Unavailable& error) {
      throw HttpError{404, error.what()};
    }
  }
  ProcessFilter pinned;
  {
    const std::scoped_lock lock{mutex_};
    pinned = pinned_;
  }
  const Key key{ours.root->pid(), ours.cgroup, with_children && with_children_};
  return join(key, std::move(ours), std::move(pinned));
}

std::shared_ptr<Session> Targets::join(const Key& key, Selection selection, ProcessFilter admits) {
  const auto fresh = std::make_shared<Session>(
      std::move(selection),
      ProcessTree::Options{.with_children = key.with_children, .admits = std::move(admits)});
  if (!fresh->tree().root().is_still_admitted()) throw Forbidden{gained_privileges()};

  const std::scoped_lock lock{mutex_};
  std::erase_if(sessions_, [](const auto& entry) { return entry.second.session.expired(); });
  Shared& shared = sessions_[key];
  if (auto session = shared.session.lock()) {
    ProcessTree& tree = session->tree();
    const auto root = tree.root().process();
    if (root && !root->has_ended() && Clock::now() - shared.opened < kLongestJoin &&
        tree.members().size() < tree.live_members().size() + kMostEndedMembers) {
      return session;
    }
  }
  shared = {fresh, Clock::now()};
  return fresh;
}

}  // namespace profpack
