#include "posterium/io/source.hpp"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cstring>
#include <filesystem>
#include <optional>

#include "posterium/core/text.hpp"
#include "posterium/io/encoding.hpp"

namespace posterium::io {
namespace {

namespace fs = std::filesystem;

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

[[noreturn]] void throw_read_error(const std::string& path) {
  throw_input_error("cannot read {}: {}", path, std::strerror(errno));
}

/// Reads a file or a pipe, through zlib if it is compressed, and through iconv if it has an encoding.
class StreamDecoder {
 public:
  StreamDecoder(const std::string& path, const std::string& encoding)
      : path_(path), stream_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!stream_) throw_read_error(path);
    gzbuffer(stream_.get(), chunk_bytes / 4);
    if (!encoding.empty() && !is_equal_ignoring_case(encoding, "utf-8")) transcoder_.emplace(encoding, path);
  }

  bool is_plain_file() const { return !transcoder_ && fs::is_regular_file(path_) && gzdirect(stream_.get()) != 0; }

  /// Appends the next decoded chunk to `text`. Returns false at the end of the stream.
  bool append_chunk(std::string& text) {
    const std::size_t old_size = text.size();
    text.resize(old_size + chunk_bytes);
    const int read_bytes = gzread(stream_.get(), &text[old_size], chunk_bytes);
    int status = Z_OK;
    gzerror(stream_.get(), &status);
    if (status != Z_OK)
      throw_input_error("{} is truncated or damaged: it cannot be decompressed; copy it again", path_);
    text.resize(old_size + read_bytes);
    if (std::exchange(is_first_chunk_, false) && is_idx(text)) transcoder_.reset();
    if (transcoder_) {
      const std::string chunk = text.substr(old_size);
      text.resize(old_size);
      transcoder_->convert(chunk, text);
    }
    return read_bytes > 0;
  }

  static constexpr int chunk_bytes = 1 << 20;

 private:
  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> stream_;
  std::optional<Transcoder> transcoder_;
  bool is_first_chunk_ = true;
};

[[noreturn]] void throw_spill_error(const std::string& path) {
  throw_input_error(
      "cannot decompress {} to a temporary file: {}; set TMPDIR to a directory with free space, or decompress it first",
      path, std::strerror(errno));
}

/// Opens one temporary file on all ranks of `node`, and unlinks it so that it cannot outlive the job. Collective.
File open_node_temporary_file(const parallel::Communicator& comm, const parallel::Communicator& node,
                              const std::string& path) {
  std::error_code directory_error;
  std::string name = (fs::temp_directory_path(directory_error) / "posterium-XXXXXX").string();
  File file(nullptr, std::fclose);
  const int descriptor = node.is_root() && !directory_error ? mkstemp(name.data()) : -1;
  if (descriptor >= 0) file.reset(fdopen(descriptor, "w+b"));
  node.broadcast(name);
  if (!node.is_root()) file.reset(std::fopen(name.c_str(), "rb"));
  const int saved_errno = directory_error ? directory_error.value() : errno;
  node.barrier();
  if (node.is_root() && file) unlink(name.c_str());
  comm.run_collectively([&] {
    errno = saved_errno;
    if (!file) throw_spill_error(path);
  });
  return file;
}

}  // namespace

Location::Location(const std::string& path) : file_path(path) {
  const auto has_extension = [](const std::string& name, std::string_view extension) {
    return is_equal_ignoring_case(fs::path(name).extension().string(), extension);
  };
  const auto is_hdf5 = [&](const std::string& name) {
    return has_extension(name, ".h5") || has_extension(name, ".hdf5") || has_extension(name, ".hdf");
  };
  if (const std::size_t colon = path.rfind(':'); colon != std::string::npos && is_hdf5(path.substr(0, colon))) {
    file_path = path.substr(0, colon);
    dataset = path.substr(colon + 1);
  }
  if (is_hdf5(file_path)) kind = FileKind::hdf5;
  if (has_extension(file_path, ".npy")) kind = FileKind::npy;
}

void require_readable(const std::string& path) {
  if (access(path.c_str(), R_OK) != 0) throw_read_error(path);
  if (fs::is_directory(path)) throw_input_error("cannot read {}: it is a directory", path);
}

bool is_idx(std::string_view bytes) {
  return bytes.size() >= 3 && bytes[0] == 0 && bytes[1] == 0 && bytes[2] >= 8 && bytes[2] <= 14;
}

FileBytes::FileBytes(std::FILE* file, const std::string& path) {
  struct stat status{};
  if (file == nullptr || fstat(fileno(file), &status) != 0) throw_read_error(path);
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return;
  void* memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file), 0);
  if (memory == MAP_FAILED) throw_read_error(path);
  owner_.reset(memory, [size](void* start) { munmap(start, size); });
  view_ = {static_cast<const char*>(memory), size};
  is_mapped_ = true;
}

FileBytes FileBytes::load(const parallel::Communicator& comm, const std::string& path, Index max_buffer_bytes,
                          const std::string& encoding) {
  std::optional<StreamDecoder> decoder;
  FileBytes bytes;
  const auto text = std::make_shared<std::string>();
  comm.run_collectively([&] {
    if (decoder.emplace(path, encoding).is_plain_file()) {
      bytes = FileBytes(File(std::fopen(path.c_str(), "rb"), std::fclose).get(), path);
      return;
    }
    text->reserve(max_buffer_bytes + 16L * StreamDecoder::chunk_bytes);
    while (decoder->append_chunk(*text) && std::ssize(*text) <= max_buffer_bytes) {
    }
    bytes.owner_ = text;
    bytes.view_ = *text;
  });
  if (!comm.any(std::ssize(*text) > max_buffer_bytes)) return bytes;

  const auto node = parallel::Subcommunicator::split_by_node(comm);
  const File file = open_node_temporary_file(comm, node, path);
  comm.run_collectively([&] {
    for (bool has_chunk = node.is_root(); has_chunk; has_chunk = decoder->append_chunk(*text)) {
      if (std::fwrite(text->data(), 1, text->size(), file.get()) < text->size() || std::fflush(file.get()) != 0)
        throw_spill_error(path);
      text->clear();
    }
  });
  comm.run_collectively([&] { bytes = FileBytes(file.get(), path); });
  return bytes;
}

void FileBytes::release_pages() const {
  if (is_mapped_) madvise(owner_.get(), view_.size(), MADV_DONTNEED);
}

}  // namespace posterium::io
