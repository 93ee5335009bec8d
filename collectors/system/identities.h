// The names that anonymizing replaces, and where they are learned.
#pragma once

#include <set>
#include <string>
#include <vector>

namespace profpack {

class ProcessTree;

struct Account {
  std::string name;
  std::string home;  // may be empty
  bool is_service = false;
};

struct Identities {
  std::vector<std::string> hosts;
  std::vector<Account> accounts;
  std::set<std::string> peers;  // of its sockets, as the bundle tells them
};

// This host's name, and the people in its /etc/passwd.
Identities local_identities();

// The target's users and login users, and the host name and accounts in its own /etc.
// It asks the name service, which may take long.
Identities identities_of(const ProcessTree& tree);

}  // namespace profpack
