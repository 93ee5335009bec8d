#include "collectors/system/identities.h"

#include <fcntl.h>
#include <pwd.h>

#include <array>
#include <climits>

#include "collectors/target/process_tree.h"

namespace profpack {
namespace {

// Lower uids are the distribution's fixed accounts; then come services, and then people.
constexpr uid_t kFirstService = 100;
constexpr uid_t kFirstPerson = 1000;

void add_account(uid_t id, std::string_view name, std::string_view home, Identities& identities) {
  if (id < kFirstService) return;
  identities.accounts.push_back({std::string{name}, std::string{home}, id < kFirstPerson});
}

// Adds every person's account, and the service accounts that are in `running`.
void add_accounts(std::string_view passwd, const std::set<uid_t>& running, Identities& identities) {
  for (std::string_view line : words_of(passwd, "\n")) {
    std::array<std::string_view, 6> fields;  // name, password, uid, gid, comment, home
    for (std::string_view& field : fields) {
      field = line.substr(0, line.find(':'));
      line.remove_prefix(std::min(field.size() + 1, line.size()));
    }
    const uid_t id = parse_number<uid_t>(fields[2]).value_or(0);
    if (id >= kFirstPerson || running.contains(id))
      add_account(id, fields[0], fields[5], identities);
  }
}

void look_up(uid_t id, Identities& identities) {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16'384> buffer;
  if (getpwuid_r(id, &entry, buffer.data(), buffer.size(), &found) == 0 && found != nullptr) {
    add_account(id, entry.pw_name, entry.pw_dir, identities);
  }
}

}  // namespace

Identities local_identities() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  Identities identities{.hosts = {host.data()}};
  add_accounts(read_file_at(AT_FDCWD, "/etc/passwd").value_or(""), {}, identities);
  return identities;
}

Identities identities_of(const ProcessTree& tree) {
  std::set<uid_t> users{getuid()};
  for (const auto& live : tree.live_members()) {
    if (const auto has = live.process->credentials()) users.insert(has->user);
    users.insert(parse_number<uid_t>(live.process->read("loginuid")).value_or(0));
  }
  Identities identities;
  if (const auto root = tree.root().process()) {
    const auto files = FileRoot::of(root.get());
    const std::string host = files->read_small_file("/etc/hostname");
    std::string_view words = host;
    identities.hosts.emplace_back(take_word(words));
    add_accounts(files->read_small_file("/etc/passwd"), users, identities);
  }
  for (const uid_t user : users) look_up(user, identities);
  return identities;
}

}  // namespace profpack
