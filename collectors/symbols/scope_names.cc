#include "collectors/symbols/scope_names.h"

#include <dwarf.h>

#include <algorithm>
#include <string_view>

namespace profpack {
namespace {

// Limits for DWARF that is damaged or forged.
constexpr int kMaxLinks = 8;
constexpr std::size_t kMaxScopes = 32;

// An inlined call links to its function, and that to its declaration in a class or namespace.
Dwarf_Die declaration_of(Dwarf_Die entry) {
  for (int links = 0; links < kMaxLinks; ++links) {
    Dwarf_Attribute link;
    Dwarf_Die next;
    if ((dwarf_attr(&entry, DW_AT_abstract_origin, &link) == nullptr &&
         dwarf_attr(&entry, DW_AT_specification, &link) == nullptr) ||
        dwarf_formref_die(&link, &next) == nullptr) {
      break;
    }
    entry = next;
  }
  return entry;
}

// As a demangler would write it.
std::string name_of(Dwarf_Die scope) {
  if (const char* name = dwarf_diename(&scope)) return name;
  if (dwarf_tag(&scope) == DW_TAG_namespace) return "(anonymous namespace)";
  Dwarf_Die member;
  for (int end = dwarf_child(&scope, &member); end == 0; end = dwarf_siblingof(&member, &member)) {
    const char* name = dwarf_diename(&member);
    if (name != nullptr && std::string_view{name}.starts_with("operator()")) return "{lambda}";
  }
  return "{unnamed type}";
}

}  // namespace

std::string ScopeNames::prefix_of(Dwarf_Die entry, int depth) {
  std::vector<Dwarf_Die> scopes = scopes_around(declaration_of(entry));
  std::erase_if(scopes, [](Dwarf_Die scope) { return dwarf_tag(&scope) == DW_TAG_lexical_block; });
  if (scopes.empty() || depth == kMaxScopes) return {};
  return prefix_of(scopes.back(), depth + 1) + name_of(scopes.back()) + "::";
}

// Outermost first, without the unit. Entries are stored in order, each before its children.
std::vector<Dwarf_Die> ScopeNames::scopes_around(Dwarf_Die entry) {
  Dwarf_Die scope;
  if (dwarf_diecu(&entry, &scope, nullptr, nullptr) == nullptr) return {};
  std::vector<Dwarf_Die> scopes;
  while (scopes.size() < kMaxScopes) {
    const std::vector<Dwarf_Die>& children = children_of(scope);
    const auto after = std::ranges::upper_bound(children, entry.addr, {}, &Dwarf_Die::addr);
    if (after == children.begin()) break;
    scope = after[-1];
    if (scope.addr == entry.addr) return scopes;
    scopes.push_back(scope);
  }
  return {};
}

const std::vector<Dwarf_Die>& ScopeNames::children_of(Dwarf_Die scope) {
  const auto [known, is_new] = children_.try_emplace(scope.addr);
  if (!is_new) return known->second;
  Dwarf_Die child;
  for (int end = dwarf_child(&scope, &child); end == 0; end = dwarf_siblingof(&child, &child)) {
    known->second.push_back(child);
  }
  return known->second;
}

}  // namespace profpack
