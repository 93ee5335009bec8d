#include "collectors/symbols/module_symbols.h"

#include <array>
#include <new>

#include "collectors/elf/elf_file.h"
#include "collectors/symbols/debug_info.h"
#include "collectors/symbols/go_names.h"
#include "collectors/symbols/symbol_table.h"

namespace profpack {

struct ModuleSymbols::Sources {
  std::vector<std::string> refused_files;
  std::unique_ptr<DebugFileSearch> search;  // split DWARF is sought as it is needed
  std::unique_ptr<ElfFile> module;
  std::unique_ptr<ElfFile> debug_file;
  std::unique_ptr<ElfFile> mini_debug_info;
  std::unique_ptr<SymbolTable> symbols;
  std::unique_ptr<DebugInfo> debug_info;
  std::optional<GoModule> go;

  // Where memory is short, a bundle without lines is better than none.
  void with_dwarf(const auto& work) {
    try {
      work();
    } catch (const std::bad_alloc&) {
      debug_info.reset();
    }
  }
};

ModuleSymbols::ModuleSymbols(int fd, const std::string& path, const FileFinder& find_file)
    : sources_(std::make_unique<Sources>()) {
  Sources& sources = *sources_;
  sources.module = ElfFile::map(fd);
  if (!sources.module) return;
  sources.go = GoModule::of(*sources.module);
  sources.search = std::make_unique<DebugFileSearch>(find_file, sources.refused_files);
  DebugFileSearch& search = *sources.search;
  sources.debug_file = search.for_module(*sources.module, path);
  if (!sources.debug_file) sources.mini_debug_info = sources.module->mini_debug_info();
  sources.symbols = std::make_unique<SymbolTable>(std::array<const ElfFile*, 3>{
      sources.module.get(), sources.debug_file.get(), sources.mini_debug_info.get()});
  sources.with_dwarf([&] {
    sources.debug_info = std::make_unique<DebugInfo>(
        sources.debug_file ? *sources.debug_file : *sources.module, search, path);
  });
}

ModuleSymbols::~ModuleSymbols() = default;

std::vector<SourceFrame> ModuleSymbols::lookup(std::uint64_t address) {
  if (!sources_->module) return {};
  std::vector<SourceFrame> frames;
  if (sources_->debug_info) {
    sources_->with_dwarf([&] { frames = sources_->debug_info->lookup(address); });
  }
  if (frames.empty() && sources_->go)
    frames = go_frames_at(*sources_->module, *sources_->go, address);
  // The outermost frame takes the symbol's name, which is qualified and the same without DWARF.
  if (const auto [symbol, start, is_stub] = sources_->symbols->find(address); !symbol.empty()) {
    if (frames.empty()) frames.emplace_back();
    const char* suffix = is_stub ? "@plt" : "";
    frames.back().name = display_name(symbol) + suffix;
    frames.back().system_name = std::string{symbol} + suffix;
    frames.back().offset = address - start;
    if (address == start + 1) frames.erase(frames.begin(), frames.end() - 1);
  }
  if (!frames.empty() && frames.back().name.empty()) frames.clear();
  for (SourceFrame& frame : frames) frame.is_inlined = &frame != &frames.back();
  return frames;
}

bool ModuleSymbols::has_lines() const {
  return sources_->go || (sources_->debug_info && sources_->debug_info->covers_any_code());
}

std::string_view ModuleSymbols::why_lines_are_lost() const {
  if (!sources_->module) return {};
  return sources_->debug_info ? sources_->debug_info->problem()
                              : "memory ran out; raise profpack's limit";
}

// The indexes over a file's tables grow to about the size of the tables.
std::size_t ModuleSymbols::footprint() const {
  std::size_t bytes = sources_->debug_info ? sources_->debug_info->unpacked_bytes() : 0;
  for (const auto* file : {&sources_->module, &sources_->debug_file, &sources_->mini_debug_info}) {
    if (*file) bytes += (*file)->bytes().size() + (*file)->table_bytes();
  }
  return bytes;
}

const std::vector<std::string>& ModuleSymbols::refused_files() const {
  return sources_->refused_files;
}

}  // namespace profpack
