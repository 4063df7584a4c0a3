// Each parser either refuses its input with one of our errors, or gives something that its callers can rely on. Nothing
// here opens a socket.
#include <gtest/gtest.h>

#include <functional>

#include "base/text.h"
#include "collectives/startup/fault.h"
#include "collectives/tcp/handshake.h"
#include "tests/fuzz/fuzzing.h"
#include "worker/hardware/allocation.h"
#include "worker/membership/rendezvous.h"
#include "worker/state/checkpoint/safetensors_header.h"

namespace lockstep {
namespace {

// `parse` throws a Refusal for what it refuses. Both outcomes must be common, or the cases would show little.
template <class Refusal>
void fuzz(const std::vector<std::string>& samples, const std::function<void(const std::string&)>& parse) {
  for (const std::string& sample : samples) ASSERT_NO_THROW(parse(sample)) << sample;
  const std::int64_t cases = fuzz_cases(3000);
  std::int64_t refused = 0;
  for (std::int64_t number = 0; number < cases; ++number) {
    Random random = fuzz_random(number);
    const std::string input = mutated(samples, random);
    try {
      parse(input);
    } catch (const Refusal&) {
      ++refused;
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    ASSERT_FALSE(testing::Test::HasFailure()) << "case " << number << ": " << testing::PrintToString(input);
  }
  EXPECT_GT(refused, cases / 100);
  EXPECT_LT(refused, cases - cases / 100);
}

template <class Message>
Message decode_and_expect_a_round_trip(const std::string& input) {
  Message message = Message::decode(input);
  EXPECT_EQ(Message::decode(message.encode()).encode(), message.encode());
  return message;
}

TEST(Fuzz, PeerAddresses) {
  fuzz<GroupError>(
      {PeerAddress{"00ff", 4000, {"192.0.2.1", "2001:db8::1"}}.encode(), PeerAddress{"a", 1}.encode()},
      [](const std::string& input) { EXPECT_GT(decode_and_expect_a_round_trip<PeerAddress>(input).port, 0); });
}

TEST(Fuzz, Introductions) {
  constexpr std::string_view kToken = "0123456789abcdef";
  fuzz<std::bad_optional_access>({introduction(1, kToken), introduction(70'000, kToken)},
                                 [&](const std::string& input) {
                                   const int rank = introduced_rank(input, kToken).value();
                                   EXPECT_EQ(input, introduction(rank, kToken));
                                 });
}

TEST(Fuzz, Allocations) {
  const Allocation on_gpu{
      "node a", "", {"GPU-0", "GPU-1"}, 1, TransportChoice::kNccl, {{0, 2, 3, 8191}, {1.5, "/a b"}}};
  const Allocation on_cpu{"b", "two\n\"lines\"", {}, -1, TransportChoice::kTcp, {{1}}};
  fuzz<GroupError>({on_gpu.encode(), on_cpu.encode()}, [&](const std::string& input) {
    const std::vector<Allocation> allocations{decode_and_expect_a_round_trip<Allocation>(input), on_gpu};
    EXPECT_GE(share_of_cores(allocations, 0), 1);
    try {
      check_allocations(allocations);
    } catch (const InputError& error) {
      EXPECT_STRNE(error.what(), "");
    }
  });
}

TEST(Fuzz, CoordinatorAddresses) {
  fuzz<InputError>({CoordinatorAddress{7000, "00ff", {"192.0.2.1", "2001:db8::1"}}.encode()},
                   [](const std::string& input) {
                     const auto announced = decode_and_expect_a_round_trip<CoordinatorAddress>(input);
                     for (const std::string& host : announced.hosts) {
                       EXPECT_EQ(Address::parse(Address{host, announced.port}.spelled()).host, host);
                     }
                   });
}

TEST(Fuzz, Addresses) {
  fuzz<InputError>({"node-a.example:7000", "[fe80::1%eth0]:65535", "192.0.2.1:0"}, [](const std::string& input) {
    const Address address = Address::parse(input);
    EXPECT_EQ(Address::parse(address.spelled()).host, address.host);
    EXPECT_EQ(address.host.find_first_of({"/?#@ \n\0", 7}), std::string::npos);
    EXPECT_TRUE(address.port >= 0 && address.port <= UINT16_MAX);
  });
}

TEST(Fuzz, StartUpFaults) {
  const std::vector<std::string> hosts{"a", "b"};
  fuzz<GroupError>({Fault{}.encode(), Fault{Fault::kFailed, 3, 1, "the transfer", "no \"route\""}.encode()},
                   [&](const std::string& input) {
                     const auto fault = decode_and_expect_a_round_trip<Fault>(input);
                     EXPECT_EQ(blame(std::vector{fault, Fault{}}, hosts).has_value(), fault.kind != Fault::kNone);
                   });
}

void expect_tensors_within(const std::string& file) {
  const std::vector<std::byte> bytes(std::as_bytes(std::span{file}).begin(), std::as_bytes(std::span{file}).end());
  const SafetensorsContents contents = parse_safetensors(bytes);
  for (const TensorBytes& tensor : contents.tensors) {
    const auto first = static_cast<std::size_t>(tensor.bytes.data() - bytes.data());
    EXPECT_TRUE(first >= contents.header.size() && first <= bytes.size() &&
                tensor.bytes.size() <= bytes.size() - first);
  }
  EXPECT_NO_THROW(lay_out_safetensors(contents.tensors, contents.metadata));  // It checks shapes against bytes.
}

TEST(Fuzz, Safetensors) {
  const std::string data(40, 'x');
  const std::string json =
      R"({"__metadata__":{"step":"7"},"a":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},)"
      R"("b":{"dtype":"I64","shape":[2],"data_offsets":[24,40]},"c":{"dtype":"U8","shape":[0,5],"data_offsets":[40,40]}})";
  const auto file_of = [&](const std::string& header) {
    const std::uint64_t length = header.size();
    return std::string{reinterpret_cast<const char*>(&length), sizeof length} + header + data;
  };
  fuzz<InputError>({file_of(json)}, expect_tensors_within);
  fuzz<InputError>({json}, [&](const std::string& header) { expect_tensors_within(file_of(header)); });
}

}  // namespace
}  // namespace lockstep
