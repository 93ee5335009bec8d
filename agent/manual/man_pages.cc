#include <fmt/format.h>

#include <sstream>

#include "agent/manual/manual.h"

namespace profpack::manual {
namespace {

constexpr std::string_view kDescription = R"(.SH DESCRIPTION
A bundle is a tar archive with a process's CPU, thread, block, mutex, heap, allocs,
threadcreate and wall-clock profiles.
They carry their own names, so they open without the program.
.I manifest.json
says where each came from, and why any is missing.
.PP
Any process can be captured.
Heap and allocs, and exact block and mutex figures, need the probe, a library that
.B profpack run
preloads.
.PP
Durations are written as in Go
.RB ( 500ms ,
.BR 1m30s ),
and a bare number means seconds.
In sizes, kB, MB and GB are decimal, while K, KiB, M, MiB and so on are binary.
)";

constexpr std::string_view kExitStatus = R"(.SH EXIT STATUS
.TP
.B 0
Success: a bundle was written, if the command writes one.
.TP
.B 1
Failure: none was.
.TP
.B 2
Wrong usage.
.TP
.B 3
With
.BR \-\-strict ,
a profile that was asked for is not ok.
.TP
.B 4
The bundle was written, but not uploaded.
.TP
.B 5
With
.BR \-\-fail\-on ,
the bundle has such an alarm.
.PP
.B profpack run
exits as its command did.
)";

constexpr std::string_view kEnvironment = R"(.SH ENVIRONMENT
An option can also be set by a variable, named
.B PROFPACK_
and then the option in capitals, with underscores for hyphens.
Flags win over variables, and variables over the file given to
.BR \-\-config .
)";

// A line of text that roff prints as it is, and that can be pasted from the page into a shell.
std::string roff(std::string_view line) {
  std::string text = line.starts_with('.') ? "\\&" : "";
  for (const char character : line) {
    switch (character) {
      case '\\': text += "\\e"; break;
      case '-': text += "\\-"; break;
      case '\'': text += "\\(aq"; break;
      case '`': text += "\\(ga"; break;
      case '~': text += "\\(ti"; break;
      case '^': text += "\\(ha"; break;
      default: text += character;
    }
  }
  return text;
}

std::string heading(const Program& program, std::string name, std::string_view summary) {
  if (summary.ends_with('.')) summary.remove_suffix(1);
  const std::string name_line = fmt::format("{} \\- {}", roff(name), roff(summary));
  for (char& letter : name) letter = static_cast<char>(std::toupper(letter));
  return fmt::format(".TH {} 1 {} \"profpack {}\" \"profpack manual\"\n.nh\n.ad l\n.SH NAME\n{}\n",
                     roff(name), program.date, program.version, name_line);
}

std::string synopsis(const Topic& topic) {
  std::string text = fmt::format("\\fBprofpack {}\\fR [\\fIOPTION\\fR]...", roff(topic.command));
  for (const Argument& positional : topic.positionals) {
    text += fmt::format(" {}\\fI{}\\fR{}",
                        positional.offer == Offer::kCommandLine ? "\\fB\\-\\-\\fR " : "",
                        positional.name, positional.is_repeatable ? "..." : "");
  }
  return text + "\n";
}

std::string option_entry(const Argument& option) {
  return fmt::format(
      ".TP\n{}\\fB\\-\\-{}\\fR{}\n{}\n",
      option.letter != 0 ? fmt::format("\\fB\\-{}\\fR, ", option.letter) : "", roff(option.name),
      option.value_name.empty() ? "" : fmt::format(" \\fI{}\\fR", roff(option.value_name)),
      roff(option.help));
}

std::string examples_section(const std::string& examples) {
  constexpr std::string_view kIndent = "  ";
  std::string text;
  std::string_view open_block;
  const auto enter = [&](std::string_view block) {
    if (block == open_block) return;
    if (open_block.ends_with(".EX\n")) text += ".EE\n";
    // A heading starts a paragraph by itself.
    text += text.empty() && !block.empty() ? block.substr(block.find('\n') + 1) : block;
    open_block = block;
  };
  std::istringstream lines{examples};
  for (std::string line; std::getline(lines, line);) {
    if (line.empty() || line == "Examples:") {
      enter("");
    } else if (line.starts_with(kIndent)) {
      enter(".PP\n.EX\n");
      text += roff(line.substr(kIndent.size())) + "\n";
    } else {
      enter(".PP\n");
      text += roff(line) + "\n";
    }
  }
  enter("");
  return text.empty() ? "" : ".SH EXAMPLES\n" + text;
}

// With its line's end. Empty if there is none.
std::string first_example(const Topic& topic) {
  const std::string examples = topic.examples + "\n";
  const std::size_t start = examples.find("  profpack " + topic.command);
  if (start == std::string::npos) return {};
  return examples.substr(start, examples.find('\n', start) + 1 - start);
}

}  // namespace

std::string overview_page(const Program& program) {
  std::string page = heading(program, "profpack", program.summary);
  page += R"(.SH SYNOPSIS
\fBprofpack\fR \fICOMMAND\fR [\fIOPTION\fR]... [\fIARGUMENT\fR]...
.br
\fBprofpack\fR [\fICOMMAND\fR] \fB\-\-help\fR
.br
\fBprofpack \-\-version\fR
)";
  page += kDescription;
  page += ".SH COMMANDS\n";
  std::string examples;
  for (const Topic& topic : program.topics) {
    page +=
        fmt::format(".TP\n.BR profpack\\-{} (1)\n{}\n", roff(topic.command), roff(topic.summary));
    examples += first_example(topic);
  }
  page += kExitStatus;
  page += examples_section(examples);
  return page + ".SH SEE ALSO\nThe whole manual is in\n.I share/doc/profpack\n" +
         "under the prefix where profpack is installed.\n";
}

std::string command_page(const Program& program, const Topic& topic) {
  std::string page = heading(program, "profpack-" + topic.command, topic.summary);
  page += ".SH SYNOPSIS\n" + synopsis(topic);
  if (!topic.positionals.empty()) page += ".SH ARGUMENTS\n";
  for (const Argument& positional : topic.positionals) {
    page += fmt::format(".TP\n.I {}\n{}\n", positional.name, roff(positional.help));
  }
  page += ".SH OPTIONS\nDefaults are in brackets.\n";
  for (const Argument& option : topic.options) page += option_entry(option);
  if (topic.is_configurable) page += kEnvironment;
  return page + examples_section(topic.examples) + ".SH SEE ALSO\n.BR profpack (1)\n";
}

}  // namespace profpack::manual
