#include "collectors/stacks/code_cache.h"

#include <algorithm>

#include "collectors/code/frame_size.h"
#include "collectors/code/runtimes.h"

namespace profpack {

void CodeCache::enter(const AddressSpace& space) {
  constexpr std::size_t kMostChunks = 1024;
  space_ = &space;
  pid_ = space.origin().view ? space.origin().view->pid() : 0;
  last_range_ = {};
  if (of_files_.size() > kMostChunks) of_files_.clear();
  if (Clock::now() - cleared_at_ < 1s) return;
  generated_.clear();
  cleared_at_ = Clock::now();
}

std::vector<std::byte> CodeCache::read(const Module& module, unwind::AddressRange range) {
  if (module.image) return module.image->read(range);
  const auto& view = space_->origin().view;
  if (!memory_ && view) memory_ = view->open_memory(ProcessView::Access::kRead);
  std::vector<std::byte> bytes(memory_ ? range.size() : 0);
  if (memory_) bytes.resize(memory_->read(range.start, bytes));
  return bytes;
}

auto CodeCache::chunk_at(std::uint64_t address) -> std::pair<Chunk*, std::uint64_t> {
  if (last_range_.contains(address)) return {last_chunk_, address - last_bias_};
  const Module* module = space_->find(address);
  if (module == nullptr || (!module->image && module->kind != Module::Kind::kGenerated)) return {};
  const std::uint64_t start = (address - module->bias) / kChunkBytes * kChunkBytes;
  Chunk& chunk = module->image ? of_files_[{module->image, start}] : generated_[pid_].chunks[start];
  // What comes before it may not be readable, and a file's segment may start inside it.
  for (const std::uint64_t from : {start - kOverlap, start, address - module->bias}) {
    if (chunk.bytes.size() > kOverlap && chunk.start <= address - module->bias) break;
    chunk = {from, read(*module, {from, start + kChunkBytes + kOverlap})};
  }
  last_range_ = {std::max(start, chunk.start) + module->bias, start + kChunkBytes + module->bias};
  last_chunk_ = &chunk;
  last_bias_ = module->bias;
  return {&chunk, address - module->bias};
}

StackEffect CodeCache::effect_at(std::uint64_t address) {
  const auto [chunk, place] = chunk_at(address);
  if (chunk == nullptr || place - chunk->start >= chunk->bytes.size()) return {};
  const auto [known, is_new] = chunk->effects.try_emplace(place);
  if (is_new)
    known->second = StackEffect::of(std::span{chunk->bytes}.subspan(place - chunk->start));
  return known->second;
}

bool CodeCache::follows_call(std::uint64_t address) {
  constexpr std::uint64_t kLongestCall = 8;
  const auto [chunk, last] = chunk_at(address - 1);
  if (chunk == nullptr || last - chunk->start >= chunk->bytes.size()) return false;
  const auto [known, is_new] = chunk->follows_call.try_emplace(last);
  const auto before = std::span{chunk->bytes}.first(last + 1 - chunk->start);
  if (is_new) known->second = ends_with_call(before.last(std::min(before.size(), kLongestCall)));
  return known->second;
}

bool CodeCache::keeps_frame_pointers() {
  std::optional<bool>& keeps = generated_[pid_].keeps_frame_pointers;
  const auto& view = space_->origin().view;
  if (!keeps) keeps = view && runtime_keeps_frame_pointers(*view);
  return *keeps;
}

}  // namespace profpack
