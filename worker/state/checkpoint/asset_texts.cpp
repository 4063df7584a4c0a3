#include "worker/state/checkpoint/asset_texts.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/atomic_file.h"
#include "worker/files/folder.h"
#include "worker/files/input_file.h"

namespace lockstep {
namespace {

using Json = nlohmann::json;

constexpr const char* kTextsFormatKey = "lockstep.format";
constexpr int kFormat = 1;

void append_string(const std::string& value, std::string& to) {
  const auto needs_care = [](unsigned char letter) {
    return letter < ' ' || letter > '~' || letter == '"' || letter == '\\';
  };
  if (std::ranges::any_of(value, needs_care)) {
    to += Json(value).dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
  } else {
    to.append(1, '"').append(value).append(1, '"');
  }
}

}  // namespace

void write_asset_texts(const std::filesystem::path& path, const AssetTexts& texts) {
  if (is_present(path) && InputFile{path}.head().find(kTextsFormatKey) == std::string_view::npos) {
    throw InputError{text(named(path), " was not written by Lockstep, and the run needs that name. Move the file, ",
                          "or choose another --out")};
  }
  // Written as it goes: for millions of ids, a tree of JSON values would take seconds and ten times the memory.
  std::string json = text("{\"", kTextsFormatKey, "\": ", kFormat, ", \"texts\": {");
  std::size_t room = 0;
  for (const auto& [name, values] : texts) {
    for (const std::string& value : values) room += value.size() + std::size(",\n\"\"");
  }
  json.reserve(room);
  for (const auto& [name, values] : texts) {
    json += json.ends_with('{') ? "\n" : ",\n";
    append_string(name, json);
    json += ": [";
    for (const std::string& value : values) {
      json += json.ends_with('[') ? "\n" : ",\n";
      append_string(value, json);
    }
    json += "\n]";
  }
  write_atomically(path, json.append("}}\n"));
}

AssetTexts read_asset_texts(const std::filesystem::path& path) {
  std::ifstream file{path};
  if (!file) throw InputError{text("cannot read ", named(path), ": ", std::generic_category().message(errno))};
  try {
    const Json all = Json::parse(file);
    if (const int format = all.at(kTextsFormatKey); format > kFormat) {
      throw InputError{text(named(path), " is of format ", format, ", from a newer Lockstep; use that one")};
    }
    return all.at("texts");
  } catch (const Json::exception&) {
    throw InputError{text(named(path), " is damaged. Restore it from a copy, or delete it and run the training ",
                          "command again, which writes it anew")};
  }
}

}  // namespace lockstep
