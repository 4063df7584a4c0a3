#include "zoo/speech/readers/manifest.h"

#include <gmock/gmock.h>

#include <array>

#include "base/random.h"
#include "base/text.h"
#include "tests/support/encodings.h"
#include "tests/support/messages.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

using Lines = std::vector<std::string>;

class Manifest : public testing::Test {
 protected:
  std::vector<ManifestRow> rows(std::string_view contents, const ManifestColumns& wanted = {}) {
    return read_manifest(folder_.write("list", contents), wanted, log_);
  }

  Lines read(std::string_view contents, const ManifestColumns& wanted = {}) {
    Lines lines;
    for (const ManifestRow& row : rows(contents, wanted)) {
      lines.push_back(row.fault.empty() ? text(row.file, "=", row.transcript) : text(row.line, ": ", row.fault));
    }
    return lines;
  }

  std::string refusal(std::string_view contents, const ManifestColumns& wanted = {}) {
    return refusal_of([&] { return rows(contents, wanted); });
  }

  ScratchFolder folder_;
  RecordingLog log_;
};

TEST_F(Manifest, ReadsTheSameHoweverItWasSaved) {
  for (const std::string& saved :
       Lines{"path,transcript\na.wav,\"yes, sir\"\nb.wav,née\n", "path,transcript\na.wav,yes, sir\nb.wav,née",
             "\xef\xbb\xbfText;Length;File Name\r\nyes, sir;1,5;a.wav\r\n;;\r\nnée;2,5;b.wav\r\n",
             "Recordings of May\n\nwav_filename,wav_filesize,transcript\na.wav,1,\"yes, sir\"\nb.wav,2,n\351e\n",
             "a.wav\tyes, sir\nb.wav\tnée\n", "a.wav|yes, sir|0\nb.wav|née|1\n", "a.wav yes, sir\nb.wav née\n",
             "Datei;Satz\na.wav;yes, sir\nb.wav;née\n", ",path,text\n0,a.wav,\"yes, sir\"\n1,b.wav,née\n",
             "\"path\",\"text\"\n\"1\",\"a.wav\",\"yes, sir\"\n\"2\",\"b.wav\",\"née\"\n",
             utf16(u"\ufeffpath\tsentence\r\na.wav\tyes, sir\r\nb.wav\tnée\r\n"),
             gzipped("path::text\na.wav::yes, sir\nb.wav::née\n"),
             text(R"({"audio_filepath": "a.wav", "duration": 1.2, "text": "yes, sir"})", "\n\n",
                  R"({"text": "n\u00e9e", "audio_filepath": "b.wav", "more": [[1]]})"),
             "# May\n[\n{\"path\": \"a.wav\", \"text\": \"yes, sir\"},\n{\"path\": \"b.wav\", \"text\": \"née\"}\n]",
             text(R"({"audio": {"path": "a.wav", "array": [0]}, "sentence": "yes, sir"})", "\r\n",
                  R"({"audio": {"path": "b.wav"}, "sentence": "née"})")}) {
    EXPECT_EQ(read(saved), (Lines{"a.wav=yes, sir", "b.wav=née"})) << saved;
  }
}

TEST_F(Manifest, AQuoteInAnUnquotedTableStaysInItsRow) {
  EXPECT_EQ(read("path\tsentence\tage\na.mp3\t\"One\t\nb.mp3\ttwo\t\nc.mp3\tthree\"\t\n"),
            (Lines{"a.mp3=\"One", "b.mp3=two", "c.mp3=three\""}));
  EXPECT_EQ(read("path\ttext\na.wav\t\"one\ntwo\"\nb.wav\tthree\n"), (Lines{"a.wav=one\ntwo", "b.wav=three"}));
}

TEST_F(Manifest, LjSpeechGivesItsNormalisedText) {
  EXPECT_EQ(read("LJ1|in 1455, \"he\"|in fourteen fifty-five, \"he\"\nLJ2|so|so\nLJ3|alone\n"),
            (Lines{"LJ1=in fourteen fifty-five, \"he\"", "LJ2=so", "LJ3=alone"}));
}

TEST_F(Manifest, ATranscriptIsNotTakenForAHeading) {
  EXPECT_EQ(read("a.wav,one\nb.wav,sentence\nc.wav,null\n"), (Lines{"a.wav=one", "b.wav=sentence", "c.wav=null"}));
  EXPECT_EQ(read("b.wav,7\nc.wav,8\n"), (Lines{"b.wav=7", "c.wav=8"}));
  EXPECT_TRUE(mentions(refusal("a.wav,seven\nb.wav,7\nc.wav,8\n"), {"Add a header"}));
}

TEST_F(Manifest, AnAmbiguousColumnNamesTheFlagThatChoosesIt) {
  const std::string two_texts = "a.wav|good day|anna\nb.wav|hello|bert\n";
  EXPECT_TRUE(mentions(refusal(two_texts), {"columns 2 and 3", "--text-column"}));
  EXPECT_EQ(read(two_texts, {.text = "2"}), (Lines{"a.wav=good day", "b.wav=hello"}));
  const std::string two_files = "noisy,clean,text\na.wav,b.wav,hi\n";
  EXPECT_TRUE(mentions(refusal(two_files), {"columns 1 and 2", "--audio-column"}));
  EXPECT_EQ(read(two_files, {.audio = "Clean"}), Lines{"b.wav=hi"});
  EXPECT_TRUE(mentions(refusal(two_files, {.audio = "dry"}), {"no column is named 'dry'", "'noisy', 'clean'"}));
  EXPECT_TRUE(mentions(refusal(two_files, {.audio = "4"}), {"no column 4"}));
}

TEST_F(Manifest, ABadRowDoesNotAffectOthers) {
  EXPECT_EQ(read("text,path\nhi,a.wav\nho,\nx,y,c.wav\nhe,d.wav\n"),
            (Lines{"a.wav=hi", "3: no sound file is named", "4: the row has 3 cells where others have 2", "d.wav=he"}));
  EXPECT_EQ(read("{\"path\": \"a.wav\", \"text\": 7}\n{\"path\": \"b.w\n" + std::string(100'000, '[')),
            (Lines{"a.wav=7", "2: the line is not a JSON object", "3: the line is not a JSON object"}));
}

TEST_F(Manifest, ARowMayNameAPartOfItsFile) {
  for (const char* saved : {"path;text;start;end\na.wav;hi;1,5;2\n", "path,text,offset,duration\na.wav,hi,1.5,0.5\n",
                            R"({"path": "a.wav", "text": "hi", "offset": 1.5, "duration": 0.5})"}) {
    const ManifestRow row = rows(saved).at(0);
    EXPECT_EQ(row.start, 1.5) << saved;
    EXPECT_EQ(row.end, 2) << saved;
  }
  EXPECT_EQ(read("path,text,start\na.wav,hi,0:01\n"), Lines{"2: '0:01' is not a time in seconds"});
}

TEST_F(Manifest, WhatIsNoManifestIsRefused) {
  EXPECT_TRUE(mentions(refusal(""), {"empty"}));
  EXPECT_TRUE(mentions(refusal("[\n  {\n    \"path\": \"a.wav\"\n  }\n]\n"), {"not JSON Lines"}));
  EXPECT_TRUE(mentions(refusal("path,text\na.wav," + std::string(2 << 20, 'a')), {"line 2", "limit of 1"}));
}

std::string drawn_transcript(Random& random) {
  constexpr std::array kPieces{"a", "go", " ", ",", ";", "|", "\"", "'", "é", "語", "7", "text", "::", "{"};
  std::string words = "w";
  for (std::int64_t left = random.below(8); left > 0; --left) words += kPieces[random.below(kPieces.size())];
  return words + "w";
}

std::string in_double_quotes(std::string_view cell, char escape) {
  std::string written = "\"";
  for (const char letter : cell) written += letter == '"' ? std::string{escape, letter} : std::string{letter};
  return written + "\"";
}

// Returns a manifest in a random form, and the rows that reading it should give.
std::pair<std::string, Lines> drawn_manifest(Random& random) {
  constexpr std::array kSeparators{",", ";", "\t", "|"};
  const std::string separator = kSeparators[random.below(kSeparators.size())];
  const std::string ending = random.below(2) == 0 ? "\n" : "\r\n";
  const bool json = random.below(4) == 0;
  const bool text_first = random.below(2) == 0;
  const auto line = [&](const std::string& file, const std::string& words) {
    if (json) return text(R"({"path": ")", file, R"(", "text": )", in_double_quotes(words, '\\'), "}", ending);
    const std::string cell = in_double_quotes(words, '"');
    return text(text_first ? cell : file, separator, text_first ? file : cell, ending);
  };
  std::string saved = !json && random.below(3) > 0 ? line("path", "Transcript") : "";
  Lines held;
  for (std::int64_t row = 0, rows = 12 + random.below(20); row < rows; ++row) {
    const std::string words = drawn_transcript(random);
    saved += line(text(row, ".wav"), words) + (random.below(10) == 0 ? ending : "");
    held.push_back(text(row, ".wav=", words));
  }
  return {saved, held};
}

TEST_F(Manifest, WhateverIsWrittenReadsBack) {
  Random random{1};
  for (int round = 0; round < 300; ++round) {
    const auto [saved, held] = drawn_manifest(random);
    ASSERT_EQ(read(saved), held) << saved;
  }
}

TEST_F(Manifest, DamageGivesRowsOrARefusal) {
  constexpr std::string_view kTelling{"\"\n,\t|{}\\:\xff\0", 11};
  Random random{2};
  for (int round = 0; round < 1000; ++round) {
    std::string saved = drawn_manifest(random).first;
    for (std::int64_t left = 1 + random.below(20); left > 0 && !saved.empty(); --left) {
      saved.replace(random.below(std::ssize(saved)), random.below(8), random.below(3),
                    kTelling[random.below(kTelling.size())]);
    }
    try {
      std::int64_t line = 0;
      for (const ManifestRow& row : rows(saved)) {
        ASSERT_GT(row.line, line) << saved;
        line = row.line;
        ASSERT_TRUE(!row.fault.empty() || (!row.file.empty() && row.file.find('\0') == std::string::npos)) << saved;
      }
    } catch (const InputError& error) {
      ASSERT_TRUE(mentions(error.what(), {folder_.path("list")}));
    }
  }
}

}  // namespace
}  // namespace lockstep
