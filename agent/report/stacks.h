// A pprof profile as people read it: stacks of function names.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "agent/bundle/contents.h"
#include "collectors/model/profile_shape.h"

namespace profpack {

// All of its text is printable().
struct Stacks {
  // One for each name, whatever its addresses. A frame that has no name is "module+0xoffset".
  struct Function {
    std::string name;
    std::string file;         // empty if unknown
    std::string module;       // of its first use, without the directory
    std::string system_name;  // the linker's
    bool has_other_files = false;
  };
  struct Label {
    std::string key;
    std::string value;  // a number is in decimal
  };
  struct Sample {
    // Indexes into `functions`: leaf first, inlined calls included. Never empty.
    std::vector<std::uint32_t> frames;
    std::vector<std::int64_t> values;   // one for each column
    std::vector<std::uint32_t> labels;  // indexes into `labels`
  };

  std::vector<ValueType> columns;
  std::size_t default_column = 0;  // the one that pprof opens on
  std::vector<Function> functions;
  std::vector<Label> labels;
  std::vector<Sample> samples;

  [[nodiscard]] std::optional<std::size_t> column_named(std::string_view type) const;
  [[nodiscard]] std::int64_t total(std::size_t column) const;
  // Empty if the sample has no such label.
  [[nodiscard]] std::string_view label(const Sample& sample, std::string_view key) const;
};

// Whose code a function is, by where it was declared. This chooses colours and call sites, and
// never changes a total. web/types.d.ts has the same order.
enum class CodeKind : std::uint8_t { kProgram, kLibrary, kRuntime, kKernel, kMadeUp };

CodeKind kind_of(const Stacks::Function& function);

// Numbers functions by name, as it adds them to a list.
class FunctionIndex {
 public:
  explicit FunctionIndex(std::vector<Stacks::Function>& functions) : functions_(functions) {}

  std::uint32_t add(Stacks::Function function, bool is_inlined = false);

 private:
  std::vector<Stacks::Function>& functions_;
  std::unordered_map<std::string, std::uint32_t> by_name_;
  std::unordered_map<std::string, std::uint32_t> runtimes_by_bare_name_;
};

// Inlining lets a small profile stand for very many frames.
inline constexpr std::size_t kMostFrames = 50'000'000;

// Throws std::exception if the profile is not valid, has no column, or is past kMostFrames.
Stacks stacks_of(const pprof::Profile& profile);
Stacks stacks_of(const PackedProfile& profile);

// Saturates instead of overflowing, which only a forged profile would do.
std::int64_t saturated_sum(std::int64_t a, std::int64_t b);

struct FunctionCost {
  std::uint32_t function = 0;
  std::int64_t flat = 0;        // as the leaf
  std::int64_t cumulative = 0;  // anywhere in a stack, once however it recurses
};

enum class Ranking : std::uint8_t { kFlat, kCumulative };

// Every function that has a cost, the largest in magnitude first.
std::vector<FunctionCost> top_functions(const Stacks& stacks, std::size_t column,
                                        Ranking ranking = Ranking::kFlat);

// To three digits if it is a time or a size: "1.50s", "-12.0 MiB", "1,234", "7 widgets".
std::string value_text(double value, std::string_view unit);

// "12.5%"; "-" if the whole is 0.
std::string share_text(double part, double whole);

}  // namespace profpack
