#include "symbolizer.h"

#include <fmt/format.h>

namespace profpack {

const std::vector<SourceFrame>& Symbolizer::name(const Frame& frame) {
  const auto [entry, is_new] = names_.try_emplace(frame);
  if (is_new) entry->second = look_up(frame);
  return entry->second;
}

std::vector<SourceFrame> Symbolizer::look_up(const Frame& frame) {
  const Module& module = *frame.module;
  if (module.kind == Module::Kind::kKernel) {
    if (!kernel_) kernel_ = cache_.kernel();
    const std::string name = kernel_->name(frame.address);
    return name.empty() ? std::vector<SourceFrame>{} : std::vector<SourceFrame>{{name, name}};
  }
  if (module.kind != Module::Kind::kFile) return {};
  const auto [known, is_new] = modules_.try_emplace(&module);
  if (is_new) known->second = load(module);
  if (!known->second) return {};
  const std::scoped_lock lock{known->second->mutex};
  return known->second->symbols->lookup(frame.address - module.bias);
}

std::shared_ptr<SymbolCache::Entry> Symbolizer::load(const Module& module) {
  if (!module.image || !module.image->is_intact()) {
    notes_.insert(
        fmt::format("{} is gone, has changed or is no x86-64 ELF file, so its frames have no names",
                    module.path));
    return nullptr;
  }
  auto entry = cache_.load(module);
  for (const std::string& path : entry->symbols->refused_files()) {
    notes_.insert(fmt::format("the debug file {} was refused: it is from another build than {}",
                              path, module.path));
  }
  return entry;
}

}  // namespace profpack
