#include "worker/files/parquet_file.h"

#include <dlfcn.h>

#include <algorithm>
#include <regex>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"

namespace lockstep {
namespace {

void require_one_table(const std::filesystem::path& folder, const std::vector<std::filesystem::path>& files) {
  // The numbers and hashes by which writers tell the parts of a table apart.
  const std::regex varying{R"((^|[ -/:-`{-~])[0-9a-f]+(?![a-z0-9])|[ -`{-~])"};
  const auto table_name = [&](const std::filesystem::path& file) {
    return std::regex_replace(lower_case(file.stem()), varying, "");
  };
  if (const auto pair = std::ranges::adjacent_find(files, std::not_equal_to{}, table_name); pair != files.end()) {
    throw InputError{text(named(folder), " holds several tables (", some_names({pair[0], pair[1]}), "); name one")};
  }
}

void require_one_split(const std::filesystem::path& folder, const std::vector<std::filesystem::path>& files) {
  const auto any_is_in = [&](const std::regex& split) {
    return std::ranges::any_of(
        files, [&](const auto& file) { return std::regex_search(lower_case(file.lexically_relative(folder)), split); });
  };
  if (any_is_in(std::regex{"=train(ing)?/"}) && any_is_in(std::regex{"=(test|val|eval|dev)(ing|id|idation)?/"}))
    throw InputError{text(named(folder), " holds a training split and a held-out one; name the folder of one")};
}

void require_no_table_log(std::filesystem::path folder) {
  folder = (std::filesystem::absolute(folder) / "").lexically_normal().parent_path();
  while (folder.filename().native().find('=') != std::string::npos) folder = folder.parent_path();
  for (const auto& [log, kind] : {std::pair{"_delta_log", "Delta Lake"}, std::pair{".hoodie", "Hudi"}}) {
    if (!is_present(folder / log)) continue;
    throw InputError{text(named(folder), " is a ", kind,
                          " table, whose folder keeps replaced rows too. Export its current rows as plain Parquet.")};
  }
}

}  // namespace

std::vector<std::filesystem::path> parquet_files_in(const std::filesystem::path& folder) {
  const auto is_hidden = [](const std::filesystem::path& path) { return path.filename().native().starts_with('_'); };
  FolderListing listing = list_folder(folder);
  std::erase_if(listing.files,
                [&](const auto& path) { return is_hidden(path) || lower_case(path.extension()) != ".parquet"; });
  for (const std::filesystem::path& below : listing.folders) {
    // Only as writers name their partitions, since other folders may hold other tables.
    if (below.filename().native().find('=') == std::string::npos || is_hidden(below)) continue;
    std::ranges::move(parquet_files_in(below), std::back_inserter(listing.files));
  }
  return listing.files;
}

ParquetFile::ParquetFile(const std::filesystem::path& path) {
  const std::vector files = is_folder(path) ? parquet_files_in(path) : std::vector{path};
  if (files.empty()) throw InputError{text(named(path), " is a folder, and a file is needed")};
  if (is_folder(path)) require_no_table_log(path);
  require_one_split(path, files);
  require_one_table(path, files);
  // It stays loaded, since Arrow cannot be unloaded safely.
  void* const module = ::dlopen("liblockstep_parquet.so", RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) {
    throw InputError{text(named(path), " is Parquet, which needs pyarrow (",
                          ::dlerror(),  // NOLINT(concurrency-mt-unsafe)
                          "). Run pip install 'lockstep-train[parquet]'; or, for a build of your own, install pyarrow "
                          "and remove build/CMakeCache.txt. Or save the table as CSV.")};
  }
  text_.reset(
      reinterpret_cast<decltype(&lockstep_open_parquet)>(::dlsym(module, "lockstep_open_parquet"))(path, files));
}

std::size_t ParquetFile::read(std::span<char> into) {
  std::size_t filled = 0;
  while (filled < into.size()) {
    if (taken_ == rows_.size()) {
      try {
        rows_ = text_->next();
      } catch (const std::runtime_error& error) {
        throw InputError{error.what()};
      }
      taken_ = 0;
      if (rows_.empty()) break;
    }
    const std::size_t count = rows_.copy(into.data() + filled, into.size() - filled, taken_);
    taken_ += count;
    filled += count;
  }
  return filled;
}

}  // namespace lockstep
