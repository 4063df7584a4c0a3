#include "worker/launch/process.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <fstream>
#include <vector>

#include "base/host.h"
#include "base/text.h"

namespace lockstep {
namespace {

std::string shell_word(const std::string& word) {
  const bool plain = !word.empty() && std::ranges::all_of(word, [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           std::string_view{"-_./=:,+@%"}.find(letter) != std::string_view::npos;
  });
  if (plain) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string{"'\\''"} : std::string{letter};
  return quoted + "'";
}

}  // namespace

Environment read_environment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view pair = *entry;
    const std::size_t equals = pair.find('=');
    if (equals != std::string_view::npos) environment.emplace(pair.substr(0, equals), pair.substr(equals + 1));
  }
  return environment;
}

std::string shell_words(std::span<const std::string> words) {
  std::vector<std::string> quoted(words.size());
  std::ranges::transform(words, quoted.begin(), shell_word);
  return joined(quoted, " ");
}

std::string own_command_line() {
  std::vector<std::string> words;
  std::ifstream command{"/proc/self/cmdline"};
  for (std::string word; std::getline(command, word, '\0');) words.push_back(word);
  return shell_words(words);
}

std::optional<pid_t> mpirun_ancestor() {
  for (const pid_t process : ancestors()) {
    std::string name;
    std::ifstream{text("/proc/", process, "/comm")} >> name;
    if (name.starts_with("mpirun") || name.starts_with("mpiexec") || name == "orterun" || name == "prterun") {
      return process;
    }
  }
  return std::nullopt;
}

bool reports_to_terminal(pid_t process) {
  std::error_code unreadable;
  const std::string target = std::filesystem::read_symlink(text("/proc/", process, "/fd/2"), unreadable).string();
  return target.starts_with("/dev/pts/") || target.starts_with("/dev/tty");
}

}  // namespace lockstep
