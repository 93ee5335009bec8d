// With -gsplit-dwarf a program keeps only a skeleton of each unit, with its lines. The functions
// are in a .dwo file, or in a .dwp package of those. libdw would open the first by itself, with the
// agent's rights and outside the target's root, and many versions cannot read the second.
#pragma once

#include <elfutils/libdw.h>

#include <functional>
#include <memory>

#include "collectors/elf/debug_files.h"

namespace profpack {

using RangeVisitor = std::function<void(std::uint64_t start, std::uint64_t end)>;

struct SplitUnit {
  // libdw cannot do this, since it does not know the skeleton.
  void for_each_range(Dwarf_Die entry, const RangeVisitor& visit) const;

  std::unique_ptr<ElfFile> own_file;  // null in a package
  std::unique_ptr<ElfFile> view;
  std::unique_ptr<Dwarf, decltype(&dwarf_end)> dwarf{nullptr, &dwarf_end};
  Dwarf_Die unit{};
  Dwarf_Half version = 0;
  std::uint64_t base_address = 0;
  std::string_view ranges;  // the skeleton's before DWARF 5, and its own from then on
};

class SplitDwarf {
 public:
  using Opener = Dwarf* (*)(const ElfFile&);

  // The file with the skeletons and the search must outlive it.
  SplitDwarf(const ElfFile& skeletons, DebugFileSearch& search, std::string module_path,
             Opener opener)
      : skeletons_(skeletons), search_(search), path_(std::move(module_path)), open_(opener) {}

  static bool is_skeleton(const Dwarf_Die& unit);

  // Null if no file has the unit of this very build.
  std::unique_ptr<SplitUnit> load(Dwarf_Die skeleton);

 private:
  using Sections = std::map<std::string_view, std::string_view>;

  [[nodiscard]] std::unique_ptr<SplitUnit> open(Dwarf_Die skeleton, Sections sections) const;

  const ElfFile& skeletons_;
  DebugFileSearch& search_;
  std::string path_;
  Opener open_;
  bool has_sought_package_ = false;
  std::unique_ptr<ElfFile> package_;
};

}  // namespace profpack
