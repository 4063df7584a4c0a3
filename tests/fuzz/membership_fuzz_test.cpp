// Arbitrary messages, disconnections and time. Messages are filled by reflection, so a new field is covered at once.
#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "coordinator/membership.h"
#include "tests/fuzz/fuzzing.h"

namespace lockstep {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr int kConnections = 6;

// Mostly small, so that ranks, incarnations and generations often match.
std::int64_t some_number(Random& random) {
  constexpr std::array<std::int64_t, 6> kExtremes{-1, -2, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN};
  return random.below(12) == 0 ? one_of(kExtremes, random) : random.below(5);
}

void fill(Message& message, Random& random);

void set_field(Message& message, const FieldDescriptor* field, Random& random) {
  constexpr std::array kSeconds{0.0, -1.0, 0.5, 30.0, 30.0, 30.0, 1e300, double{INFINITY}, double{NAN}};
  const auto& reflection = *message.GetReflection();
  const std::int64_t number = some_number(random);
  if (field->is_repeated()) {
    if (field->cpp_type() != FieldDescriptor::CPPTYPE_MESSAGE) return;
    for (std::int64_t left = random.below(4); left > 0; --left) fill(*reflection.AddMessage(&message, field), random);
    return;
  }
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return reflection.SetInt32(&message, field, static_cast<std::int32_t>(number));
    case FieldDescriptor::CPPTYPE_INT64:
      return reflection.SetInt64(&message, field, number);
    case FieldDescriptor::CPPTYPE_UINT64:
      return reflection.SetUInt64(&message, field, number);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return reflection.SetDouble(&message, field, one_of(kSeconds, random));
    case FieldDescriptor::CPPTYPE_BOOL:
      return reflection.SetBool(&message, field, number % 2 != 0);
    case FieldDescriptor::CPPTYPE_ENUM:
      return reflection.SetEnumValue(&message, field, static_cast<int>(number));
    case FieldDescriptor::CPPTYPE_STRING:
      return reflection.SetString(&message, field, one_of(std::array{"", "a", "b", "reduce", "x. y\n"}, random));
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return fill(*reflection.MutableMessage(&message, field), random);
    default:
      FAIL() << "teach this test the type of " << field->full_name();
  }
}

void fill(Message& message, Random& random) {
  const auto& descriptor = *message.GetDescriptor();
  for (int index = 0; index < descriptor.field_count(); ++index) {
    const FieldDescriptor* const field = descriptor.field(index);
    if (field->real_containing_oneof() == nullptr && random.below(4) != 0) set_field(message, field, random);
  }
  for (int index = 0; index < descriptor.real_oneof_decl_count(); ++index) {
    const auto& choice = *descriptor.oneof_decl(index);
    set_field(message, choice.field(static_cast<int>(random.below(choice.field_count()))), random);
  }
}

class RandomJob {
 public:
  explicit RandomJob(std::int64_t number) : random_(fuzz_random(number)) {}

  void run() {
    for (int event = 0; event < 60 && !testing::Test::HasFailure(); ++event) {
      const std::optional<proto::Ending> before = membership_.ending();
      act();
      for (const Delivery& delivery : membership_.take_deliveries()) check(*delivery.message);
      EXPECT_TRUE(!before || before->SerializeAsString() == membership_.ending()->SerializeAsString());
    }
  }

  [[nodiscard]] int groups() const { return groups_; }

 private:
  void act() {
    const auto slot = static_cast<std::size_t>(random_.below(kConnections));
    const ConnectionId connection = redials_[slot] * kConnections + slot;
    const std::int64_t kind = random_.below(30);
    if (kind == 0) {
      ++redials_[slot];
      registered_[slot] = false;
      membership_.disconnect(connection);
    } else if (kind == 1) {
      membership_.process_ended(static_cast<int>(random_.below(size_)), "was killed");
    } else if (kind < 5) {
      membership_.advance(Seconds{one_of(std::array{0.1, 0.4, 4.0, 40.0}, random_)});
    } else {
      membership_.receive(connection, some_message(!std::exchange(registered_[slot], true)));
    }
  }

  // Purely random messages would seldom get past the registration, so most are made plausible.
  proto::FromWorker some_message(bool first) {
    proto::FromWorker message;
    fill(message, random_);
    if (random_.below(5) != 0) message.set_generation(group_.generation());
    if (first) fill(*message.mutable_registration(), random_);
    if (message.has_registration() && random_.below(8) != 0) make_plausible(*message.mutable_registration());
    if (random_.below(10) != 0) return message;
    proto::FromWorker damaged;
    return damaged.ParseFromString(mutated(std::array{message.SerializeAsString()}, random_)) ? damaged : message;
  }

  void make_plausible(proto::Registration& registration) {
    registration.set_version(proto::VERSION_CURRENT);
    registration.set_timeout_seconds(30);
    if (random_.below(2) == 0) registration.clear_claim();
    if (registration.has_claim()) registration.mutable_claim()->set_size(size_);
    const std::int64_t past = random_.below(6);
    if (past > 1) {
      registration.clear_group();
      registration.set_incarnation(random_.next());
    } else if (past == 1 && !group_.workers().empty()) {
      *registration.mutable_group() = group_;
      registration.set_incarnation(one_of(group_.workers(), random_).incarnation());
    }
  }

  void check(const proto::ToWorker& message) {
    if (!message.has_group()) return;
    EXPECT_GE(message.group().generation(), group_.generation());
    if (message.group().generation() != group_.generation()) ++groups_;
    group_ = message.group();
    std::set<std::uint64_t> incarnations;
    for (int rank = 0; const proto::Worker& worker : group_.workers()) {
      EXPECT_EQ(worker.rank(), rank++);
      EXPECT_TRUE(incarnations.insert(worker.incarnation()).second);
    }
    EXPECT_GT(group_.workers_size(), 0);
  }

  Random random_;
  SilentLog log_;
  int size_ = 1 + static_cast<int>(random_.below(4));
  Membership membership_{size_, log_, static_cast<int>(random_.below(size_ + 1))};
  std::array<ConnectionId, kConnections> redials_{};
  std::array<bool, kConnections> registered_{};
  proto::Group group_;
  int groups_ = 0;
};

TEST(Fuzz, Membership) {
  const std::int64_t cases = fuzz_cases(1500);
  std::int64_t regrouped = 0;
  for (std::int64_t number = 0; number < cases; ++number) {
    RandomJob job{number};
    ASSERT_NO_THROW(job.run()) << "case " << number;
    ASSERT_FALSE(HasFailure()) << "case " << number;
    if (job.groups() > 1) ++regrouped;
  }
  EXPECT_GT(regrouped, cases / 10);  // The cases reach well into a job's life.
}

}  // namespace
}  // namespace lockstep
