#include "base/text.h"

#include <gtest/gtest.h>

#include "base/error.h"

namespace lockstep {
namespace {

TEST(Text, ReadsSizesInBinaryAndDecimalUnits) {
  EXPECT_EQ(parse_byte_size("4096"), 4096U);
  EXPECT_EQ(parse_byte_size("16MiB"), 16U << 20);
  EXPECT_EQ(parse_byte_size("2Gi"), 2ULL << 30);
  EXPECT_EQ(parse_byte_size("1.5 gb"), 1'500'000'000U);
}

TEST(Text, RefusesWhatIsNotASize) {
  for (const char* spelled : {"", "MiB", "-1", "2 cups", "nan", "1e30", "1,5GiB"}) {
    EXPECT_THROW(parse_byte_size(spelled), InputError) << spelled;
  }
}

TEST(Text, WritesCountsAndSizes) {
  EXPECT_EQ(counted(1, "worker"), "1 worker");
  EXPECT_EQ(counted(1234567, "micro-batch"), "1,234,567 micro-batches");
  EXPECT_EQ(byte_size(1023), "1023 B");
  EXPECT_EQ(byte_size(3U << 29), "1.5 GiB");
}

TEST(Text, QuotedTextCannotSteerATerminal) {
  EXPECT_EQ(in_quotes("a\x1b[2J\nb"), "'a\\x1b[2J\\x0ab'");
  EXPECT_EQ(in_quotes(std::string(199, 'x') + "\xc3\xa9"), "'" + std::string(199, 'x') + "...'");
}

}  // namespace
}  // namespace lockstep
