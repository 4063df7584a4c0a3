#include "worker/files/parquet/module.h"

#include <arrow/array.h>
#include <arrow/compute/cast.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/string.h>
#include <arrow/util/uri.h>
#include <parquet/arrow/reader.h>

#include <cmath>
#include <map>

namespace lockstep {
namespace {

template <class T>
T checked(arrow::Result<T> result) {
  if (!result.ok()) throw std::runtime_error{result.status().message()};
  return std::move(result).ValueUnsafe();
}

// A list's values are joined as they usually are in a table's cell, and bytes are spelled in hexadecimal.
std::vector<std::string> cells_of(std::shared_ptr<arrow::Array> column) {
  if (column->type_id() == arrow::Type::EXTENSION)
    return cells_of(static_cast<arrow::ExtensionArray&>(*column).storage());
  std::vector<std::string> cells(column->length());
  const auto fill = [&](const auto& spell) {
    for (std::int64_t row = 0; row < column->length(); ++row) {
      if (column->IsValid(row)) cells[row] = spell(row);
    }
    return std::move(cells);
  };
  if (arrow::is_list_like(column->type_id())) {
    return fill([&](std::int64_t row) {
      const std::vector<std::string> values =
          cells_of(static_cast<arrow::BaseListScalar&>(*checked(column->GetScalar(row))).value);
      return arrow::internal::JoinStrings(values, "|");
    });
  }
  if (arrow::is_nested(column->type_id()))
    return fill([&](std::int64_t row) { return checked(column->GetScalar(row))->ToString(); });
  if (column->type_id() == arrow::Type::TIMESTAMP) {  // In UTC, which needs no database of zones.
    column = checked(column->View(arrow::timestamp(static_cast<const arrow::TimestampType&>(*column->type()).unit())));
  }
  // Older writers do not mark their text as such.
  const arrow::Result<std::shared_ptr<arrow::Array>> words = arrow::compute::Cast(*column, arrow::large_utf8());
  if (words.ok() && column->type_id() != arrow::Type::FIXED_SIZE_BINARY) {
    const auto* const doubles = dynamic_cast<const arrow::DoubleArray*>(column.get());
    return fill([&](std::int64_t row) {
      // pandas stores ids as doubles if one is missing, and Arrow would spell a long one with an exponent.
      const double value = doubles != nullptr ? doubles->Value(row) : NAN;
      if (std::abs(value) < 0x1p53 && value == std::trunc(value)) return std::to_string(std::llround(value));
      return static_cast<arrow::LargeStringArray&>(**words).GetString(row);
    });
  }
  const std::shared_ptr<arrow::Array> bytes = checked(arrow::compute::Cast(*column, arrow::large_binary()));
  return fill(
      [&](std::int64_t row) { return arrow::HexEncode(static_cast<arrow::LargeBinaryArray&>(*bytes).GetView(row)); });
}

void append_cell(std::string& text, const std::string& cell, bool ends_row) {
  if (cell.find_first_of(",\"\r\n;|\t") == std::string::npos) {
    text += cell;
  } else {
    text += '"';
    for (const char each : cell) text.append(each == '"' ? 2 : 1, each);
    text += '"';
  }
  text += ends_row ? '\n' : ',';
}

class Reader final : public ParquetText {
 public:
  Reader(std::filesystem::path root, std::vector<std::filesystem::path> files)
      : root_(std::move(root)), files_(std::move(files)) {}

  std::string next() override {
    std::string text;
    try {
      while (text.empty() && (batches_ || opened_ < files_.size())) batches_ ? append_rows(text) : open_next(text);
    } catch (const std::exception& error) {
      throw std::runtime_error{"'" + files_[opened_ - 1].string() + "' cannot be read as Parquet: " + error.what()};
    }
    return text;
  }

 private:
  void open_next(std::string& text) {
    parquet::ReaderProperties checking;
    checking.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties streaming;
    streaming.set_pre_buffer(false);  // It would keep the whole file in memory.
    parquet::arrow::FileReaderBuilder builder;
    const arrow::Status status = builder.OpenFile(files_[opened_++].string(), /*memory_map=*/false, checking);
    if (!status.ok()) throw std::runtime_error{status.message()};
    file_ = checked(builder.properties(streaming)->Build());
    batches_ = checked(file_->GetRecordBatchReader());
    std::vector<std::string> names = batches_->schema()->field_names();
    std::erase_if(names, [](const std::string& name) { return name.starts_with("__index_level_"); });  // Of pandas.
    from_folders_.clear();
    for (const std::string folder : files_[opened_ - 1].lexically_relative(root_).parent_path()) {
      const std::string name = arrow::util::UriUnescape(folder.substr(0, folder.find('=')));
      const std::string value = arrow::util::UriUnescape(folder.substr(folder.find('=') + 1));
      if (std::ranges::count(names, name) > 0) continue;
      from_folders_[names.emplace_back(name)] = value == "__HIVE_DEFAULT_PARTITION__" ? "" : value;
    }
    if (opened_ == 1) {
      names_ = names;
      for (const std::string& name : names_) append_cell(text, name, &name == &names_.back());
    }
    if (!std::ranges::is_permutation(names, names_)) {
      throw std::runtime_error{"its columns differ from those of '" + files_.front().string() + "'"};
    }
  }

  void append_rows(std::string& text) {
    const std::shared_ptr<arrow::RecordBatch> batch = checked(batches_->Next());
    if (!batch) return batches_.reset();
    std::vector<std::vector<std::string>> columns;
    for (const std::string& name : names_) {
      if (from_folders_.contains(name)) {
        columns.emplace_back(batch->num_rows(), from_folders_.at(name));
        continue;
      }
      const std::shared_ptr<arrow::Array> column = batch->GetColumnByName(name);
      if (!column) throw std::runtime_error{"it has two columns named '" + name + "'"};
      columns.push_back(cells_of(column));
    }
    for (std::int64_t row = 0; row < batch->num_rows(); ++row) {
      for (const auto& column : columns) append_cell(text, column[row], &column == &columns.back());
    }
  }

  std::filesystem::path root_;
  std::vector<std::filesystem::path> files_;
  std::size_t opened_ = 0;
  std::vector<std::string> names_;
  std::map<std::string, std::string> from_folders_;  // The open file's values of the columns that it lacks.
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
};

}  // namespace

ParquetText* lockstep_open_parquet(const std::filesystem::path& root, const std::vector<std::filesystem::path>& files) {
  return new Reader{root, files};
}

}  // namespace lockstep
