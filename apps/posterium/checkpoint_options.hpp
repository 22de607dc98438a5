#pragma once

#include "job.hpp"
#include "posterium/io/checkpoint_file.hpp"

namespace posterium::cli {

/// The checkpoint options of a long-running subcommand, and the checkpoint file that they select.
class CheckpointOptions {
 public:
  /// Records the defaults of `job`'s options, so construct it after all others are added and before `job.start()`.
  explicit CheckpointOptions(Job& job);

  /// Sets `job.context.checkpoint` if any checkpoint option is given, and loads the saved state with --resume.
  /// `input_paths` are the files that the result depends on. Collective.
  void open_checkpoint(const std::string& output_path, const std::vector<std::string>& input_paths);
  /// Call it after the result is written. Collective.
  void remove_checkpoint() const;

 private:
  /// A JSON object of everything that the result depends on. Collective.
  std::string compute_identity(const std::vector<std::string>& input_paths) const;

  Job& job_;
  std::string default_options_;
  std::string path_;
  std::string interval_;
  std::string max_time_;
  bool resumes_ = false;
  std::shared_ptr<io::CheckpointFile> file_;
};

}  // namespace posterium::cli
