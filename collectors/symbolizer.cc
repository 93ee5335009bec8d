#include "symbolizer.h"

#include <fmt/format.h>

#include "image.h"

namespace profpack {
namespace {

constexpr std::uint64_t kUsualKernelText = 0xffffffff81000000;

}  // namespace

void Symbolizer::prepare(const RawProfile& profile) {
  std::set<std::uint64_t> addresses;
  for (const RawSample& sample : profile.samples) {
    for (const Frame& frame : sample.stack.frames) {
      if (frame.module->kind == Module::Kind::kKernel) addresses.insert(frame.address);
    }
  }
  if (!addresses.empty()) kernel_ = name_kernel_addresses(addresses);
}

const std::vector<SourceFrame>& Symbolizer::name(const Frame& frame) {
  const auto [entry, is_new] = names_.try_emplace(frame);
  if (is_new) entry->second = look_up(frame);
  return entry->second;
}

std::uint64_t Symbolizer::public_address(const Frame& frame) const {
  if (frame.module->kind != Module::Kind::kKernel) return frame.address;
  return kUsualKernelText + (kernel_.text_start != 0 ? frame.address - kernel_.text_start : 0);
}

std::vector<SourceFrame> Symbolizer::look_up(const Frame& frame) {
  const Module& module = *frame.module;
  if (module.kind == Module::Kind::kKernel) {
    const auto found = kernel_.by_address.find(frame.address);
    if (found == kernel_.by_address.end()) return {};
    return {{found->second, found->second}};
  }
  ModuleSymbols* symbols = module.kind == Module::Kind::kFile ? symbols_of(module) : nullptr;
  return symbols != nullptr ? symbols->lookup(frame.address - module.bias)
                            : std::vector<SourceFrame>{};
}

ModuleSymbols* Symbolizer::symbols_of(const Module& module) {
  if (const auto known = modules_.find(module.image.get()); known != modules_.end()) {
    return known->second.get();
  }
  if (!module.image || !module.image->is_intact()) {
    notes_.insert(
        fmt::format("{} is gone, has changed or is no x86-64 ELF file, so its frames have no names",
                    module.path));
    return nullptr;
  }
  const Image& image = *module.image;
  const auto find_file = [&](const std::string& path, const std::function<bool(int)>& accept) {
    std::ignore = image.root().find(path, [&](const UniqueFd& file) { return accept(file.get()); });
  };
  auto& symbols = modules_[&image];
  symbols = std::make_unique<ModuleSymbols>(image.file().get(), module.path, find_file);
  for (const std::string& path : symbols->refused_files()) {
    notes_.insert(fmt::format("the debug file {} was refused: it is from another build than {}",
                              path, module.path));
  }
  return symbols.get();
}

}  // namespace profpack
