// Replaces a file so that a reader, even after a kill or a power cut, finds the old one or the new one, whole.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <string_view>
#include <system_error>

namespace lockstep {

using Bytes = std::span<const std::byte>;

using ByteSink = std::function<void(Bytes)>;
using ByteStream = std::function<void(const ByteSink&)>;  // Passes its pieces to the sink, in order.

// Writes `size` bytes to a temporary file without copying them, syncs, closes and renames it, and syncs the folder.
// Throws std::system_error, which gives the path and the size, and leaves no partial file.
void write_atomically(const std::filesystem::path& path, std::uint64_t size, const ByteStream& contents);
void write_atomically(const std::filesystem::path& path, std::string_view contents);

// Atomic for a reader, but not durable across a power cut. For files that are rewritten often.
void write_without_sync(const std::filesystem::path& path, std::string_view contents);

// Makes a hard link, atomically and durably. False if the file system has no hard links.
[[nodiscard]] bool link_atomically(const std::filesystem::path& existing, const std::filesystem::path& path);

// Makes the folder and its parents, durably. Throws std::system_error.
void make_folder(const std::filesystem::path& folder);

// A path for a temporary file, which remove_partial_files() will find.
std::filesystem::path partial_path(const std::filesystem::path& folder, std::string_view name);

// Deletes the temporary files of writers that were killed. Call it only while holding the folder's lock.
void remove_partial_files(const std::filesystem::path& folder);

// Describes the errno of a failed write, with its likely cause. `detail` follows the path.
std::system_error write_error(int error, const std::filesystem::path& path, std::string_view detail = "");

// Returns how many bytes were written. If that is not all, errno says why.
[[nodiscard]] std::size_t write_fully(int descriptor, Bytes bytes);

}  // namespace lockstep
