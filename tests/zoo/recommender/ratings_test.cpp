#include "zoo/recommender/readers/ratings.h"

#include <gtest/gtest.h>

#include "base/random.h"
#include "base/text.h"
#include "tests/support/encodings.h"
#include "tests/support/messages.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

class RatingsTest : public testing::Test {
 protected:
  Ratings read(std::string_view table, const RatingsColumns& columns = {}) {
    return read_ratings(folder_.write("t.csv", table), "", columns, log_);
  }

  // "user>item user>item …"
  std::string pairs(std::string_view table, const RatingsColumns& columns = {}) {
    const Ratings ratings = read(table, columns);
    std::vector<std::string> found;
    found.reserve(ratings.train.size());
    for (const auto [user, item] : ratings.train) {
      found.push_back(text(ratings.user_ids.at(static_cast<std::size_t>(user)), ">",
                           ratings.item_ids.at(static_cast<std::size_t>(item))));
    }
    return joined(found, " ") + (ratings.skipped_rows > 0 ? text(" skipped ", ratings.skipped_rows) : "");
  }

  std::string refusal(std::string_view table, const RatingsColumns& columns = {}) {
    return refusal_of([&] { return read(table, columns); });
  }

  static std::string repeated(std::string_view row, int times) {
    return joined(std::vector(static_cast<std::size_t>(times), row), "");
  }

  ScratchFolder folder_;
  RecordingLog log_;
};

TEST_F(RatingsTest, EveryWayOfSavingGivesTheSameRatings) {
  const std::string clean = "userId,movieId,rating\n7,30,4.5\n7,20,3.0\n5,30,1.5\n";
  const std::vector<std::string> forms{
      clean,
      gzipped(clean),
      "\xef\xbb\xbf" + clean,
      utf16(u"\ufeffuserId\tmovieId\r\n7\t30\r\n7\t20\r\n5\t30\r\n"),
      utf16(u"user,item\n7,30\n7,20\n5,30", /*big_endian=*/true),
      "user,item\r7,30\r7,20\r5,30\r",
      "7::30::4.5::99\n7::20::3::99\n5::30::1.5::99\n",
      "7\t30\t4\n7\t20\t3\n5\t30\t1\n",
      "  7  30 4\n  7  20 3\n  5\t30 1\n",
      "7|30\n7|20\n5|30",
      "7;30;4,5\n7;20;3,0\n5;30;1,5\n",
      "Export, May\n7;30;4,5\n7;20;3,0\n5;30;1,5\n",
      "sep=;\nRating;MOVIE ID;User_ID\n4,5;30;7\n3;20;7\n1,5;30;5\n",
      "user,item,rating\n7,30,4,5\n7,20,3,0\n5,30,1,5\n",
      "\"user\",\"item\"\n\"7\",\"30\"\n \"7\" , \"20\"\n\"5\",\"30\"\n",
      "\n\nuser, item,\n7, 30,\n,,\n\n7, 20,\n  \n5,\u00a030,\n\n",
      "Ratings by user,,\nExported,2024-05-01,\n,,\nuser,item,stars\n7,30,4\n7,20,3\n5,30,1\n",
      "# a comment\n# user,item\n7,30\n7,20\n5,30\n",
      ",customer,title,product_id\n0,7,a,30\n1,7,b,20\n2,5,a,30\n",
      "\"user\",\"item\"\n\"1\",7,30\n\"2\",7,20\n\"3\",5,30\n",
      "review,user,item\n\"good, \"\"very\"\"\n\ngood\",7,30\n6\" long,7,20\n\"a\" b,5,30\n",
      "user,item\n7,30\n\xef\xbb\xbfuser,item\n7,20\n5,30\n",
      "user,item,genres\n7.0,30,a|b\n7,20.0,c|d\n5,30,e|f\n",
      "user,item,rating,note\n7,30,4,x\n7,20,3\n5,30,1,y\n",
      "user,Artikel\n7,30\n7,20\n5,30\n",
      "7,30,movie,customer\n7,20,book,customer\n5,30,movie,member\n",
  };
  for (const std::string& form : forms) {
    std::string found;
    EXPECT_NO_THROW(found = pairs(form)) << refusal(form);
    EXPECT_EQ(found, "7>30 7>20 5>30") << form;
  }
}

TEST_F(RatingsTest, IdsAreText) {
  EXPECT_EQ(pairs("user,item\n\"Doe, \"\"J\"\"\",007\nZoë,7\nZoë,1.10\n"), "Doe, \"J\">007 Zoë>7 Zoë>1.10");
  EXPECT_EQ(pairs(text("user,item\n3.61E+02,tea", '\0', "\n")), "3.61E+02>tea");
  EXPECT_EQ(pairs("ann,tea\nbob,jam\n"), "ann>tea bob>jam");
  EXPECT_TRUE(mentions(log_.lines(), {"has no header", "--user-column"}));
}

TEST_F(RatingsTest, BothFilesShareOneNumbering) {
  const Ratings ratings = read_ratings(folder_.write("a.csv", "user,item\nx,p\ny,q\nx,q\n"),
                                       folder_.write("b.tsv", "item\tuser\nq\tz\n"), {}, log_);
  EXPECT_EQ(joined(ratings.user_ids), "x, y, z");
  EXPECT_EQ(joined(ratings.item_ids), "p, q");
  EXPECT_EQ(text(ratings.train.at(2).user, ratings.train.at(2).item), "01");
  EXPECT_EQ(text(ratings.eval.at(0).user, ratings.eval.at(0).item), "21");
}

TEST_F(RatingsTest, LinesMayStraddleTheReadersBuffer) {
  std::u16string table = u"\ufeffuser,item\r\n";
  for (int row = 0; row < 30'000; ++row) table += u"\U0001F600é,ab\r\n";
  const Ratings ratings = read(gzipped(utf16(table + u"late,\r\n")));
  EXPECT_EQ(ratings.train.size(), 30'000U);
  EXPECT_EQ(joined(ratings.user_ids), "\U0001F600é");
  EXPECT_TRUE(mentions(log_.lines(), {"line 30002"}));
}

TEST_F(RatingsTest, AFileHasOneEncodingWhereverItsAsciiEnds) {
  const std::map<std::string, std::vector<std::string>> names{
      {"CP932", {"山田", "佐藤", "鈴木", "高橋", "さくら", "たろう", "渡辺", "伊藤", "田中", "東京"}},
      {"GB18030", {"张伟", "王芳", "李娜", "刘洋", "陈静", "杨敏", "赵磊", "用户", "北京", "电影"}},
      {"WINDOWS-1251", {"Иванов", "Петров", "Сидорова", "Анна", "Мария", "Дмитрий"}},
      {"WINDOWS-1252", {"Peña", "Hélène", "Müller", "Søren", "5 €"}}};
  for (const auto& [encoding, users] : names) {
    for (const int ascii_rows : {1, 100'000}) {
      std::string table = "user,item\n" + joined(std::vector<std::string>(ascii_rows, "ann,1\n"), "");
      for (int item = 0; item < 3; ++item) table += joined(users, text(",", item, "\n")) + ",7\n";
      EXPECT_EQ(joined(read(encoded(table, encoding)).user_ids), "ann, " + joined(users));
      EXPECT_EQ(joined(read(table).user_ids), "ann, " + joined(users));
    }
    EXPECT_TRUE(mentions(log_.lines(), {"is read as " + encoding}));
  }
}

TEST_F(RatingsTest, AnEncodingMayBeNamedAndMustFitTheWholeFile) {
  const auto path = folder_.write("polish.csv", encoded("user,item\nŁukasz,1\n", "WINDOWS-1250"));
  EXPECT_EQ(joined(read_ratings(path, "", {}, log_, 0, "WINDOWS-1250").user_ids), "Łukasz");
  const std::string mixed = "user,item\n" + joined(std::vector<std::string>(30, "José,1\n"), "") + "Jos\xe9,2\n";
  EXPECT_TRUE(mentions(refusal(mixed), {"line 32 is not UTF-8", "--encoding"}));
}

TEST_F(RatingsTest, LinesOfUtf8AfterWindows1252AreRefused) {
  for (const int old_rows : {100, 100'000}) {
    const std::string old = "user,item\n" + joined(std::vector<std::string>(old_rows, "Jos\xe9,1\n"), "");
    EXPECT_TRUE(mentions(refusal(old + "José,2\n"), {"partly UTF-8", "José,2"}));
  }
}

TEST_F(RatingsTest, AFewLettersDoNotDecideTheEncoding) {
  const std::string capitals = joined(std::vector<std::string>(50, "MARIA DA CONCEIÇÃO,1\nANA ASSUNÇÃO,2\n"), "");
  EXPECT_EQ(joined(read(encoded("user,item\n" + capitals, "WINDOWS-1252")).user_ids),
            "MARIA DA CONCEIÇÃO, ANA ASSUNÇÃO");
  for (const char* encoding : {"UTF-16LE", "UTF-16BE"}) {
    EXPECT_EQ(pairs(encoded("Пользователь,Товар\n7,30\n7,20\n5,30\n", encoding), {"Пользователь", "2"}),
              "7>30 7>20 5>30");
  }
}

TEST_F(RatingsTest, RowsWithTwoKindsOfSeparatorAreRefused) {
  const auto table = [](std::string_view first, std::string_view second, std::string_view third) {
    std::string rows;
    for (int row = 0; row < 100; ++row)
      rows += text(row % 7, first, 100 + (row % 31), second, 10 + row % 9, third, "9\n");
    return rows;
  };
  for (const std::string& rows : {table(",", ";", ";"), table("\t", ",", ","), table(" ", ",", ","),
                                  table("|", ",", ","), table(";", ",", ","), table("::", ",", ",")}) {
    EXPECT_TRUE(mentions(refusal(rows), {"--user-column"})) << rows.substr(0, 20);
  }
  EXPECT_TRUE(mentions(refusal("user;item,rating\n7;30,4\n"), {"both ';' and ','"}));
  EXPECT_EQ(read(table("|", ",", ","), {.user = "1", .item = "2"}).user_ids.size(), 100U);
  EXPECT_TRUE(mentions(log_.lines(), {"100 users in 100 rows"}));
  EXPECT_EQ(read("user,item,rating\n" + table("|", ",", ",")).user_ids.front(), "0|100");
}

TEST_F(RatingsTest, AnAmbiguousColumnNamesTheFlagThatChoosesIt) {
  const std::string foreign = "Note,Kunde,Ware\n4,7,30\n";
  EXPECT_TRUE(mentions(refusal(foreign), {"'Kunde', 'Ware'", "--user-column", "--item-column"}));
  EXPECT_EQ(pairs(foreign, {"kunde", "3"}), "7>30");
  EXPECT_EQ(pairs("wer,was\nann,tea\n", {"wer", "was"}), "ann>tea");
  EXPECT_TRUE(mentions(refusal(foreign, {"Kunde", "Wahre"}), {"no column is named 'Wahre'", "--item-column"}));
  EXPECT_TRUE(mentions(refusal(foreign, {"4", "1"}), {"no column 4", "--user-column"}));
  EXPECT_TRUE(mentions(refusal(foreign, {"2", "2"}), {"both user and item"}));
  EXPECT_TRUE(mentions(refusal("user,movie_id,product_id\n1,2,3\n"), {"columns 2 and 3", "--item-column"}));
  EXPECT_TRUE(mentions(refusal("7,4.5,30\n7,3.5,20\n"), {"column 2 looks like ratings", "--item-column"}));
  EXPECT_EQ(pairs("7,4.5,30\n7,3.5,20\n", {"1", "3"}), "7>30 7>20");
  EXPECT_TRUE(mentions(refusal("2024-05-01,7,30\n"), {"column 1", "--user-column"}));

  std::string numbered;
  std::string starred;
  for (int row = 0; row < 20; ++row) {
    numbered += text(row, ",7,30\n");
    starred += text("7,", 1 + row % 5, ",30\n");
  }
  EXPECT_TRUE(mentions(refusal(numbered), {"row numbers", "--user-column"}));
  EXPECT_TRUE(mentions(refusal(starred), {"looks like ratings", "--item-column"}));
}

TEST_F(RatingsTest, BadRowsAreNamedSkippedAndCounted) {
  const Ratings ratings = read("user,item,rating\n,2,4\n1,#REF!,4\n1,\"2,4\n1,2,4,x\n1,9.78031E+12,4\n" +
                               repeated("1,2,4\n", 200) + "1,23");
  EXPECT_EQ(ratings.train.size(), 200U);
  EXPECT_EQ(ratings.skipped_rows, 6);
  EXPECT_EQ(joined(ratings.item_ids), "2");
  EXPECT_TRUE(
      mentions(log_.lines(), {"t.csv', line 2: the user is missing", "line 3: the item '#REF!' is missing",
                              "line 4: the item '\"2' has a quote", "line 5: it has 4 cells",
                              "line 6: the item '9.78031E+12'", "line 207: it has 2 cells", "skipped 6 of 206 rows"}));
}

TEST_F(RatingsTest, ABadFirstRowIsNotTakenForAComment) { EXPECT_EQ(pairs("#REF!,30\n7,20\n"), "7>20 skipped 1"); }

TEST_F(RatingsTest, TooManyBadRowsAreAnError) {
  EXPECT_EQ(read("user,item\n" + repeated("1,2\n", 95) + repeated("1,\n", 5)).skipped_rows, 5);
  EXPECT_TRUE(mentions(refusal("user,item\n" + repeated("1,2\n", 94) + repeated("1,\n", 6)),
                       {"6 of 100 rows", "5%", "line 96"}));
}

TEST_F(RatingsTest, SaysWhyAFileIsNoTable) {
  EXPECT_TRUE(mentions(refusal("\n\n"), {"is empty"}));
  EXPECT_TRUE(mentions(refusal("user,item\n"), {"no rows"}));
  EXPECT_TRUE(mentions(refusal("1\n2\n"), {"is not a table"}));
  EXPECT_TRUE(mentions(refusal(R"({"user": 1, "item": 2})"), {"JSON"}));
  EXPECT_TRUE(mentions(refusal("PK\3\4xl/"), {"save the sheet as CSV"}));
  EXPECT_TRUE(mentions(refusal("PAR1" + std::string(50, '\0')), {"not a text file"}));
  EXPECT_TRUE(mentions(refusal("user,item\n" + std::string(2 << 20, 'x')), {"line 2", "1 MiB"}));
  EXPECT_TRUE(mentions(refusal(gzipped(repeated("1,2\n", 999)).substr(0, 30)), {"cut short"}));
  EXPECT_TRUE(mentions(refusal(utf16(u"\ufeffuser,item\n1,2") + "x"), {"line 2", "cut short"}));
}

TEST_F(RatingsTest, FindsTheTableInAFolder) {
  const auto read_folder = [&] { return read_ratings(folder_.path(), "", {}, log_); };
  EXPECT_TRUE(mentions(refusal_of(read_folder), {"holds no table"}));
  folder_.write("ml/movies.csv", "movieId,title\n1,a\n");
  folder_.write("ml/tags.csv", "userId,movieId\n1,1\n");
  EXPECT_TRUE(mentions(refusal_of(read_folder), {"'movies.csv', 'tags.csv'", "--data"}));
  folder_.write("ml/ratings.csv", "userId,movieId\n8,9\n");
  EXPECT_EQ(joined(read_folder().user_ids), "8");
}

TEST_F(RatingsTest, ProperlyQuotedCellsRoundTrip) {
  Random random{4};
  const auto pick = [&](const auto& from) { return from[static_cast<std::size_t>(random.below(std::ssize(from)))]; };
  for (int round = 0; round < 300; ++round) {
    const std::string separator = pick(std::vector{",", ";", "\t", "|", "::"});
    std::string table = text("user", separator, "item", separator, "rating\n");
    std::vector<std::string> expected;
    for (int row = 0; row < 30; ++row) {
      std::string id = "<";
      std::string escaped = "<";
      for (std::int64_t length = random.below(4); length > 0; --length) {
        const char letter = pick(std::string_view{"ab1 ,;|:\t\"\n"});
        id += letter;
        escaped.append(letter == '"' ? 2 : 1, letter);
      }
      table += text(row, separator, '"', escaped, ">\"", separator, "4\n");
      expected.push_back(text(row, ">", id, ">"));
    }
    ASSERT_EQ(pairs(table), joined(expected, " ")) << table;
  }
}

TEST_F(RatingsTest, AnyBytesGiveRatingsOrAMessage) {
  constexpr std::string_view kLetters = "12a.,,,;\t \"\"\n\n\r:#\xc2\xa0\xff";
  Random random{5};
  for (int round = 0; round < 2000; ++round) {
    std::string table = round % 2 == 0 ? "user,item\n" : "";
    for (std::int64_t length = random.below(60); length > 0; --length) {
      table += kLetters[static_cast<std::size_t>(random.below(std::ssize(kLetters)))];
    }
    try {
      ASSERT_NE(pairs(table), "");
    } catch (const InputError& error) {
      ASSERT_TRUE(mentions(error.what(), {"t.csv"}));
    }
  }
}

}  // namespace
}  // namespace lockstep
