#include "collectors/symbols/symbolizer.h"

#include <fmt/format.h>

namespace profpack {
namespace {

const std::vector<SourceFrame> kNoNames;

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
    return "Java: the JVM's own tools, such as jcmd and JFR, know its heap and its monitors";
  }
  if (name.starts_with("python3") || name.starts_with("libpython")) {
    return "Python: its own faulthandler and tracemalloc have Python frames for threads and memory";
  }
  return {};
}

}  // namespace

const std::vector<SourceFrame>& Symbolizer::name(const Frame& frame) {
  const Names*& names = by_frame_[frame];
  if (names == nullptr) names = &look_up(frame);
  return *names;
}

const Symbolizer::Names& Symbolizer::look_up(const Frame& frame) {
  const Module& module = *frame.module;
  if (module.kind == Module::Kind::kKernel) {
    if (!kernel_) kernel_ = cache_.kernel();
    return names_[{kernel_.get(), frame.address}] = only(kernel_->name(frame.address));
  }
  if (module.files) {
    auto map = perf_maps_.find(&module);
    if (map == perf_maps_.end()) {
      map = perf_maps_.emplace(&module, module.files->read_perf_map()).first;
    }
    return names_[{&module, frame.address}] = only(map->second.name(frame.address));
  }
  return module.kind == Module::Kind::kFile ? look_up_in_file(frame) : kNoNames;
}

const Symbolizer::Names& Symbolizer::look_up_in_file(const Frame& frame) {
  const Module& module = *frame.module;
  const auto [known, is_new] = modules_.try_emplace(&module);
  if (is_new) known->second = load(module);
  if (!known->second) return kNoNames;
  const std::scoped_lock lock{known->second->mutex};
  ModuleSymbols& symbols = *known->second->symbols;
  const std::uint64_t linked = frame.address - module.bias;
  auto names = names_.find({&symbols, linked});
  if (names == names_.end())
    names = names_.try_emplace({&symbols, linked}, symbols.lookup(linked)).first;
  if (const std::string_view why = symbols.why_lines_are_lost(); !why.empty()) {
    notes_.insert(fmt::format("frames of {} lack lines or inlined calls: {}", module.path, why));
  }
  return names->second;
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
