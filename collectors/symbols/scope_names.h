#pragma once

#include <elfutils/libdw.h>

#include <map>
#include <string>
#include <vector>

namespace profpack {

// gcc gives no linker name to an inlined function that only one source file can see, such as any
// member of a std::vector of a local type. Its qualified name follows from the namespaces, classes
// and functions that DWARF nests its declaration in.
class ScopeNames {
 public:
  // What goes before the function's own name, as in "std::list<Order>::". May be empty.
  std::string prefix_of(Dwarf_Die function) { return prefix_of(function, 0); }

 private:
  std::string prefix_of(Dwarf_Die entry, int depth);
  std::vector<Dwarf_Die> scopes_around(Dwarf_Die entry);
  const std::vector<Dwarf_Die>& children_of(Dwarf_Die scope);

  std::map<const void*, std::vector<Dwarf_Die>> children_;  // DWARF has no links to parents
};

}  // namespace profpack
