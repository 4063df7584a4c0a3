#include "zoo/vision/transform.h"

#include <gtest/gtest.h>

#include <set>

#include "base/text.h"

namespace lockstep {
namespace {

bool lies_within(const Crop& crop, ImageSize whole) {
  return crop.top >= 0 && crop.left >= 0 && crop.size.height >= 1 && crop.size.width >= 1 &&
         crop.top + crop.size.height <= whole.height && crop.left + crop.size.width <= whole.width;
}

TEST(ImageTransformTest, AnyCropLiesWithinItsImageAtAnyScale) {
  Random random{1};
  const auto side = [&] { return 1 + random.below(1 + random.below(random.below(2) == 0 ? 9 : 5000)); };
  for (int round = 0; round < 20000; ++round) {
    const ImageSize whole{side(), side()};
    const Crop crop =
        choose_crop(whole, {.size = {side(), side()}, .centre_share = 0.875, .random_crop = round % 2 == 0}, random);
    const std::int64_t shrink = 1 << random.below(4);
    const ImageSize shrunk{(whole.height + shrink - 1) / shrink, (whole.width + shrink - 1) / shrink};
    ASSERT_TRUE(lies_within(crop, whole) && lies_within(crop.scaled(whole, shrunk), shrunk)) << round;
  }
}

TEST(ImageTransformTest, RandomCropsSpanTheirRange) {
  Random random{2};
  std::set<double> areas;
  std::set<double> aspects;
  for (int round = 0; round < 2000; ++round) {
    const ImageSize size = choose_crop({1000, 1000}, {.size = {8, 8}, .random_crop = true}, random).size;
    areas.insert(static_cast<double>(size.height * size.width) / 1e6);
    aspects.insert(static_cast<double>(size.width) / static_cast<double>(size.height));
  }
  EXPECT_NEAR(*areas.begin(), 0.08, 0.01);
  EXPECT_NEAR(*areas.rbegin(), 1, 0.04);
  EXPECT_NEAR(*aspects.begin(), 0.75, 0.01);
  EXPECT_NEAR(*aspects.rbegin(), 1.333, 0.01);
}

TEST(ImageTransformTest, ShiftsAndFlipsGiveEveryPlacement) {
  std::set<std::string> seen;
  Random random{3};
  for (int round = 0; round < 200; ++round) {
    const std::vector<std::uint8_t> row{1, 2, 3};
    std::vector<std::uint8_t> out(3, 9);
    shift_and_flip(row.data(), out.data(), 1, {.size = {1, 3}, .shift = 1, .flip = true}, random);
    seen.insert(text(+out[0], +out[1], +out[2]));
  }
  EXPECT_EQ(joined(seen, " "), "000 012 032 123 210 230 321");
}

TEST(ImageTransformTest, TheInputSizeFollowsTheData) {
  const auto size_for = [](std::vector<ImageSize> sizes, std::int64_t side = 0) {
    const ImageSize size = input_size_for({.files = {.paths = {"a"}, .sizes = std::move(sizes)}}, side, 224);
    return text(size.height, "x", size.width);
  };
  EXPECT_EQ(size_for({{20, 30}, {20, 30}}), "20x30");
  EXPECT_EQ(size_for({{20, 30}, {20, 30}}, 50), "50x50");
  EXPECT_EQ(size_for({{20, 30}, {90, 40}, {900, 900}}), "40x40");
  EXPECT_EQ(size_for({{375, 500}, {375, 500}}), "224x224");
}

}  // namespace
}  // namespace lockstep
