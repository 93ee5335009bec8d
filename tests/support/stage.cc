#include "stage.h"

#include <sys/stat.h>

#include "child.h"

namespace profpack::test {
namespace {

namespace fs = std::filesystem;

fs::path& root() {
  static fs::path path;
  return path;
}

std::string installed(const std::string& name) {
  for (const auto& entry : fs::recursive_directory_iterator{root() / "installed"}) {
    if (entry.is_regular_file() && entry.path().filename() == name) return entry.path();
  }
  throw std::runtime_error{name + " was not installed"};
}

}  // namespace

Stage::Stage() {
  const fs::path build = fs::read_symlink("/proc/self/exe").parent_path().parent_path();
  std::string folder = "/tmp/profpack-tests-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) throw_errno("mkdtemp");
  root() = folder;
  umask(022);
  chmod(folder.c_str(), 0755);

  const Result install =
      run({"meson", "install", "-C", build, "--no-rebuild", "--destdir", root() / "installed"});
  if (install.status != 0) throw std::runtime_error{install.out + install.err};
  fs::create_directory(root() / "targets");
  for (fs::recursive_directory_iterator next{build / "tests"}; next != end(next); ++next) {
    const fs::directory_entry& entry = *next;
    if (next.depth() > 0 || entry.path().extension() == ".p") next.disable_recursion_pending();
    if (next.depth() == 0 || !entry.is_regular_file()) continue;
    const fs::path copy = root() / "targets" / entry.path().filename();
    fs::copy_file(entry, copy);
    chmod(copy.c_str(), 0755);
  }
}

Stage::~Stage() {
  std::error_code ignored;
  fs::remove_all(root(), ignored);
}

void Stage::enter_empty_folder() {
  const fs::path folder = root() / "work";
  fs::current_path(root());
  fs::remove_all(folder);
  fs::create_directory(folder);
  fs::permissions(folder, fs::perms::all);
  fs::current_path(folder);
}

std::string installed_tree() { return root() / "installed"; }
std::string source_file(const std::string& path) { return fs::path{PROFPACK_SOURCE_DIR} / path; }
std::string profpack() { return installed("profpack"); }
std::string probe_library() { return installed("libprofpack-probe.so"); }
std::string target(const std::string& name) { return root() / "targets" / name; }

}  // namespace profpack::test
