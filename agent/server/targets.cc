#include "agent/server/targets.h"

#include <fmt/format.h>

#include "agent/server/access.h"
#include "collectors/target/process_search.h"

namespace profpack {
namespace {

constexpr const char* kOnlyTarget = "over TCP, this agent serves only its own target";

// A session remembers every process that it has seen, and a scraper's requests overlap for ever.
// So now and then new requests start a new one.
constexpr Duration kLongestJoin = 5min;
constexpr std::size_t kMostEndedMembers = 256;

std::uint64_t ticks_since_boot() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return (now.tv_sec * 1s + now.tv_nsec * 1ns) * sysconf(_SC_CLK_TCK) / 1s;
}

}  // namespace

Targets::Targets(TargetSpec served, bool with_children, std::optional<uid_t> user)
    : served_spec_(std::move(served)), with_children_(with_children), followed_{.user = user} {
  served_spec_.is_service = true;
  if (served_spec_.is_pid()) find_served();
}

Selection Targets::search(const Followed& known) const {
  TargetSpec spec = served_spec_;
  spec.user = known.user;
  const auto among = [&](pid_t unwanted) {
    return find_target(spec, [&](const Process& process) {
      return process.pid() != unwanted && (!known.admits || known.admits(process));
    });
  };
  const auto& root = known.selection.root;
  const bool is_alive = root && !root->has_ended();
  if (root && served_spec_.is_pid() && !is_alive) {
    throw Unavailable{fmt::format("pid {} has exited", root->pid()),
                      "serve the target by name, --pidfile or --unit to follow its restarts"};
  }
  if (is_alive && !served_spec_.pidfile && !known.is_survivor) return known.selection;
  try {
    return among(is_alive && !served_spec_.pidfile ? root->pid() : 0);
  } catch (const Unavailable&) {
    if (is_alive) return known.selection;
    throw;
  }
}

Selection Targets::find_served() {
  std::unique_lock lock{mutex_};
  const Followed known = followed_;
  lock.unlock();
  Selection found = search(known);
  const auto rights = found.root->credentials();
  const auto stat = found.root->thread_stat(found.root->pid());
  const std::uint64_t now = ticks_since_boot();

  lock.lock();
  if (!rights || !stat || (!known.user && followed_.user && followed_.user != rights->user)) {
    throw Unavailable{"the process changed while it was being found", "ask again"};
  }
  // A daemon that was first seen as root is pinned to the user that it then becomes.
  if (!followed_.admits || (followed_.user == 0 && rights->user != 0)) {
    followed_.user = rights->user;
    followed_.admits = within_rights_of(*rights);
  }
  const auto& before = followed_.selection.root;
  if (before && before->pid() != found.root->pid()) {
    followed_.is_survivor = stat->start_ticks < followed_.seen_at_ticks;
  }
  if (!followed_.is_survivor) followed_.seen_at_ticks = now;
  return followed_.selection = std::move(found);
}

std::optional<uid_t> Targets::user() {
  const std::scoped_lock lock{mutex_};
  return followed_.user;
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
    const std::string why = fmt::format("the target is not running: {}", error.what());
    if (!served_spec_.user && dynamic_cast<const PassedOver*>(&error) != nullptr) {
      throw TargetInDoubt{503, why};
    }
    throw HttpError{503, why};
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
      throw HttpError{403, caller.user ? error.what() : kOnlyTarget};
    } catch (const Unavailable& error) {
      throw caller.user ? HttpError{404, error.what()} : HttpError{403, kOnlyTarget};
    }
  }
  ProcessFilter pinned;
  {
    const std::scoped_lock lock{mutex_};
    pinned = followed_.admits;
  }
  if (caller.user == 0 && !pinned(*ours.root)) {
    const Key own{ours.root->pid(), ours.cgroup, with_children, caller};
    return join(own, std::move(ours), {});
  }
  return join_served(std::move(ours), with_children, caller.user == 0);
}

std::shared_ptr<Session> Targets::open_served() { return join_served(served(), true, true); }

std::shared_ptr<Session> Targets::join_served(Selection ours, bool with_children, bool is_whole) {
  std::unique_lock lock{mutex_};
  ProcessFilter admits = followed_.admits;
  is_whole = is_whole || followed_.user != 0;  // only root's rights cover other users
  lock.unlock();
  if (!is_whole) admits = own_programs_of(*ours.root);
  const Key key{ours.root->pid(), ours.cgroup, with_children && with_children_, {}, is_whole};
  return join(key, std::move(ours), std::move(admits));
}

std::shared_ptr<Session> Targets::open_served_alone() {
  Selection ours = served();
  std::unique_lock lock{mutex_};
  ProcessTree::Options options{.with_children = with_children_, .admits = followed_.admits};
  lock.unlock();
  return std::make_shared<Session>(std::move(ours), std::move(options));
}

std::shared_ptr<Session> Targets::join(const Key& key, Selection selection, ProcessFilter admits) {
  auto fresh = std::make_shared<Session>(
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
