#include <fcntl.h>
#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <numeric>

#include "agent/cli/configuration.h"
#include "collectors/base/io.h"
#include "collectors/base/obstacle.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr std::size_t kMostBytes = std::size_t{1} << 20;
constexpr std::size_t kMostTargets = 256;

// A pipe is welcome too, as in --config <(make-config).
std::string read_text(const std::string& path) {
  const UniqueFd file{open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  std::string text(kMostBytes + 1, '\0');
  std::size_t size = 0;
  for (ssize_t count = 1; count > 0 && size < text.size(); size += count) {
    count = file ? TEMP_FAILURE_RETRY(read(file.get(), &text[size], text.size() - size)) : -1;
    if (count < 0) {
      throw BadInput{
          fmt::format("cannot read the configuration {}: {}; check its path and permissions", path,
                      error_text(errno))};
    }
  }
  if (size > kMostBytes) {
    throw BadInput{
        fmt::format("{} is over the limit of 1 MiB; check that it is the right file", path)};
  }
  if (const auto plain = as_plain_text({text.data(), size})) return std::string{*plain};
  throw BadInput{fmt::format("{} is UTF-16 or binary; save it as UTF-8", path)};
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t at = 1; at < row.size(); ++at) {
      const std::size_t replaced = diagonal + (letter == to[at - 1] ? 0 : 1);
      diagonal = std::exchange(row[at], std::min({replaced, row[at] + 1, row[at - 1] + 1}));
    }
  }
  return row.back();
}

class Reader {
 public:
  Reader(std::string path, const Options& anywhere) : path_(std::move(path)), anywhere_(anywhere) {}

  [[nodiscard]] std::string place(const toml::source_region& source) const {
    return fmt::format("{}, line {}", path_, source.begin.line);
  }

  [[nodiscard]] Settings settings_in(const toml::table& table, const Options& allowed) const {
    Settings settings;
    for (const auto& [key, node] : table) {
      const auto option = std::ranges::find(allowed, key.str(), &Option::key);
      const std::string origin = place(key.source());
      if (option == allowed.end())
        throw BadInput{fmt::format("{}: {}", origin, why_unknown(key.str()))};
      settings[option->key()] = {values_of(node, *option), origin};
    }
    return settings;
  }

 private:
  [[nodiscard]] std::string why_unknown(std::string_view key) const {
    const auto distance = [&](const Option& option) { return edit_distance(key, option.key()); };
    const Option& nearest = *std::ranges::min_element(anywhere_, {}, distance);
    if (distance(nearest) == 0) {
      return fmt::format("'{}' is not for one target; move it above the first [[targets]]", key);
    }
    return fmt::format("unknown key '{}'; {}", key,
                       distance(nearest) <= 2
                           ? fmt::format("did you mean '{}'?", nearest.key())
                           : "the keys are the options' names, without their dashes");
  }

  [[noreturn]] void refuse(const toml::node& node, const Option& option,
                           std::string_view cure) const {
    throw BadInput{fmt::format("{}: '{}' cannot have this value; {}", place(node.source()),
                               option.key(), cure)};
  }

  [[nodiscard]] std::vector<std::string> values_of(const toml::node& node,
                                                   const Option& option) const {
    if (option.is_flag()) {
      if (!node.is_boolean()) refuse(node, option, "write true or false, without quotes");
      return {node.value_or(false) ? "1" : "0"};
    }
    if (option.has_optional_value() && node.is_boolean()) {
      return {node.value_or(false) ? "true" : "false"};
    }
    std::vector<std::string> values;
    if (node.is_array() && option.is_list()) {
      for (const toml::node& item : *node.as_array()) values.push_back(text_of(item, option));
    } else if (node.is_table() && option.takes_pairs()) {
      for (const auto& [key, item] : *node.as_table()) {
        values.push_back(fmt::format("{}={}", key.str(), text_of(item, option)));
      }
    } else {
      values.push_back(text_of(node, option));
    }
    return values;
  }

  [[nodiscard]] std::string text_of(const toml::node& node, const Option& option) const {
    if (const auto* text = node.as_string()) {
      if (text->get().find('\0') == std::string::npos) return text->get();
    }
    if (const auto* number = node.as_floating_point()) return fmt::format("{}", number->get());
    if (const auto* number = node.as_integer()) {
      const bool is_mode =
          option.value_name == "MODE" && number->flags() == toml::value_flags::format_as_octal;
      return is_mode ? fmt::format("{:o}", number->get()) : std::to_string(number->get());
    }
    refuse(node, option,
           option.key() == "target" ? "write one name in quotes, or list several under [[targets]]"
                                    : "write a number, or text in quotes");
  }

  std::string path_;
  const Options& anywhere_;
};

}  // namespace

ConfigFile read_config_file(const std::string& path, const Options& anywhere,
                            const Options& for_targets) {
  const Reader reader{path, anywhere};
  toml::table top;
  try {
    top = toml::parse(read_text(path));
  } catch (const toml::parse_error& error) {
    throw BadInput{
        fmt::format(R"({}: this is not TOML: {}; write each key once, as in max-size = "2GiB")",
                    reader.place(error.source()), error.description())};
  }

  ConfigFile file;
  if (const toml::node* listed = top.get("targets")) {
    if (!listed->is_array_of_tables() || listed->as_array()->size() > kMostTargets) {
      throw BadInput{
          fmt::format("{}: write each target under its own [[targets]], up to {} of them",
                      reader.place(listed->source()), kMostTargets)};
    }
    for (const toml::node& table : *listed->as_array()) {
      const Settings& settings =
          file.targets.emplace_back(reader.settings_in(*table.as_table(), for_targets));
      const auto names_it = [&](const Option& option) {
        return option.choice == kTargetChoice && settings.contains(option.key());
      };
      if (std::ranges::none_of(for_targets, names_it)) {
        throw BadInput{
            fmt::format("{}: this table names no process; add target, pidfile, unit or cgroup",
                        reader.place(table.source()))};
      }
    }
    top.erase("targets");
  }
  file.common = reader.settings_in(top, anywhere);
  return file;
}

}  // namespace profpack
