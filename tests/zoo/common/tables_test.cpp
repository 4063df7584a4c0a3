// Numbers, dates and side features, and all table readers on damaged files.
#include <gtest/gtest.h>

#include <ctime>
#include <iomanip>

#include "base/random.h"
#include "base/text.h"
#include "tests/support/encodings.h"
#include "tests/support/messages.h"
#include "tests/support/scratch.h"
#include "tests/zoo/common/table_fuzzer.h"
#include "zoo/recommender/readers/ratings.h"

namespace lockstep {
namespace {

class TablesTest : public testing::Test {
 protected:
  Ratings timed(std::string_view table, const RatingsColumns& columns = {.time = ""}) {
    return read_ratings(folder_.write("t.csv", table), "", columns, log_);
  }

  Features features(std::string_view table, const std::string& columns = "") {
    const std::vector<std::string> ids{"3", "1", "2", "9"};
    return read_features({.path = folder_.write("t.csv", table), .columns = columns}, ids, log_);
  }

  // "VALUE:WEIGHT VALUE:WEIGHT; …" for the ids 3, 1, 2 and 9.
  std::string shown(std::string_view table, const std::string& columns = "") {
    const Features all = features(table, columns);
    std::string result;
    for (std::size_t id = 0; id + 1 < all.starts.size(); ++id) {
      for (std::int64_t at = all.starts[id]; at < all.starts[id + 1]; ++at) {
        const std::string& name = all.names.at(all.entries.at(at));
        result += text(name.substr(name.find_first_of("=~") + 1), ":", all.weights.at(at), " ");
      }
      result += "; ";
    }
    return result;
  }

  ScratchFolder folder_;
  RecordingLog log_;
};

TEST(CellValues, NumbersAsPeopleWriteThem) {
  for (const char* cell : {"-1234.5", "-1,234.50", "(1,234.5)", "-$1,234.5", "$-1234.5", "−1'234.5", "-1.2345E+03"}) {
    EXPECT_EQ(number_with(cell, '.'), -1234.5) << cell;
  }
  for (const char* cell : {"1234,5", "1.234,50 €", "1 234,5", "1\u202f234,5", "+1234,5%", "1,2345E+03"}) {
    EXPECT_EQ(number_with(cell, ','), 1234.5) << cell;
  }
  for (const char* cell : {"", "-", "$", "4,5", "0,123", "1,23,456", "1.2.3", "12 kg", "inf", "nan", "1e999"}) {
    EXPECT_EQ(number_with(cell, '.'), std::nullopt) << cell;
  }
}

TEST(CellValues, DatesWrittenByTheCLibraryRoundTrip) {
  using enum DateOrder;
  const std::vector<std::tuple<const char*, DateOrder, int>> forms{
      {"%Y-%m-%d %H:%M:%S", kUnknown, 0},           {"%Y-%m-%dT%H:%M:%S.000Z", kMonthFirst, 0},
      {"%Y/%m/%d %H:%M:%S+05:30", kUnknown, 19800}, {"%a, %d %b %Y %H:%M:%S -0800", kUnknown, -28800},
      {"%B %d, %Y %I:%M:%S %p", kDayFirst, 0},      {"%d.%m.%Y %H:%M:%S", kUnknown, 0},
      {"%d-%b-%y %H:%M:%S UTC", kUnknown, 0},       {"%d/%m/%y %H:%M:%S", kDayFirst, 0},
      {"%y/%m/%d %H:%M:%S", kYearFirst, 0},         {"%m/%d/%Y %I:%M:%S %p", kMonthFirst, 0}};
  Random random{1};
  for (int round = 0; round < 200; ++round) {
    const std::time_t time = 100'000 + random.below(3'000'000'000);
    for (const auto& [form, order, ahead] : forms) {
      const std::time_t local = time + ahead;
      std::tm parts{};
      const std::string cell = text(std::put_time(::gmtime_r(&local, &parts), form));
      ASSERT_EQ(seconds_of_date(cell, order), static_cast<double>(time)) << cell;
    }
  }
  for (const char* cell : {"2023-02-29", "2024-257-01", "2024-01-05 25:00", "12:30", "01/02/2024", "2024-01-05 x"}) {
    EXPECT_EQ(seconds_of_date(cell, kUnknown), std::nullopt) << cell;
  }
}

TEST_F(TablesTest, TheTimeColumnIsFound) {
  const std::vector<double> expected{86400 * 12, 86400 * 365.0 * 30};
  for (const char* table : {"user,item,rating,timestamp\n7,30,4,1036800\n7,20,3,946080000\n",
                            "Order Date;user;item\n13.01.1970;7;30\n25.12.1999;7;20\n",
                            "user,item,time,date\n7,30,0:00,1/13/1970\n7,20,0:00,12/25/1999\n",
                            "7\t30\t1970-01-13\t4\n7\t20\t1999-12-25\t3\n"}) {
    EXPECT_EQ(timed(table).times, expected) << table;
  }
  EXPECT_EQ(timed("7::30::4::978300760\n").times, std::vector{978300760.0});
  EXPECT_TRUE(mentions(refusal_of([&] { return timed("user,item,Zeit\n7,30,4\n"); }), {"'Zeit'", "--time-column"}));
  EXPECT_EQ(timed("user,item,Zeit\n7,30,4\n", {.time = "zeit"}).times, std::vector{4.0});
}

TEST_F(TablesTest, AnyRowMayTellWhetherTheDayComesFirst) {
  const std::string table = "user,item,date\n" + joined(std::vector<std::string>(400, "7,30,02/01/1970\n"), "");
  EXPECT_TRUE(mentions(refusal_of([&] { return timed(table); }), {"line 2", "'02/01/1970'", "--date-order"}));
  EXPECT_EQ(timed(table + "7,20,13/01/1970\n").times.front(), 86400);
  EXPECT_EQ(timed(table + "7,20,01/13/1970\n").times.front(), 86400 * 31);
  EXPECT_EQ(timed(table, {.time = "", .date_order = DateOrder::kMonthFirst}).times.front(), 86400 * 31);

  const Ratings ratings = timed(table + "7,20,13/01/1970\n7,20,1036800\n7,20,\n");
  EXPECT_EQ(ratings.times.size(), 401U);
  EXPECT_EQ(ratings.skipped_rows, 2);
  EXPECT_TRUE(mentions(log_.lines(), {"line 403: '1036800' in column 3"}));
}

TEST_F(TablesTest, CellsThatDecimalCommasMovedAreNotMisread) {
  const std::string table = "user,item,rating,timestamp\n7,30,4,5,111\n7,20,3,0,222\n";
  EXPECT_TRUE(mentions(refusal_of([&] { return timed(table); }), {"5 cells under 4 headings", "--time-column"}));
  EXPECT_EQ(timed(table, {.time = "5"}).times, (std::vector{111.0, 222.0}));
  EXPECT_TRUE(mentions(refusal_of([&] { return timed("rating,user,item\n4,5,7,30\n", {}); }), {"--user-column"}));
}

TEST_F(TablesTest, ListsInCellsAreNotTakenForColumns) {
  for (const char* table : {"user,item,tags\n7,30,a|b|c|d\n7,20,e|f|g|h\n5,30,a|c|e|g\n",
                            "7\t30\t1,2,3,4\n7\t20\t5,6,7,8\n5\t30\t1,3,5,7\n"}) {
    EXPECT_EQ(joined(timed(table, {}).item_ids), "30, 20") << table;
  }
}

TEST_F(TablesTest, EveryWayOfSavingGivesTheSameFeatures) {
  for (const std::string& table : std::vector<std::string>{
           "movieId,genres\n1,a|b\n2,b|a|rare\n3,b\n4,rare\n",
           "genres;ID\r\nb;3.0\r\na|b|a;1\r\n a | b ;2\r\nNA;9\r\n",
           utf16(u"\ufeffMy films\t\nitem\tgenres\n1\ta, b\n2\tb, a\n3\tb\n"),
           ",movie_id,genres\n0,1,\"['a', 'b']\"\n1,2,\"['b', 'a']\"\n2,3,['b']\n",
           "id,genres\n1,A|b.\n2,ａ|B\n3,b\n",
           "1::a|b\n2::a|b\n3::b\n",
           "item,tag\n1,a\n1,b\n2,b\n2,a\n3,b\n3,b\n",
       }) {
    EXPECT_EQ(shown(table), "b:1 ; a:0.5 b:0.5 ; a:0.5 b:0.5 ; ; ") << table;
  }
}

TEST_F(TablesTest, KindsAreRecognisedOrGiven) {
  const std::string table = "id,title,price,shop\n1,\"Heat, The (1995)\",2.5,x\n2,Up (1995),,x\n3,The End,10,y\n";
  EXPECT_EQ(shown(table), "the:1 10:1 ; 1995:0.5 the:0.5 2.5:1 x:1 ; 1995:1 x:1 ; ; ");
  EXPECT_TRUE(
      mentions(log_.lines(), {"3 items, and lacks 1", "'title' as words", "'price' as number", "'shop' as category"}));
  EXPECT_EQ(joined(features(table).labels, "/"), "The End/Heat, The (1995)/Up (1995)/");
  EXPECT_EQ(shown(table, "Title:category, 4"), "; x:1 ; x:1 ; ; ");
  EXPECT_TRUE(features(table, "none").names.empty());

  const auto refusal = [&](const std::string& of, const std::string& columns) {
    return refusal_of([&] { return features(of, columns); });
  };
  EXPECT_TRUE(mentions(refusal(table, "prize"), {"no column 'prize'", "'price'", "--item-features"}));
  EXPECT_TRUE(mentions(refusal(table, "shop:number"), {"'shop'", "no number"}));
  EXPECT_TRUE(mentions(refusal("Farbe,Nr\nrot,1\nrot,2\n", ""), {"none of the items", ":id"}));
  EXPECT_EQ(shown("Farbe,Nr\nrot,1\nrot,2\n", "Nr:id"), "; rot:1 ; rot:1 ; ; ");

  const std::string unsure = "id;price\n1;1,234\n2;7\n";
  EXPECT_TRUE(mentions(refusal(unsure, ""), {"'1,234'", ":decimal-comma"}));
  EXPECT_EQ(shown(unsure, "price:number"), "; 1234:1 ; 7:1 ; ; ");
  EXPECT_EQ(shown(unsure, "price:decimal-comma"), "; 1.234:1 ; 7:1 ; ; ");
  EXPECT_EQ(shown(unsure + "3;0,5\n"), "0.5:1 ; 1.234:1 ; 7:1 ; ; ");
}

TEST_F(TablesTest, ANumberInterpolatesBetweenItsKnots) {
  std::vector<std::string> ids;
  std::string table = "id,size\n";
  for (int id = 0; id < 500; ++id) table += text(ids.emplace_back(text(id)), ",", id * id, "\n");
  const Features all = read_features({.path = folder_.write("t.csv", table)}, ids, log_);
  EXPECT_EQ(all.names.size(), 32U);
  for (int id = 0; id < 500; ++id) {
    double blend = 0;
    for (std::int64_t at = all.starts[id]; at < all.starts[id + 1]; ++at) {
      blend += all.weights[at] * std::stod(all.names[all.entries[at]].substr(std::size("size")));
    }
    ASSERT_NEAR(blend, id * id, 0.05);
  }
}

TEST(TableMutations, GiveAValidResultOrAnInputError) {
  const std::vector<std::string> seeds{
      "user,item,timestamp\n1,2,964982703\n2,\"a\nb\",964982704\n7,3,964982705\n",
      "Export;;\r\nid;genres;price\r\n1;a|b;1.234,5\r\n2;b;(7)\r\n3;\"['a', 'b']\";9 €\r\n",
      "1::Toy Story::13/01/1995 1:02 PM\n2::Heat \xe9::Jan 5, 2024 +01:00\n",
      utf16(u"\ufeffuser\titem\tdate\n1\t\U0001F600\t2024-01-05T01:02:03Z\n"),
      gzipped("1 2 3\n7 a 1e308\n2 1 -1e308\n")};
  Random random{6};
  int accepted = 0;
  constexpr int kRounds = 1500;
  for (int round = 0; round < kRounds; ++round) {
    std::string table = seeds[round % seeds.size()];
    for (std::int64_t edits = 1 + random.below(4); edits > 0; --edits) {
      const std::string& other = seeds[random.below(std::ssize(seeds))];
      const std::int64_t at = random.below(std::ssize(table) + 1);
      const std::int64_t removed = random.below(4);
      const std::int64_t from = random.below(std::ssize(other));
      table.replace(at, removed, other, from, random.below(6));
    }
    ASSERT_NO_THROW(accepted += read_as_every_table(table)) << in_quotes(table);
  }
  EXPECT_GT(accepted, 2 * kRounds);  // Shows that the mutations get past the first checks.
}

}  // namespace
}  // namespace lockstep
