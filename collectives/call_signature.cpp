#include "collectives/call_signature.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "base/random.h"
#include "base/ranks.h"
#include "base/text.h"

namespace lockstep {
namespace {

// Replaces unprintable bytes, since a peer that is in no collective may have sent data instead of a signature.
template <std::size_t kLetters>
std::string spelled_label(const CallSignature::Label<kLetters>& label) {
  std::string letters{label.letters.begin(), std::ranges::find(label.letters, '\0')};
  std::ranges::replace_if(letters, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return letters;
}

std::string_view first_difference(const CallSignature& one, const CallSignature& other) {
  if (one.name != other.name) return "kind";
  if (one.type != other.type) return "type";
  if (one.operation != other.operation) return "operation";
  if (one.root != other.root) return "root";
  if (one.number != other.number) return "number";
  return one.digest() != other.digest() ? "size" : "the sizes or buffers of their parts";
}

std::string side_by_side(const std::string& how, const std::map<int, std::string>& calls) {
  std::map<std::string_view, std::vector<int>> makers;
  for (const auto& [rank, call] : calls) makers[call].push_back(rank);
  std::string message = how + ". All ranks must make the same collectives, in the same order.";
  for (const auto& [rank, call] : calls) {
    if (const std::vector<int>& ranks = makers[call]; ranks.front() == rank) {
      message += text("\n  ", name_ranks(ranks), ", ", call);
    }
  }
  return message;
}

}  // namespace

std::uint64_t CallSignature::digest() const {
  CallSignature compared = *this;
  if (counts == Counts::kEachRanksOwn) compared.count = 0;
  std::uint64_t hash = 0;
  for (const std::uint64_t word : std::bit_cast<std::array<std::uint64_t, sizeof compared / 8>>(compared)) {
    hash = scramble(hash ^ word);
  }
  return hash;
}

std::string CallSignature::described() const {
  std::string words = text("call ", number, ": ", spelled_label(name));
  if (operation.letters.front() != 0) words += text(" (", spelled_label(operation), ")");
  if (type.letters.front() != 0) words += text(" of ", count, ' ', spelled_label(type));
  return root < 0 ? words : text(words, ", root ", root);
}

CallsDiffer::CallsDiffer(std::string in_what_way, std::map<int, std::string> by_rank)
    : GroupError(side_by_side(in_what_way, by_rank)), how(std::move(in_what_way)), calls(std::move(by_rank)) {}

CallsDiffer::CallsDiffer(int rank, const CallSignature& call, int peer, const CallSignature& peers_call)
    : CallsDiffer(text("the ranks' calls differ in ", first_difference(call, peers_call)),
                  {{rank, call.described()}, {peer, peers_call.described()}}) {}

CallsDiffer lengths_differ(int from, std::size_t sent, int to, std::size_t expected) {
  return {text("the ranks' calls differ in size: rank ", from, " sent ", sent, " bytes where rank ", to, " expected ",
               expected),
          {}};
}

}  // namespace lockstep
