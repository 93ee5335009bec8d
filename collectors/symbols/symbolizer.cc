#include "collectors/symbols/symbolizer.h"

#include <fmt/format.h>

namespace profpack {
namespace {

std::vector<SourceFrame> only(const std::string& name) {
  return name.empty() ? std::vector<SourceFrame>{} : std::vector<SourceFrame>{{name, name}};
}

std::string_view runtime_note(const Module& module) {
  const std::string_view name = file_name_of(module.path);
  if (module.image->is_go_program()) {
    return "Go: these are its threads' native stacks; its own net/http/pprof has goroutines and "
           "its heap";
  }
  if (name == "libjvm.so") {
    return "Java: these are native stacks; the JVM's own tools, such as jcmd and JFR, have Java "
           "frames and its heap";
  }
  if (name.starts_with("python3") || name.starts_with("libpython")) {
    return "Python: these are the interpreter's native stacks; its own faulthandler and "
           "tracemalloc have Python frames";
  }
  return {};
}

}  // namespace

const std::vector<SourceFrame>& Symbolizer::name(const Frame& frame) {
  const auto [entry, is_new] = names_.try_emplace(frame);
  if (is_new) entry->second = look_up(frame);
  return entry->second;
}

std::vector<SourceFrame> Symbolizer::look_up(const Frame& frame) {
  const Module& module = *frame.module;
  if (module.kind == Module::Kind::kKernel) {
    if (!kernel_) kernel_ = cache_.kernel();
    return only(kernel_->name(frame.address));
  }
  if (module.files) {
    auto map = perf_maps_.find(&module);
    if (map == perf_maps_.end()) {
      map = perf_maps_.emplace(&module, module.files->read_perf_map()).first;
    }
    return only(map->second.name(frame.address));
  }
  if (module.kind != Module::Kind::kFile) return {};
  const auto [known, is_new] = modules_.try_emplace(&module);
  if (is_new) known->second = load(module);
  if (!known->second) return {};
  const std::scoped_lock lock{known->second->mutex};
  ModuleSymbols& symbols = *known->second->symbols;
  std::vector<SourceFrame> frames = symbols.lookup(frame.address - module.bias);
  if (const std::string_view why = symbols.why_lines_are_lost(); !why.empty()) {
    notes_.insert(fmt::format("frames of {} lack lines and inlined calls: {}", module.path, why));
  }
  return frames;
}

std::shared_ptr<SymbolCache::Entry> Symbolizer::load(const Module& module) {
  if (!module.image || !module.image->is_intact()) {
    notes_.insert(
        fmt::format("{} is gone, has changed or is no {} ELF file, so its frames have no names",
                    module.path, unwind::kArchitectureName));
    return nullptr;
  }
  if (const std::string_view note = runtime_note(module); !note.empty()) notes_.emplace(note);
  auto entry = cache_.load(module);
  if (module.image->is_rebuilt() && !entry->symbols->has_lines()) {
    notes_.insert(fmt::format(
        "{} was deleted or replaced, or may not be read, so its frames have no names; capture as "
        "root, or install the debug file of build {}",
        module.path, module.build_id));
  }
  for (const std::string& path : entry->symbols->refused_files()) {
    notes_.insert(fmt::format("the debug file {} was refused: it is from another build than {}",
                              path, module.path));
  }
  return entry;
}

}  // namespace profpack
