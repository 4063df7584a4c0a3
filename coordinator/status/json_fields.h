// Writes and reads a struct as JSON from one list of its fields. A number that is not finite travels as null.
#pragma once

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "coordinator/status/findings.h"

namespace lockstep::status {

using Json = nlohmann::ordered_json;

template <class T, class Struct>
concept Is = std::same_as<std::remove_const_t<T>, Struct>;

void each_field(Is<Verdict> auto& verdict, auto field) {
  field("bound", verdict.bound);
  field("rank", verdict.rank);
  field("share", verdict.share);
  field("text", verdict.text);
  field("notes", verdict.notes);
}

void each_field(Is<CardUse> auto& card, auto field) {
  field("utilisation", card.utilisation);
  field("memory_used_bytes", card.memory_used_bytes);
  field("memory_total_bytes", card.memory_total_bytes);
}

void each_field(Is<ShardUse> auto& held, auto field) {
  field("shards", held.shards);
  field("rows", held.rows);
  field("bytes", held.bytes);
  field("hottest", held.hottest);
  field("hottest_load", held.hottest_load);
}

void each_field(Is<TableUse> auto& table, auto field) {
  field("name", table.name);
  field("rows", table.rows);
  field("rows_touched", table.rows_touched);
  field("scheme", table.scheme);
  field("bytes_sent", table.bytes_sent);
  field("bytes_if_dense", table.bytes_if_dense);
}

template <class T>
concept Plain = std::is_arithmetic_v<T> || std::same_as<T, std::string>;
template <class T>
concept Optional = requires(T value) { value.has_value(); };
template <class T>
concept Map = requires { typename T::mapped_type; };

// An empty optional field is left out.
template <class T>
Json written(const T& value) {
  if constexpr (Plain<T>) {
    return value;
  } else if constexpr (Optional<T>) {
    return value ? written(*value) : Json{};
  } else if constexpr (Map<T>) {
    Json json = Json::object();
    for (const auto& [name, item] : value) json[name] = written(item);
    return json;
  } else if constexpr (std::ranges::range<T>) {
    Json json = Json::array();
    for (const auto& item : value) json.push_back(written(item));
    return json;
  } else {
    Json json = Json::object();
    each_field(value, [&](const char* name, const auto& item) {
      if (Json part = written(item); !part.is_null()) json[name] = std::move(part);
    });
    return json;
  }
}

// Throws Json::exception if a value is of the wrong type.
template <class T>
void read(const Json& json, T& value) {
  if constexpr (std::same_as<T, double>) {
    value = json.is_null() ? std::nan("") : json.get<double>();
  } else if constexpr (Plain<T>) {
    json.get_to(value);
  } else if constexpr (Optional<T>) {
    if (!json.is_null()) read(json, value.emplace());
  } else if constexpr (Map<T>) {
    for (const auto& [name, item] : json.get_ref<const Json::object_t&>()) read(item, value[name]);
  } else if constexpr (std::ranges::range<T>) {
    for (const Json& item : json.get_ref<const Json::array_t&>()) read(item, value.emplace_back());
  } else {
    each_field(value, [&](const char* name, auto& item) {
      if (const auto found = json.find(name); found != json.end()) read(*found, item);
    });
  }
}

}  // namespace lockstep::status
